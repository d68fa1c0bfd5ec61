"""Write the JSON by which a replay knows what a call asks for."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from typing import Any
from uuid import UUID

import msgspec
import orjson

from atfgraph.wire import payload
from atfgraph.wire.writing import WHOLE

_SORTED = payload.AS_MSGSPEC | orjson.OPT_SORT_KEYS
_IMMUTABLE = (str, int, float, UUID, date, time, timedelta)


def content_of(value: Any) -> bytes:
    """Return bytes that are equal for equal values in any process. What is not data counts only as its type.

    Stored records are found by these bytes, so a change to them strands the steps that are in flight.
    """
    try:
        return orjson.dumps(value, _opened_or_named, _SORTED)
    except TypeError:  # It has an integer past 64 bits or a key that is not a scalar, or it contains itself.
        pass
    try:
        return repr(_spelled(value)).encode(errors="backslashreplace")
    except RecursionError:
        return type(value).__qualname__.encode()


def _spelled(value: Any) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, dict):
        return sorted(([_spelled(key), _spelled(each)] for key, each in value.items()), key=repr)
    if isinstance(value, list | tuple):
        return [_spelled(each) for each in value]
    return _spelled(_opened_or_named(value))


def _opened_or_named(value: Any) -> Any:
    try:
        return _opened(value)
    except TypeError:
        key = getattr(value, "__dict__", {}).get("id") if hasattr(type(value), "pk") else None  # A Django model's.
        return [type(value).__qualname__, key]


def _opened(value: Any) -> Any:
    """A set has another order in each process, and a field at its default may be new since the last pass."""
    kind = type(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=content_of)
    if isinstance(value, tuple):
        return list(value)
    if hasattr(kind, "get_secret_value"):
        return [kind.__name__, value.get_secret_value()]
    if isinstance(value, Mapping | deque):
        return dict(value) if isinstance(value, Mapping) else list(value)
    if hasattr(kind, "model_dump_json"):
        return [kind.__name__, dict(_model_fields(value))]
    if dataclasses.is_dataclass(kind) or isinstance(value, msgspec.Struct):
        fields: Any = msgspec.structs.fields(value) if isinstance(value, msgspec.Struct) else dataclasses.fields(value)
        given = ((field, getattr(value, field.name, None)) for field in fields)
        return [kind.__name__, {field.name: each for field, each in given if not _is_default(each, field)}]
    if isinstance(value, type):
        return value.__qualname__
    return WHOLE.builtin(value)


def _model_fields(model: Any) -> Iterator[tuple[str, Any]]:
    fields = type(model).model_fields
    for name, value in model:
        field = fields.get(name)
        # None that was given is not None that was left: in a partial update, it clears the field.
        is_cleared = value is None and name in model.model_fields_set
        if field and (field.exclude or (_is_default(value, field) and not is_cleared)):
            continue
        if field and name not in model.model_fields_set and isinstance(value, _IMMUTABLE):
            continue  # Its factory gives another each time, as with an id or the time.
        try:
            orjson.dumps(value, _opened, _SORTED)
        except TypeError:  # Only its model knows how to write it.
            dump = model.model_dump(mode="json", include={name}, fallback=_opened_or_named)
            value = [dump, content_of(value)]  # The dump masks any secret beside it.
        yield name, value


def _is_default(value: Any, field: Any) -> bool:
    factory = field.default_factory
    default = factory() if factory in (list, dict, set, tuple, frozenset) else field.default
    return type(value) is type(default) and (value == default) is True
