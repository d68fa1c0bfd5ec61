"""Read a duration that someone has typed, the same way in the CLI and the Console."""

import re
from datetime import timedelta

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def read_duration(text: str) -> float | None:
    """Return the seconds in text such as 90s, 15m, 12h or 30d, or None for any other text. Only 0 needs no unit."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw]?)", text.strip().lower())
    return float(found[1]) * _SECONDS[found[2] or "s"] if found and (found[2] or not float(found[1])) else None


def as_span(seconds: float) -> timedelta:
    """Cut short at three centuries, so that any duration can be added to a date."""
    return timedelta(seconds=min(seconds, 1e10))
