"""Run an event loop in a greenlet, which is what gevent makes of a thread."""

import asyncio
import os
import selectors
import sys
import threading
from typing import Any


def threads_are_greenlets() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


class Selector(selectors.PollSelector):
    """A greenlet survives a fork, where a thread would not. In the child it must leave its parent's sockets alone."""

    def __init__(self) -> None:
        super().__init__()
        self._pid = os.getpid()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(timeout)
        if os.getpid() != self._pid:
            threading.Event().wait()
        return ready


def run_apart(loop: asyncio.AbstractEventLoop) -> None:
    """asyncio keeps one running loop for a whole thread, so every other greenlet would seem to be async code on it."""
    greenlet = sys.modules["greenlet"]
    own, outside = greenlet.getcurrent(), asyncio._get_running_loop()

    def switched(event: str, ends: tuple[Any, Any]) -> None:
        nonlocal outside
        if ends[0] is own:
            asyncio._set_running_loop(outside)
        elif ends[1] is own:
            outside = asyncio._get_running_loop()
            asyncio._set_running_loop(loop)
        if earlier:
            earlier(event, ends)

    earlier = greenlet.settrace(switched)
    asyncio._set_running_loop(None)
    loop.run_forever()
