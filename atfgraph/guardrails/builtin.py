"""Make the built-in guardrails, whose reasons quote what their author wrote and never the data."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from atfgraph.guardrails.guardrail import Guardrail, Phase, ValueRule
from atfgraph.guardrails.values import LEFT_OUT, UNREACHABLE, comparable, field_of, texts_in

T = TypeVar("T")

_compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=float).encode


def deny_patterns(name: str, patterns: Iterable[str | re.Pattern[str]], phase: Phase = "both") -> Guardrail:
    """Refuse a value if a regular expression is found in any of its strings, keys or numbers."""
    from atfgraph.guardrails.patterns import Pattern  # Keeps Pydantic out of `import atfgraph`.

    compiled = [Pattern(_compile(name, pattern)) for pattern in _listed(name, "patterns", patterns)]

    def check(value: Any) -> list[str]:
        texts, reasons = texts_in(value), []
        for pattern in compiled:
            try:
                if pattern.is_in(texts):
                    reasons.append(f"it matches the pattern {pattern.text}")
            except TimeoutError:
                advice = "without look-arounds, back-references and long counted repeats it would take linear time"
                return [*reasons, f"the pattern {pattern.text} took too long to check ({advice})"]
        return reasons

    return ValueRule(name, check, phase, "refuses text that matches a denied pattern")


def max_chars(name: str, limit: int, fields: Iterable[str] | None = None, phase: Phase = "output") -> Guardrail:
    """Bound the length of each of `fields`, or of the whole value. What is not a string is measured as JSON."""
    if isinstance(limit, bool) or not isinstance(limit, int) or limit < 0:
        raise ValueError(f'The limit of guardrail "{name}" must be a whole number of 0 or more, not {limit!r}.')
    bounded = None if fields is None else _field_names(name, "fields", fields)

    def too_long(value: Any) -> bool:
        return len(value if isinstance(value, str) else _compact_json(value)) > limit

    def check(value: Any) -> list[str]:
        excess = f"is longer than {limit} characters"
        if bounded is None:
            return [f"it {excess}"] if too_long(value) else []
        return [reason for field in bounded for reason in _judge_field(value, field, too_long, excess)]

    return ValueRule(name, check, phase, f"allows at most {limit} characters")


def require_keys(name: str, keys: Iterable[str], phase: Phase = "output") -> Guardrail:
    """Refuse a value unless it is an object that has every one of `keys`."""
    required = _field_names(name, "keys", keys)

    def check(value: Any) -> list[str]:
        return [f'"{key}" is missing' for key in required if field_of(value, key) in (LEFT_OUT, UNREACHABLE)]

    return Guardrail(name, check, phase, f"requires {', '.join(required)}")


def allowed_values(name: str, field: str, values: Iterable[Any], phase: Phase = "input") -> Guardrail:
    """Refuse a value whose `field` is given and is none of `values`."""
    _field_names(name, "field", [field])
    choices = msgspec.to_builtins(_listed(name, "values", values))  # Enums, dates and UUIDs, as they look in JSON.
    allowed = set(map(comparable, choices))
    listing = json.dumps(choices, ensure_ascii=False)

    def is_other(found: Any) -> bool:
        forms = (float(found), str(found), found) if isinstance(found, Decimal) else (comparable(found),)
        return allowed.isdisjoint(forms)

    def check(value: Any) -> list[str]:
        return _judge_field(value, field, is_other, f"is not one of {listing}")

    return ValueRule(name, check, phase, f"limits {field} to {listing}")


def json_schema(name: str, schema: Mapping[str, Any] | bool, phase: Phase = "output") -> Guardrail:
    """Refuse a value that does not fit a JSON Schema. Every `$ref` must resolve within the schema."""
    # The validator is slow to import, and most programs never need it.
    from atfgraph.guardrails.schema import schema_check

    return ValueRule(name, schema_check(f'guardrail "{name}"', schema), phase, "requires a fit to a JSON Schema")


def _judge_field(value: Any, field: str, is_wrong: Callable[[Any], bool], complaint: str) -> list[str]:
    found = field_of(value, field)
    # Passing here would let any data through, merely for having another shape.
    if found is UNREACHABLE:
        return [f'"{field}" cannot be checked, because what should hold it is not an object']
    return [f'"{field}" {complaint}'] if found is not LEFT_OUT and is_wrong(found) else []


def _listed(name: str, argument: str, items: Iterable[T]) -> list[T]:
    # A lone string is iterable too, and would be taken for a list of its letters.
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f'The {argument} of guardrail "{name}" must be a list. Write [{items!r}].')
    if not (listed := list(items)):
        raise ValueError(f'The {argument} of guardrail "{name}" are empty. Give at least one.')
    return listed


def _field_names(name: str, argument: str, fields: Iterable[str]) -> list[str]:
    listed = _listed(name, argument, fields)
    for field in listed:
        if not isinstance(field, str):
            raise TypeError(f'The {argument} of guardrail "{name}" must be named by a string, not {field!r}.')
    return listed


def _compile(name: str, pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    if not isinstance(getattr(pattern, "pattern", pattern), str):
        raise TypeError(f'A pattern of guardrail "{name}" must be a string or compiled from one, not {pattern!r}.')
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f'The pattern {pattern!r} of guardrail "{name}" is no regular expression: {error}.') from None
