"""Read an input as the handler will see it, not only as it was sent, for rules and for concurrency keys."""

import contextlib
import json
import math
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from atfgraph.wire.schemas import Schema, alternatives

Fits = Callable[[Any], bool]

# By a schema's format or type: what else a worker takes in more than one spelling.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "boolean": TypeAdapter(bool).validate_python,
    "date": TypeAdapter(date).validate_python,
    "date-time": TypeAdapter(datetime).validate_python,
}


class UnclearInput(Exception):
    """It cannot be told what the handler would be given."""


def validator_for(schema: Schema) -> Fits:
    """Raises ValueError for a schema that is wrong, or that refers to anything outside itself."""
    from atfgraph.guardrails.schema import schema_check

    check = schema_check("the rule", schema, backtracks=False)

    def fits(value: Any) -> bool:
        try:
            return check(value) is None
        except ValueError:
            raise UnclearInput("it is nested too deeply to judge") from None

    return fits


def readings(input: Any, capability: Schema, watched: str) -> list[Any]:
    """Return each value that the handler might get for `input`, given the schema of its capability.

    Defaults are filled in. Anything that the worker would first have to convert is refused. `watched` is the text of
    the rules' schemas: a field that it names must not be left to a default that only the worker knows.
    """
    import jsonschema
    import referencing

    validator = jsonschema.Draft202012Validator(
        capability, format_checker=jsonschema.FormatChecker(["date", "uuid"]), registry=referencing.Registry()
    )
    try:
        if error := jsonschema.exceptions.best_match(validator.iter_errors(input)):
            place = ".".join(map(str, error.absolute_path))[:100] or "the input"
            raise UnclearInput(f"{place} does not fit the target's own schema ({error.validator})")
        reader = _Reader(capability, lambda value, schema: validator.evolve(schema=schema).is_valid(value), watched)
        return [reader.read(input, capability, as_numbers) for as_numbers in (False, True)]
    except UnclearInput:
        raise
    except Exception as error:  # The schema is the worker's, and may be anything.
        raise UnclearInput(f"the target's own schema cannot be applied ({type(error).__name__})") from None


def group_of(input: dict[str, Any], field: str, capability: Schema) -> str:
    """Return text that is the same for all inputs whose `field` the worker would take for the same value."""
    value = input.get(field)
    with contextlib.suppress(Exception):  # The schema may be anything, and an input that misses it fails on the worker.
        declared = capability["properties"][field]
        value = input.get(field, declared.get("default"))
        value = _Converter(capability, lambda value, schema: True, "").read(value, declared, as_numbers=True)
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


class _Reader:
    def __init__(self, root: Schema, fits: Callable[[Any, Schema], bool], watched: str) -> None:
        self._root, self._fits, self._watched = root, fits, watched

    def read(self, value: Any, schema: Any, as_numbers: bool) -> Any:
        choices = alternatives(schema, self._root)
        if isinstance(value, str):
            return _read_text(value, choices, as_numbers)
        for each in choices if isinstance(value, dict | list) else ():
            if each.get("type") == "object" and isinstance(value, dict) and self._fits(value, each):
                return self._read_object(value, each, as_numbers)
            if each.get("type") == "array" and isinstance(value, list) and self._fits(value, each):
                fixed = each.get("prefixItems", [])
                return [
                    self.read(item, fixed[n] if n < len(fixed) else each.get("items"), as_numbers)
                    for n, item in enumerate(value)
                ]
        return value

    def _read_object(self, value: dict[str, Any], schema: Schema, as_numbers: bool) -> dict[str, Any]:
        properties, filled = schema.get("properties", {}), dict(value)
        for name, field in properties.items():
            if name not in value and isinstance(field, dict):
                is_watched = json.dumps(name, ensure_ascii=False) in self._watched or json.dumps(name) in self._watched
                if is_watched and value.keys() - properties.keys():  # Pydantic's schema gives only one of its names.
                    raise UnclearInput(f"{name} is left out, and a key that the target does not list may stand for it")
                if "default" in field:
                    filled[name] = field["default"]
                elif is_watched:
                    raise UnclearInput(f"{name} is left to a default that only the worker knows")
        rest = schema.get("additionalProperties")
        return {name: self.read(item, properties.get(name, rest), as_numbers) for name, item in filled.items()}


class _Converter(_Reader):
    """Makes the conversions that a rule refuses."""

    def read(self, value: Any, schema: Any, as_numbers: bool) -> Any:
        value = super().read(value, schema, as_numbers)
        for each in alternatives(schema, self._root):
            if convert := _CONVERTERS.get(str(each.get("format", each.get("type")))):
                with contextlib.suppress(ValueError):
                    value = convert(value)
                    break
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC)
        if isinstance(value, date):
            return value.isoformat()
        return int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value


def _read_text(text: str, choices: list[Schema], as_numbers: bool) -> Any:
    """A decimal may travel as text, and a UUID in either case."""
    with contextlib.suppress(ValueError):
        if any(each.get("format", "").startswith("uuid") for each in choices):
            return str(uuid.UUID(text))
        if as_numbers and any(each.get("type") in ("number", "integer") for each in choices):
            number = float(text)
            if not math.isfinite(number):  # A schema would take it for null.
                raise UnclearInput("a number is NaN, or too large to judge")
            return int(Decimal(text)) if abs(number) >= 2**53 else number  # A float would round a long id.
    return text
