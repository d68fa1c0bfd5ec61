"""Mark a field as secret, whatever its type."""

from typing import Any

from atfgraph.wire.core_schemas import SENSITIVE


class Sensitive:
    """`email: Annotated[str, Sensitive]` reaches its handler as a plain `str`, and no read shows it."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core.core_schema import no_info_after_validator_function

        # A node of its own, as the type's may be shared with fields that are not secret.
        return no_info_after_validator_function(_unchanged, handler(source), metadata={SENSITIVE: True})


def _unchanged(value: Any) -> Any:
    return value
