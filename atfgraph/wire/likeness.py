"""Write the JSON by which a replay knows a call."""

import dataclasses
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import orjson

from atfgraph.errors import InvalidPayload
from atfgraph.wire import payload

_SORTED = payload.AS_MSGSPEC | orjson.OPT_SORT_KEYS
_builtin = partial(payload.builtin, order="deterministic")


def likeness(value: Any) -> bytes:
    """Return bytes that are equal for equal values in any process. What is not JSON counts only as its type.

    Stored records are found by these bytes, so a change to them strands the steps that are in flight.
    """
    try:
        return orjson.dumps(value, _opened, _SORTED)
    except TypeError:  # An integer past 64 bits, or something that only a serialiser of the user's can write.
        pass
    try:
        return payload.canonical(payload.encode(value, "value"))
    except InvalidPayload:
        return type(value).__qualname__.encode()


def _opened(value: Any, leaf: Callable[[Any], Any] = _builtin) -> Any:
    """A set has another order in each process, so whatever may hold one is opened without turning it into a list."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=partial(orjson.dumps, default=partial(_opened, leaf=leaf), option=_SORTED))
    if isinstance(value, tuple):
        return list(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump_json"):
        return orjson.Fragment(orjson.dumps(value.model_dump(by_alias=True), _opened_in_model(), _SORTED))
    return leaf(value)


@cache
def _opened_in_model() -> Callable[[Any], Any]:
    """A dump keeps its sets, but also its URLs and the like, which only Pydantic can write."""
    from pydantic_core import to_jsonable_python

    return partial(_opened, leaf=to_jsonable_python)
