"""Read payloads as their type hints say. Only this file may be imported early: the others load Pydantic."""

from collections.abc import Callable
from typing import Any

import msgspec

from atfgraph.wire import payload

Read = Callable[[msgspec.Raw], Any]


def reader(hint: Any, what: str) -> Read:
    """Get it before the work starts, so that a hint which nothing can fit is refused first. None is no hint."""
    if hint is None or hint is Any:
        return payload.decode
    from atfgraph.hints.reading import reader_for

    return reader_for(hint, what)
