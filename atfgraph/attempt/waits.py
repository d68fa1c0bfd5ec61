"""Keep an attempt's permit, its warmth and its deadline in step with what it is waiting for."""

import asyncio
import itertools
import math
import time
from dataclasses import dataclass
from typing import Any, Protocol, cast

from atfgraph.attempt.deadline import Deadline
from atfgraph.attempt.host import Host
from atfgraph.attempt.parking import Parkable
from atfgraph.attempt.permits import Holder, Standing
from atfgraph.attempt.standstill import Lookout
from atfgraph.wire import operations as ops
from atfgraph.wire.waits import CheckWait, WaitState
from atfgraph.wire.workers import Task

_SAMPLE = 8  # The oldest waits stand for all: children start in order, so if any is moving, one of these is.


@dataclass(slots=True, eq=False)
class ChildWait:
    """A wait for a step below, whose end would wake a parked handler."""

    key: str
    is_durable: bool
    began_at: float


class Waiter(Parkable, Protocol):
    """An attempt, which is also a `Holder` of a permit."""

    is_warm: bool
    standing: Standing
    last_write: asyncio.Future[Any] | None

    def abort(self, error: Exception) -> None: ...

    def came_to_standstill(self) -> None:
        """The children that it awaits are all in durable waits."""


class Waits:
    """An attempt is *warm* while it has a durable wait open, or all the children that it awaits have."""

    def __init__(self, waiter: Waiter, host: Host, task: Task, started_at: float, *, counts_children: bool) -> None:
        self.awaited: dict[ChildWait, None] = {}
        self.deadline = Deadline(task.timeout_seconds, started_at)
        self.stirred_at = started_at
        self._waiter: Waiter | None = waiter  # None once it has ended.
        self._host, self._counts_children = host, counts_children
        self._lease, self._target, self._has_slot = (task.step_id, task.lease_token), task.target, task.has_slot
        self._count = self._durable = 0
        self._is_at_standstill = self._may_deadlock = False
        self._lookout = Lookout(host.hooks, task.timeout_seconds, self._ask, self._heard)

    def begin(self, child: ChildWait | None = None) -> None:
        """Give up the permit until every wait has ended."""
        self._count += 1
        if child:
            self.awaited[child] = None
            self._durable += child.is_durable
            self._is_at_standstill = False
        waiter = self._waiter
        if waiter and (self._count == 1 or self._durable or waiter.is_warm or waiter.standing is not Standing.RELEASED):
            self.changed()

    def end(self, child: ChildWait | None = None, *, at_once: bool = False) -> asyncio.Future[None] | None:
        """Return what to await if the handler cannot have its permit back yet."""
        self._count -= 1
        if child:
            del self.awaited[child]
            self._durable -= child.is_durable
            self._is_at_standstill &= bool(self.awaited)
        if (waiter := self._waiter) is None:
            return None
        if waiter.is_warm or not self._count:
            self.changed()
        return None if self._count else self._host.permits.resume(cast(Holder, waiter), at_once=at_once)

    def changed(self) -> None:
        if (waiter := self._waiter) is None:
            return
        host, was_warm, had_permit = self._host, waiter.is_warm, waiter.standing in (Standing.ACTIVE, Standing.RESUMING)
        self.stirred_at = now = time.monotonic()
        waiter.is_warm = is_warm = self._durable > 0 or self._is_at_standstill
        is_uncounted = self._count > 0 and not (self._counts_children or self._may_deadlock)
        if (is_paused := self._durable > 0 or is_uncounted) != self.deadline.is_paused:
            self.deadline.pause(is_paused, now)
        if is_warm:
            host.warm.add(waiter)
        elif was_warm:
            host.warm.discard(waiter)
        if is_warm != was_warm:
            self.deadline.warm(is_warm, now)
        if not is_warm or self._has_slot:
            self._lookout.resume()
        if self._count and (had_permit or is_warm != was_warm):
            host.permits.suspend(cast(Holder, waiter))
            if waiter.standing is Standing.LENDING and self.awaited:
                self._lookout.hurry()

    def keys(self, most: int) -> list[str]:
        return [each.key for each in itertools.islice(self.awaited, most)]

    def look(self) -> None:
        self._lookout.look()

    def close(self) -> None:
        self._lookout.close()
        if self._waiter and self._waiter.is_warm:
            self._host.warm.discard(self._waiter)
        self._waiter = None

    def _ask(self) -> asyncio.Future[Any] | None:
        assert self._waiter
        if not self.awaited:
            return self._waiter.last_write
        if self._durable and not self._has_slot:  # Asking also lends a slot to the children that need it.
            return None
        is_crowded = self._waiter.standing is Standing.LENDING or self._is_at_standstill
        return self._host.channel.request(ops.CHECK_WAIT, CheckWait(*self._lease, self.keys(_SAMPLE), is_crowded))

    def _heard(self, state: WaitState) -> float | None:
        waiter, deadline, was_stopped = self._waiter, self.deadline, self.deadline.is_stopped
        assert waiter
        deadline.looked(state.stopped, time.monotonic())
        if deadline.left <= 0.001:
            waiter.abort(deadline.error(self._target, counts_children=self._counts_children))
            return None
        news = state.parkable and bool(self.awaited), state.may_deadlock
        if news != (self._is_at_standstill, self._may_deadlock):
            self._is_at_standstill, self._may_deadlock = news
            if self._is_at_standstill:
                waiter.came_to_standstill()
            self.changed()
        if state.stopped != was_stopped and not waiter.is_warm:
            self._host.clock_changed()
        if waiter.is_warm and deadline.is_paused and not (self._has_slot and len(self.awaited) > self._durable):
            deadline.looked(False, time.monotonic())
            return None
        return math.inf if deadline.is_stopped or deadline.is_paused else deadline.left
