"""Check values against a JSON Schema without quoting them."""

from collections.abc import Callable, Mapping
from typing import Any

from jsonschema_rs import RegexOptions, ValidationError, ValidationErrorKind, Validator, validator_for


def schema_check(
    name: str, schema: Mapping[str, Any] | bool, *, backtracks: bool = True
) -> Callable[[Any], str | None]:
    """Patterns take linear time. With `backtracks`, a schema whose patterns cannot, as they look around, is allowed."""
    if not isinstance(schema, Mapping | bool):
        raise ValueError(f"The schema of {name} is invalid: it must be a dict or a boolean.")
    try:
        validator = _validator(schema if isinstance(schema, bool) else dict(schema), backtracks)
    except ValidationError as error:
        if isinstance(error.kind, ValidationErrorKind.Referencing):
            raise ValueError(
                f"The schema of {name} refers to something that it does not contain ({error.message}). "
                'Nothing is fetched: put other schemas under "$defs".'
            ) from None
        raise ValueError(
            f"The schema of {name} is invalid at {_pointer(error.instance_path)}: {error.message}."
        ) from None

    def check(value: Any) -> str | None:
        try:
            validator.validate(value)
        except ValidationError as error:
            # Its message quotes the data and its path is made of the data's keys. Only the schema's side is safe.
            reason = f"it breaks the schema's rule at {_pointer(error.schema_path)}"
            is_missing = isinstance(error.kind, ValidationErrorKind.Required)
            return f'{reason} (missing "{error.kind.value}")' if is_missing else reason
        return None

    return check


def _validator(schema: dict[str, Any] | bool, backtracks: bool) -> Validator:
    try:
        return validator_for(schema, pattern_options=RegexOptions(), offline=True)
    except ValidationError:
        if not backtracks:
            raise
    return validator_for(schema, offline=True)


def _pointer(path: list[str | int]) -> str:
    return "/".join(["#", *map(str, path)])
