"""Share the outcome of one caller's calculation with the callers that wait for it."""

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import Any

from atfgraph.attempt.attempt import running
from atfgraph.attempt.context import waiting
from atfgraph.errors import ConflictError, TraversalCancelled

_OWN_TROUBLES = ("lease_lost", "step_ended", "budget_exceeded", "too_many_steps")


class Calculation:
    """Created by the task that calculates, which must end it with `succeed` or `fail`."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()
        self._ended = asyncio.Event()
        self._copy_value: Callable[[], Any] | None = None
        self._failure: tuple[BaseException, TracebackType | None] | None = None

    def succeed(self, copy_value: Callable[[], Any]) -> None:
        self._copy_value = copy_value
        self._ended.set()

    def fail(self, error: BaseException) -> None:
        if not _ends_only_this_caller(error):
            self._failure = error, error.__traceback__
        if not self.loop.is_closed():  # The task of a closed loop gets here when it is garbage collected.
            self._ended.set()

    async def outcome(self) -> Callable[[], Any] | None:
        """Return what copies the value, raise the factory's error, or return None if someone must take over."""
        if asyncio.current_task() is self._task:
            raise RuntimeError("A factory asked the cache for the key that it is calculating. Use another key.")
        async with waiting():
            await self._ended.wait()
        if self._failure is not None:
            error, traceback = self._failure
            # From the factory's own traceback, or each waiter's frames would pile up in the next one's.
            raise error.with_traceback(traceback)
        return self._copy_value


def _ends_only_this_caller(error: BaseException) -> bool:
    """Tell the end of the calculating step, which says nothing about the value, from a failure to calculate it."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_ends_only_this_caller, error.exceptions))
    if not isinstance(error, Exception) or getattr(error, "code", None) in _OWN_TROUBLES:
        return True
    attempt = running.get()
    return isinstance(error, ConflictError | TraversalCancelled) and attempt is not None and attempt.is_cancelled
