"""Keep a handler's timers, which are inputs like the outcomes of its calls.

A library's timers come and go with its plain I/O, so they are left alone unless they span a call.
"""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context, copy_context
from types import FrameType
from typing import Any

from atfgraph.replay.branches import Branch, Branches
from atfgraph.replay.entries import Site
from atfgraph.replay.history import History
from atfgraph.replay.hooks import Hooks
from atfgraph.replay.origin import origin
from atfgraph.replay.tape import TICKER_FIRINGS, Tape

_LONG_SLEEP_SECONDS = 1.0
_ROUNDING_SECONDS = 0.01  # A loop may fire a timer a little early.
_ENDS_A_SLEEP = "_set_result_unless_cancelled"


class Timer:
    """Stands in for an `asyncio.TimerHandle`."""

    is_recorded = False
    is_cancelled = False
    handle: asyncio.TimerHandle | None = None
    arrival: object = None

    def __init__(self, timers: "Timers", branch: Branch, site: Site, when: float, delay: float, call: Any) -> None:
        self.timers: Timers | None = timers  # None once it has ended.
        self.branch, self.site, self.number, self.delay = branch, site, branch.count(site[2]), delay
        self.callback, self.args, self.context = call
        self.closed_before = branch.closed
        # When it is due by the wall clock: as the tape has it, and counted from its arming in this pass.
        self.deadline = self.fresh_deadline = timers.wall() + delay
        self._when = when

    @property
    def spans_call(self) -> bool:
        return self.branch.opened > self.closed_before

    @property
    def is_sleep(self) -> bool:
        return self.site[2].endswith(_ENDS_A_SLEEP)

    def when(self) -> float:
        return self._when

    def cancelled(self) -> bool:
        return self.is_cancelled

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.timers:
            self.timers.remove(self)
        elif self.handle:
            self.handle.cancel()


