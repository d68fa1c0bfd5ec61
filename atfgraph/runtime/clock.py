"""Time an attempt."""

import asyncio
import math
from typing import TYPE_CHECKING, Any

from atfgraph.runtime.idleness import live_tasks
from atfgraph.runtime.parking import naming_waits, park_if_idle
from atfgraph.wire import operations as ops
from atfgraph.wire.waits import WaitState

if TYPE_CHECKING:
    from atfgraph.runtime.execution import Execution

_OUTAGE_SECONDS = 1.0  # An answer that takes longer shows that the server or its database was away.
_SAMPLE = 8  # The oldest waits stand for all: children start in order, so if any is moving, one of these is.


def first_look(timeout: float | None) -> float:
    return 0.5 if timeout is None or timeout > 2 else timeout / 4


class Clock:
    """It stops during the handler's own durable waits, while every child that it awaits is at a standstill, and
    while it waits for a server that is away.

    Only the server knows of a standstill, so the clock looks now and then, and takes the answer for the time since.
    """

    def __init__(self, execution: "Execution") -> None:
        self._execution = execution
        self._left = execution.task.timeout_seconds or math.inf
        self._counted_to = execution.started_at
        self._own_waits = 0
        self._is_server_away = False
        self.is_stopped = False  # As of the last look.

    def stop(self) -> None:
        self._count(is_stopped=self.is_stopped)
        self._own_waits += 1

    def start(self) -> None:
        self._count(is_stopped=True)
        self._own_waits -= 1

    def look(self) -> None:
        execution = self._execution
        live_tasks(execution)
        asked = execution.last_write
        if execution.awaited:
            asked = execution.host.channel.request(ops.CHECK_WAIT, naming_waits(execution, _SAMPLE))
        if asked is None or asked.done():
            self._looked(is_stopped=False)
        else:
            self._is_server_away = False
            execution.timer = execution.loop.call_later(_OUTAGE_SECONDS, self._miss, asked)
            asked.add_done_callback(self._heard)

    def _miss(self, asked: asyncio.Future[Any]) -> None:
        """Not by the time at which the answer is heard, which a handler that blocks the loop would put off."""
        self._is_server_away = not asked.done()

    def _count(self, *, is_stopped: bool) -> None:
        now = self._execution.loop.time()
        if not (is_stopped or self._own_waits):
            self._left -= now - self._counted_to
        self._counted_to = now

    def _heard(self, asked: asyncio.Future[Any]) -> None:
        execution = self._execution
        answer = None if asked.cancelled() or asked.exception() else asked.result()
        state = answer if isinstance(answer, WaitState) else WaitState(False, False)
        if execution.is_over:
            return
        if execution.timer:
            execution.timer.cancel()
        self._looked(is_stopped=state.stopped or self._is_server_away)
        if state.parkable:
            park_if_idle(execution)

    def _looked(self, *, is_stopped: bool) -> None:
        execution = self._execution
        # Stopped at either end counts as stopped throughout: to end a step early is worse than to end it late.
        self._count(is_stopped=is_stopped or self.is_stopped)
        if self._left <= 0.001:
            execution.time_out()
            return
        if self.is_stopped != (is_stopped := is_stopped or self._own_waits > 0):
            self.is_stopped = is_stopped
            execution.host.clock_changed()
        first, quiet = first_look(execution.task.timeout_seconds), execution.loop.time() - execution.stirred_at
        period = first if quiet < 5 or first < 0.5 else min(2.0, (execution.task.timeout_seconds or math.inf) / 4)
        execution.timer = execution.loop.call_later(period if is_stopped else min(period, self._left), self.look)
