"""Look inside JSON values."""

from collections.abc import Hashable
from decimal import Decimal
from typing import Any

LEFT_OUT: Any = object()
UNREACHABLE: Any = object()


class Fields(dict[str, Any]):
    """An instance's fields under their aliases. `field_of` also finds each by its other names."""

    def __init__(self, members: dict[str, Any]) -> None:
        super().__init__(members)
        self.by_other_name: dict[str, Any] = {}


def texts_in(value: Any) -> list[str]:
    """Return every string, key and number as a person would read it, with no JSON escapes."""
    texts: list[str] = []
    unread = [value]
    while unread:
        item = unread.pop()
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, dict):
            unread += item
            unread += item.values()
        elif isinstance(item, list | tuple):
            unread += item
        elif item is None or isinstance(item, bool):
            continue
        elif isinstance(item, int):
            texts.append(str(Decimal(item)))  # str() refuses an int of more than 4,300 digits.
        else:
            texts.append(text := str(item))
            if isinstance(item, float) and "e" in text:  # An exponent would hide a run of digits.
                texts.append(format(Decimal(text), "f"))
    return texts


def field_of(value: Any, field: str) -> Any:
    """Return the value under a key, or else under a dotted path of keys.

    The answer is LEFT_OUT when a key is absent or its parent is null, and UNREACHABLE when its parent is no object.
    """
    if isinstance(value, dict) and field in value:
        return value[field]
    for key in field.split("."):
        if not isinstance(value, dict):
            return LEFT_OUT if value is None else UNREACHABLE
        if isinstance(value, Fields):
            value = value.by_other_name | value
        if key not in value:
            return LEFT_OUT
        value = value[key]
    return value


def comparable(value: Any) -> Hashable:
    """Return a hashable form that is equal for equal JSON values: 1 and 1.0 are, but 1 and true are not."""
    if isinstance(value, dict):
        return frozenset(zip(value, map(comparable, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    scalar: Hashable = (bool, value) if isinstance(value, bool) else value
    return scalar
