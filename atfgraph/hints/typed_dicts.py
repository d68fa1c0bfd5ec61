"""Let Pydantic read a `typing.TypedDict`, which before Python 3.12 it refuses."""

import contextlib
import dataclasses
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

import typing_extensions


def adapt(hint: Any, local_names: Mapping[str, Any], seen: set[type] | None = None) -> None:
    """Give each such class within the hint a schema: that of its twin from `typing_extensions`."""
    if sys.version_info >= (3, 12):
        return
    seen = set() if seen is None else seen
    for argument in typing.get_args(hint):
        adapt(argument, local_names, seen)
    kind = typing.get_origin(hint) or hint
    if not isinstance(kind, type) or kind in seen:
        return
    seen.add(kind)
    if typing_extensions.is_typeddict(kind) or dataclasses.is_dataclass(kind) or issubclass(kind, tuple):
        with contextlib.suppress(NameError):  # Pydantic then says which name it is.
            hints = typing.get_type_hints(kind, localns={**local_names, kind.__name__: kind}, include_extras=True)
            if typing.is_typeddict(kind) and "__get_pydantic_core_schema__" not in vars(kind):
                _give_twin(kind, hints)
            for each in hints.values():
                adapt(each, local_names, seen)


def _give_twin(kind: Any, hints: dict[str, Any]) -> None:
    qualifiers: tuple[Any, Any] = typing.Required, typing.NotRequired
    fields = {
        name: hint if typing.get_origin(hint) in qualifiers else qualifiers[name in kind.__optional_keys__][hint]
        for name, hint in hints.items()
    }
    generic: Any = typing.Generic
    parameters = getattr(kind, "__parameters__", ())
    bases = (typing_extensions.TypedDict, *([generic[parameters]] if parameters else []))
    body = {"__annotations__": fields, "__module__": kind.__module__, "__doc__": kind.__doc__}
    twin: Any = types.new_class(kind.__name__, bases, exec_body=lambda names: names.update(body))
    if config := getattr(kind, "__pydantic_config__", None):
        twin.__pydantic_config__ = config

    def schema(source: Any, handler: Any) -> Any:
        arguments = typing.get_args(source)
        return handler.generate_schema(twin[arguments] if arguments else twin)

    kind.__get_pydantic_core_schema__ = staticmethod(schema)
