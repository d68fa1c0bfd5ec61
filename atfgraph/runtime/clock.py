"""Time an attempt, and park its handler when it has nothing to do for long."""

import asyncio
import itertools
import math
from typing import TYPE_CHECKING, Any

from atfgraph.errors import ConflictError
from atfgraph.runtime.idleness import is_idle, live_tasks
from atfgraph.runtime.permits import Standing
from atfgraph.wire import operations as ops
from atfgraph.wire.waits import MOST_PARKED_ON, CheckWait, Parked, WaitState

if TYPE_CHECKING:
    from atfgraph.runtime.execution import Execution

PARK_SECONDS = 1.0
_SAMPLE = 8  # The oldest waits stand for all: children start in order, so if any is moving, one of these is.


def first_look(timeout: float | None) -> float:
    return 0.5 if timeout is None or timeout > 2 else timeout / 4


class Clock:
    """It stops during the handler's own durable waits, and while every child that it awaits is at a standstill.

    Only the server knows the latter, so the clock looks now and then, and takes the answer for the time since its last.
    """

    def __init__(self, execution: "Execution") -> None:
        self._execution = execution
        self._left = execution.task.timeout_seconds or math.inf
        self._counted_to = execution.started_at
        self._own_waits = 0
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
        if not execution.awaited:
            self._looked(is_stopped=False)
            return
        asked = execution.host.channel.request(ops.CHECK_WAIT, self._naming(_SAMPLE))
        asked.add_done_callback(self._heard)

    def _naming(self, most: int) -> CheckWait:
        execution, task = self._execution, self._execution.task
        keys = list(itertools.islice(execution.awaited.values(), most))
        return CheckWait(task.step_id, task.lease_token, keys, crowded=execution.standing is Standing.LENDING)

    def _count(self, *, is_stopped: bool) -> None:
        now = self._execution.loop.time()
        if not (is_stopped or self._own_waits):
            self._left -= now - self._counted_to
        self._counted_to = now

    def _heard(self, asked: asyncio.Future[WaitState]) -> None:
        execution = self._execution
        state = WaitState(False, False) if asked.cancelled() or asked.exception() else asked.result()
        if execution.is_over:
            return
        self._looked(is_stopped=state.stopped)
        is_quiet = execution.loop.time() - execution.stirred_at >= PARK_SECONDS - 0.01
        if state.parkable and is_quiet:
            self.park()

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

    def park(self) -> None:
        """The lease goes first and the handler is unwound after, so that its `finally` blocks can write nothing."""
        execution = self._execution
        if execution.is_over or execution.parking or not 0 < len(execution.awaited) <= MOST_PARKED_ON:
            return
        if not execution.before_leaving and is_idle(execution, execution.awaited):
            execution.mark_progress()
            execution.parking = execution.write(ops.PARK, self._naming(MOST_PARKED_ON))
            execution.parking.add_done_callback(self._parked)

    def _parked(self, asked: asyncio.Future[Parked]) -> None:
        error: Any = asked.exception()
        if isinstance(error, ConflictError) or (error is None and asked.result().parked):
            self._execution.revoke()
        self._execution.parking = None
