"""Run a join's calls until its outcome is certain. This module's own waits are all for the tasks that it starts."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, cast

from atfgraph.errors import APIError, BudgetExceeded, ConflictError
from atfgraph.joins.policy import JoinPolicy
from atfgraph.wire.joins import Outcome, OutcomeStatus
from atfgraph.wire.steps import StepError


class Ending(Protocol):
    """A step that has ended."""

    @property
    def id(self) -> str: ...

    @property
    def status(self) -> str: ...

    @property
    def result(self) -> Any: ...

    @property
    def error(self) -> StepError | None: ...


Start = Callable[[int], Coroutine[Any, Any, Ending]]


class Race:
    def __init__(self, policy: JoinPolicy, outcomes: list[Outcome], start: Start) -> None:
        self.timed_out = False
        self.over_budget: Outcome | None = None
        self._policy, self._outcomes, self._start = policy, outcomes, start
        self._started = self._succeeded = self._failed = 0
        self._running: dict[int, asyncio.Task[Ending]] = {}
        self._decided: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, at_once: int, timer: Coroutine[Any, Any, object] | None) -> list[int]:
        """Fill in the outcomes of the calls that end in time, and return the places of those that were left running."""
        timing = asyncio.create_task(timer) if timer else None
        if timing:
            timing.add_done_callback(self._time_is_up)
        for _ in range(at_once):
            self._start_next()
        try:
            await self._decided
        finally:
            tasks: list[asyncio.Task[Any]] = [*self._running.values(), *filter(None, [timing])]
            for task in tasks:
                task.cancel()
        if tasks:
            await asyncio.wait(tasks)
        return list(self._running)

    def _start_next(self) -> None:
        if (place := self._started) < len(self._outcomes):
            self._started += 1
            self._running[place] = task = asyncio.create_task(self._call(place))
            task.add_done_callback(functools.partial(self._ended, place))

    async def _call(self, place: int) -> Ending:
        if self._decided.done():  # By a call that ended together with the one which made room for this.
            del self._running[place]
            raise asyncio.CancelledError
        return await self._start(place)

    def _time_is_up(self, timing: asyncio.Task[object]) -> None:
        error = None if timing.cancelled() else timing.exception()
        if not self._decided.done():
            self.timed_out = True
            self._decided.set_result(None) if error is None else self._decided.set_exception(error)

    def _ended(self, place: int, task: asyncio.Task[Ending]) -> None:
        error = None if task.cancelled() else task.exception()
        if self._decided.done():
            return
        if task.cancelled():
            self._decided.cancel()
        elif error is not None and (isinstance(error, ConflictError) or not isinstance(error, APIError)):
            self._decided.set_exception(error)  # Trouble of the parent's own, not an outcome of the call.
        else:
            del self._running[place]
            self.count(self._outcomes[place], error if isinstance(error, APIError) else task.result())
            self._decided.set_result(None) if self.is_certain else self._start_next()

    @property
    def is_certain(self) -> bool:
        return bool(self.over_budget) or self._policy.is_certain(len(self._outcomes), self._succeeded, self._failed)

    def count(self, outcome: Outcome, ending: Ending | APIError) -> None:
        if isinstance(ending, APIError):
            outcome.status, outcome.error = "failed", StepError(ending.code, ending.message)
        else:
            outcome.status, outcome.step_id = cast(OutcomeStatus, ending.status), ending.id
            outcome.result, outcome.error = ending.result, ending.error
        self._succeeded += outcome.error is None
        self._failed += outcome.error is not None
        if outcome.error and outcome.error.code == BudgetExceeded.code:
            self.over_budget = outcome
