"""Turn single values that msgspec does not know into ones that it does."""

import os
import re
from datetime import date, datetime, timedelta
from typing import Any

_AS_TEXT = ("fractions", "ipaddress", "pydantic.networks", "yarl", "zoneinfo")
_BASES: tuple[type[Any], ...] = (str, bytes, int, float)


def scalar(value: Any) -> Any:
    """Raises TypeError, which says what the value is, if it would not arrive equal."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if library == "pandas" and kind.__name__ in ("NAType", "NaTType"):
        raise TypeError(f"it holds pandas' missing value {value}, for which None can be sent")
    if library == "numpy" and any(base.__name__ == "generic" for base in kind.__mro__):
        return _from_numpy(value)
    if isinstance(value, date | timedelta):
        return _exact_time(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str) and value == re.compile(value.pattern):
        return value.pattern
    if isinstance(value, complex) or library in _AS_TEXT or kind.__module__ in _AS_TEXT:
        return str(value)
    for base in _BASES:  # A model's answer is such a subclass.
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"it holds a value of type {kind.__name__}")


def _from_numpy(value: Any) -> Any:
    if value.dtype.kind in "mM" and type(value.item()) is int:  # Python's times have no unit that small.
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        if coarse != value:
            raise _too_fine(value)
        value = coarse
    item = value.item()
    if item is None:
        raise TypeError("it holds NumPy's missing value NaT, for which None can be sent")
    if type(item) is type(value):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return item


def _exact_time(value: date | timedelta) -> date | timedelta:
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        raise _too_fine(value)
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    day = date(value.year, value.month, value.day)
    return datetime.combine(day, datetime.timetz(value)) if isinstance(value, datetime) else day


def _too_fine(value: Any) -> TypeError:
    return TypeError(f"it holds a {type(value).__name__} with nanoseconds, which must first be rounded to microseconds")