class Timers:
    def __init__(
        self,
        hooks: Hooks,
        branches: Branches,
        tape: Tape,
        package: str,
        wall: Callable[[], float],
        on_due: Callable[[Timer], None],
    ) -> None:
        self.wall = wall
        self.pending: dict[tuple[Site, int], Timer] = {}
        self.armed: dict[Site, int] = {}  # How many each site has set, while there is a `history`.
        self.recorded = 0  # How many of them are on the tape.
        self.history: History | None = None  # While the order on it is being followed.
        self.needs_saving = False  # A deadline would be lost in a crash.
        self.is_ahead = False
        self._hooks, self._branches, self._tape, self._package, self._on_due = hooks, branches, tape, package, on_due
        self._deadlines: dict[tuple[Site, int], float] = {}
        self._lead = 0.0  # How far a replay has put the handler's clock forward.
        self._floor = -math.inf

    def follow(self, history: History) -> None:
        self.history, self._deadlines = history, history.deadlines

    def stop_following(self) -> None:
        if self.history:
            self.history = None
            for timer in [each for each in self.pending.values() if each.spans_call and not each.is_recorded]:
                self._record(timer)

    def time(self, frame: FrameType) -> float:
        """Libraries keep the real time, as they compare it with what other handlers have seen."""
        now = self._hooks.real_time()
        return max(self._floor, now + self._lead if self._lead and self._origin(frame)[1] else now)

    def _origin(self, frame: FrameType) -> tuple[str, bool]:
        if found := origin(frame, self._package):
            return found
        branch = self._branches.current()
        return "", branch.is_own and branch is not self._branches.shared

    def arm(
        self, frame: FrameType, time: float, is_delay: bool, callback: Any, args: Any, context: Context | None
    ) -> Timer:
        branch, (function, is_own) = self._branches.current(), self._origin(frame)
        now = max(self._floor, self._hooks.real_time() + (self._lead if is_own else 0))
        when, delay = (now + time, time) if is_delay else (time, time - now)
        site = branch.id, branch.calls, f"{function} {getattr(callback, '__name__', '')}"
        timer = Timer(self, branch, site, when, delay, (callback, args, context or copy_context()))
        self.pending[key := (site, timer.number)] = timer
        if history := self.history:
            self.armed[site] = timer.number + 1
        if key in self._deadlines or (history and is_own and timer.number <= history.armed.get(site, -1)):
            timer.deadline, timer.is_recorded = self._deadlines.pop(key, timer.deadline), True
            self.recorded += 1
        elif timer.spans_call or (is_own and not history):  # In a replay, one that is new belongs to plain I/O.
            self._record(timer)
        else:
            branch.unrecorded_timers = branch.unrecorded_timers or {}
            branch.unrecorded_timers[timer] = None
        self.set(timer, timer.deadline)
        return timer

    def span(self, branch: Branch) -> None:
        """A call has been issued by this branch, or below it."""
        for timer in list(branch.unrecorded_timers or ()):
            self._record(timer)

    def _record(self, timer: Timer) -> None:
        if (self.history and not self.history.has_timers) or not math.isfinite(timer.deadline):
            return
        if timer.branch.unrecorded_timers:
            timer.branch.unrecorded_timers.pop(timer, None)
        timer.is_recorded = True
        self.recorded += 1
        site, number = timer.site, timer.number
        self._tape.add_timer(site, number, timer.deadline, follows_ended=(site, number - 1) not in self.pending)
        if number < TICKER_FIRINGS and (timer.spans_call or (timer.is_sleep and timer.delay >= _LONG_SLEEP_SECONDS)):
            self.needs_saving = True

    def set(self, timer: Timer, deadline: float) -> None:
        timer.deadline, timer.arrival = deadline, None
        if timer.handle:
            timer.handle.cancel()
        if timer.is_recorded and deadline <= self.wall():
            self._on_due(timer)  # At once, to take its place among the outcomes that came while nobody was there.
        else:
            timer.handle = self._hooks.real_call_later(deadline - self.wall(), self._due, timer)

    def catch_up(self) -> None:
        """The wall clock has jumped."""
        for timer in [each for each in self.pending.values() if each.is_recorded and each.arrival is None]:
            self.set(timer, timer.deadline)

    def _due(self, timer: Timer) -> None:
        self._on_due(timer) if timer.is_recorded else self.fire(timer)

    def fire(self, timer: Timer) -> None:
        self.remove(timer)
        if (lead := timer.when() - self._hooks.real_time()) > self._lead + _ROUNDING_SECONDS and lead < math.inf:
            self._lead, self.is_ahead = lead, True
        self._hooks.call_soon(self._run, timer, context=timer.context)

    def _run(self, timer: Timer) -> None:
        """A callback may look whether its time has really come, as anyio's does."""
        self._floor, self.is_ahead = timer.when(), True
        try:
            if not timer.is_cancelled:
                timer.callback(*timer.args)
        finally:
            self._floor, self.is_ahead = -math.inf, self._lead > 0

    def remove(self, timer: Timer) -> None:
        del self.pending[timer.site, timer.number]
        self.recorded -= timer.is_recorded
        if timer.branch.unrecorded_timers:
            timer.branch.unrecorded_timers.pop(timer, None)
        if timer.handle:
            timer.handle.cancel()
        timer.timers = timer.handle = timer.arrival = None

    def next_deadline(self, *, with_tickers: bool = True) -> float:
        wanted = (each for each in self.pending.values() if with_tickers or each.spans_call or not each.number)
        return min((each.deadline for each in wanted if each.is_recorded), default=math.inf)

    def close(self) -> None:
        """Give the loop the timers that outlive the handler, as those of a task that it left running do."""
        for timer in list(self.pending.values()):
            self.remove(timer)
            delay = max(timer.deadline, timer.fresh_deadline) - self.wall()
            timer.handle = self._hooks.real_call_later(delay, timer.context.run, timer.callback, *timer.args)
        self.history = None
        del self._on_due
