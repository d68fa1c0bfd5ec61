"""Run sync handlers on threads that can be abandoned, since they cannot be interrupted."""

import asyncio
import contextlib
import contextvars
import logging
import queue
import threading
from collections.abc import Callable
from typing import Any

from atfgraph.attempt.user_code import Outcome, call_on_thread

logger = logging.getLogger("atfgraph")

MOST_ABANDONED = 64

_Job = tuple[contextvars.Context, Callable[[], Any], asyncio.Future[Outcome]]


class Threads:
    """Unlike an executor's, these are daemon threads, so a handler that hangs does not keep the process alive."""

    def __init__(self, changed: Callable[[], None] = lambda: None) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._count = 0
        self._idle = 0
        self._abandoned: set[asyncio.Future[Any]] = set()
        self._changed = changed

    @property
    def are_exhausted(self) -> bool:
        return len(self._abandoned) >= MOST_ABANDONED

    async def run(self, function: Callable[[], Any]) -> Any:
        future = asyncio.get_running_loop().create_future()
        if self._idle:
            self._idle -= 1
        else:
            threading.Thread(target=self._work, name="atfgraph-handler", daemon=True).start()
            self._count += 1
        self._jobs.put((contextvars.copy_context(), function, future))
        try:
            value, error = await future
        finally:
            if future.cancelled():
                self._abandon(future)
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        for _ in range(self._count):
            self._jobs.put(None)

    def _abandon(self, future: asyncio.Future[Any]) -> None:
        self._abandoned.add(future)
        if len(self._abandoned) == MOST_ABANDONED:
            logger.error(
                "%d threads are still running sync handlers that timed out or were cancelled. "
                "This worker claims nothing until one returns; give their blocking calls a timeout.",
                MOST_ABANDONED,
            )
        self._changed()

    def _work(self) -> None:
        while job := self._jobs.get():
            context, function, future = job
            outcome = context.run(call_on_thread, function)
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                future.get_loop().call_soon_threadsafe(self._returned, future, outcome)

    def _returned(self, future: asyncio.Future[Any], outcome: Outcome) -> None:
        self._idle += 1
        if not future.cancelled():
            future.set_result(outcome)
        else:
            # Later, so that it follows `_abandon` even when the cancellation came in this same turn of the loop.
            future.get_loop().call_soon(self._recovered, future)

    def _recovered(self, future: asyncio.Future[Any]) -> None:
        self._abandoned.discard(future)
        self._changed()
