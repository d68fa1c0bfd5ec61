"""Give a handler its inputs one at a time, each when it has done all that it can with those before."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import Context
from types import FrameType
from typing import Any

from atfgraph.replay.arrivals import Arrivals
from atfgraph.replay.branches import Branch, Branches
from atfgraph.replay.call import Call, Diverged
from atfgraph.replay.entries import Called, Cancelled, Dropped, Failed, Interrupted
from atfgraph.replay.history import History
from atfgraph.replay.hooks import Hooks, active
from atfgraph.replay.idleness import are_idle
from atfgraph.replay.keys import Occurrences
from atfgraph.replay.origin import acts_for_caller, origin
from atfgraph.replay.replay import Inputs, Replay
from atfgraph.replay.stalls import StallWatch
from atfgraph.replay.tape import Tape
from atfgraph.replay.timers import Timer, Timers

# A handler that never falls quiet, as while anyio cancels a task group, is interrupted at the first of these.
_MOST_CALLBACKS, _MOST_SECONDS = 1000, 0.1
_CALLBACKS_A_LOOK = 10


class Scheduler:
    """`root` is the handler's first task and `package` its package, and `seed` names its step.

    `on_divergence` must end the attempt.
    """

    def __init__(
        self,
        root: "asyncio.Task[Any] | None",
        tape: Tape,
        history: History | None,
        on_divergence: Callable[[Diverged], None],
        *,
        package: str,
        seed: str,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self._hooks = Hooks.of(asyncio.get_running_loop())
        self.is_open = True
        self.tape = tape
        self.ready = 0
        self.open: dict[str, Call] = {}
        self.branches = Branches(root, seed, remembers=bool(history and history.order))
        self.timers = Timers(self._hooks, self.branches, tape, package, wall, self._timer_due)
        self._package, self._on_divergence = package, on_divergence
        self._occurrences = Occurrences(history.calls.values(), history.earlier_calls) if history else Occurrences()
        self._issued: list[Call] = []
        self._abandoned: list[Call] = []
        self._arrivals = Arrivals()
        self._callbacks = self._delivered_after = self._settled_after = 0
        self._look_after = _CALLBACKS_A_LOOK
        self._busy_since: float | None = None
        self._delivered_at = time.monotonic()
        self._is_waking = self._is_settling = self._is_paused = False
        self._was_woken = True  # By an input. Whatever else makes the handler busy is plain I/O.
        self._has_plain_io = False
        self._replay: Replay | None = None
        self._stalls: StallWatch | None = None
        if history:
            self.timers.follow(history)
            self._replay = Replay(history, tape, self.timers, self.branches.by_id or {}, self.open, self._claimed)
            self._stalls = StallWatch(self._hooks, self._replay, self._is_deadlocked, self._unblock)
            self._follow_up()

    # What a handler's tasks do.

    def issue(self, call: Call) -> None:
        """Open a call. It starts when it is first received from, and must be closed."""
        call.branch = branch = self.branches.current()
        call.on_finish = self._arrived
        call.subtasks = branch.subtasks

    async def receive(self, call: Call) -> Any:
        """Return the call's outcome or, of a stream, the next one."""
        branch = self.branches.current() if call.id else call.branch
        call.waiter = waiter = self._hooks.loop.create_future()
        call.is_started, branch.is_waiting = False, True
        self._issued.append(call)
        self._wake()
        try:
            await waiter
        except asyncio.CancelledError:
            self._cancelled(call, was_delivered=not waiter.cancelled() and waiter.done())
            raise
        finally:
            call.waiter, branch.is_waiting = None, False
        return call.result()

    def close_call(self, call: Call) -> None:
        if call.on_finish:
            call.on_finish = call.arrival = None
            if self.open.pop(call.id, None):
                branch: Branch | None = call.branch
                while branch:
                    branch.closed += 1
                    branch = branch.parent
            elif self._replay:
                self._replay.release(call)
            call.stop()

    def _cancelled(self, call: Call, *, was_delivered: bool) -> None:
        if self.is_open and call.id and (not was_delivered or self.tape.retract_delivery(call.id)):
            if self._replay is None or self._replay.cancelled(call):
                self.tape.add(Cancelled(call.id), is_urgent=True)
            self._abandoned.append(call)
        self.close_call(call)

    def observe(self, call: Call, read: Callable[[], str]) -> str:
        """Return what `read` gives, or gave in an earlier pass, without waiting. The call must be optional."""
        call.branch, call.is_unordered, call.is_started = self.branches.current(), True, True
        if not (self._replay and self._replay.admit(call)):
            self._record(call)
        if call.observed is None:
            self.tape.add_observation(call.content, call.occurrence, observed := read())
            return observed
        return call.observed

    @contextlib.contextmanager
    def declared_idle(self) -> Iterator[None]:
        """Say that, within the block, this task waits for nothing but other tasks of the handler."""
        branch = self.branches.current()
        was_idle, branch.is_declared_idle = branch.is_declared_idle, True
        try:
            yield
        finally:
            branch.is_declared_idle = was_idle

    # What its attempt does.

    @property
    def is_quiet(self) -> bool:
        """Whether the handler has had every input that there is for it."""
        return not (self.ready or self._is_waking or self._arrivals.first() or (self._replay and self._replay.order))

    @property
    def is_idle(self) -> bool:
        return not self.ready and are_idle(self.branches.live)

    def pause(self) -> None:
        """Start and deliver nothing until `resume`."""
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self._wake()

    def unfinished(self) -> Diverged | None:
        """Return why the handler would be wrong to end now, if it would."""
        return self._replay.divergence() if self._replay and self._replay.is_unfaithful else None

    def wind_up(self) -> None:
        """The handler has ended of its own accord."""
        self._abandon()

    def close(self) -> None:
        """Cancel the tasks that wait for calls. Any others are left to the loop."""
        if not self.is_open:
            return
        self.is_open = False
        self.timers.close()
        if self._stalls:
            self._stalls.stop()
        for call in (*self.open.values(), *self._issued, *(self._replay.held if self._replay else ())):
            if call.waiter:
                call.waiter.cancel()
            self.close_call(call)
        self.branches.close()
        self.tape.close()
        self._replay = self._stalls = None
        self._issued, self._abandoned, self._arrivals.heap = [], [], []
        del self._on_divergence, self._occurrences

    # What the loop does.

    def spawn(self, coroutine: Any, frame: FrameType, options: dict[str, Any]) -> "asyncio.Task[Any]":
        options["loop"] = self._hooks.loop
        task = self.branches.spawn(coroutine, self._callbacks, options)
        if (code := getattr(coroutine, "cr_code", None)) and acts_for_caller(code.co_filename):
            task.branch.is_own = (origin(frame, self._package) or ("", self.branches.current().is_own))[1]
        return task

    def callback_ended(self) -> None:
        self.ready -= 1
        self._callbacks += 1
        if not self.ready:
            self._has_plain_io |= not self._was_woken
            self._was_woken = False
            if self._issued or self._arrivals.heap or self._replay or self._abandoned or self.timers.needs_saving:
                Context().run(self._settle)
            self._settled_after, self._busy_since = self._callbacks, None
        elif self._callbacks >= self._look_after:
            Context().run(self._look)

    def callback_cancelled(self) -> None:
        self.ready -= 1
        self._wake()

    def _wake(self) -> None:
        if not (self.ready or self._is_waking or self._is_settling):
            self._is_waking = True
            self._hooks.real_call_soon(self._woken, context=self._hooks.neutral)

    def _woken(self) -> None:
        self._is_waking = False
        if not self.ready:
            self._settle()

    def _look(self) -> None:
        """The handler has been busy for a while."""
        self._look_after = self._callbacks + _CALLBACKS_A_LOOK
        if not self.is_open or self._is_paused:
            return
        now, callbacks, replay = time.monotonic(), self._callbacks - self._delivered_after, self._replay
        self._busy_since = self._busy_since or now
        is_long = self._callbacks - self._settled_after >= _MOST_CALLBACKS or now - self._busy_since >= _MOST_SECONDS
        if replay and replay.order:
            if is_long or ((due := replay.interruption()) is not None and due <= callbacks):
                self._admit()
                self._deliver(replay.advance(callbacks))
                self._follow_up()
        elif is_long:
            if has_input := self._arrivals.first() is not None:
                self.tape.add(Interrupted(callbacks), is_urgent=True)
            self._admit()
            if has_input:
                self._deliver_arrivals()
        if is_long:
            self._settled_after, self._busy_since = self._callbacks, None

    # Starting calls.

    def _settle(self) -> None:
        self._is_settling = True
        try:
            self._give_inputs()
        finally:
            self._is_settling = False
        if self.is_open and not self._is_paused:
            if self.timers.needs_saving and self.open:
                self.tape.save_if_urgent()
            self.timers.needs_saving &= self.tape.is_urgent
            self.tape.save_if_long()

    def _give_inputs(self) -> None:
        while self.is_open and not (self.ready or self._is_paused):
            if self._issued or self._abandoned:
                self._admit()
            if (replay := self._replay) is None:
                if not self._deliver_arrivals():
                    break
            elif replay.order:
                is_moving = self._deliver(replay.advance())
                self._follow_up()
                if replay.order and not is_moving:
                    break
            elif replay.is_over:
                self._follow_up()
            elif not self._deliver_arrivals():
                break

    def _abandon(self) -> None:
        abandoned, self._abandoned = self._abandoned, []
        for call in abandoned:
            call.abandon()

    def _admit(self) -> None:
        self._abandon()
        issued, self._issued, replay = self._issued, [], self._replay
        new: list[Call] = []
        for call in issued:
            if call.waiter is None or call.waiter.done():
                continue
            if call.id:
                if replay is None or replay.may_start(call):
                    self._start(call)
            elif not (replay and replay.admit(call)):
                call.is_unordered |= bool(replay and replay.order)
                new.append(call)
        self._start_new(new)

    def _start_new(self, calls: list[Call]) -> None:
        """All are recorded before any starts, so that one write saves them together."""
        for call in calls:
            self._record(call)
            self._open(call)
        for call in calls:
            self._start(call)

    def _record(self, call: Call) -> None:
        branch, tape = call.branch, self.tape
        call.take_name(call.content, self._occurrences.take(call.content, branch.id, keeps_failure=call.keeps_failure))
        self._record_branch(branch)
        entry = Called(call.content, call.occurrence, call.kind, call.name, branch.id, branch.calls, call.is_optional)
        entry.is_unordered, entry.similar, entry.parts = call.is_unordered, call.similar, call.parts
        entry.subtasks, entry.seconds = call.subtasks, int(time.monotonic() - self._delivered_at)
        # The tasks that came before it may have raced, and if plain I/O decided that, a replay should notice.
        may_have_raced = branch.spawned != branch.finished or (self._has_plain_io and branch.spawned != 0)
        tape.add(entry, is_urgent=may_have_raced or len(self.branches.live) > 1)
        if call.is_wait:
            tape.turn_strict()

    def _record_branch(self, branch: Branch) -> None:
        if branch.entry:
            for entry in self.branches.unrecorded(branch):
                self.tape.add(entry)

    def _open(self, call: Call) -> None:
        self.open[call.id] = call
        call.serial = self._arrivals.number()
        if not call.is_optional:
            call.branch.count_call()
        branch: Branch | None = call.branch
        while branch:
            branch.opened += 1
            if branch.unrecorded_timers:
                self.timers.span(branch)
            branch = branch.live_parent() if branch.parent and branch.parent.is_done else branch.parent
        self.timers.needs_saving |= self.timers.recorded > 0

    def _claimed(self, call: Call) -> None:
        if call.on_finish:
            self._open(call)
            if self._replay and self._replay.may_start(call):
                self._start(call)

    def _start(self, call: Call) -> None:
        if call.on_finish and not call.is_started:
            call.is_started = True
            call.start()
            if call.ended_at is not None and call.arrival is None and call.id in self.open:
                self._arrivals.add(call, call.ended_at, call.serial)

    # Delivering inputs.

    def _arrived(self, call: Call) -> None:
        if call.is_unordered:
            self._deliver([call])
            return
        if call.arrival is None:
            if call.ended_at is None:
                call.serial = self._arrivals.number()
            self._arrivals.add(call, self.timers.wall() if call.ended_at is None else call.ended_at, call.serial)
        is_alone = len(self.open) == 1 and self._replay is None  # So no other can arrive with it.
        if is_alone and not (self.ready or self._is_settling or active.get()):
            self._settle()
        else:
            self._wake()

    def _timer_due(self, timer: Timer) -> None:
        self._arrivals.add(timer, timer.deadline, self._arrivals.number())
        self._wake()

    def _deliver_arrivals(self) -> bool:
        """Give the handler the oldest input, and note that. Returns whether there was one."""
        input = self._arrivals.first()
        if input is None:
            return False
        if isinstance(input, Timer):
            self._fire(input)
            return True
        calls, is_default = self._arrivals.take_calls(input)
        for call in calls:
            if call.is_newly_observed:
                self._keep_observation(call)
        is_urgent = self.timers.recorded > 0 or (len(self.branches.live) > 1 and not is_default)
        self.tape.add_delivery([call.id for call in calls], is_urgent=is_urgent)
        return self._deliver(calls)

    def _keep_observation(self, call: Call) -> None:
        if call.observed is not None:
            call.is_newly_observed = False
            self.tape.add_observation(call.content, call.occurrence, call.observed)

    def _fire(self, timer: Timer) -> None:
        branch = timer.branch
        is_over_plain_io = branch.opened == branch.closed and not timer.is_sleep
        if is_over_plain_io and timer.fresh_deadline > timer.deadline and not self.is_idle:
            self.timers.set(timer, timer.fresh_deadline)  # That I/O began again in this pass, so its time does too.
        else:
            self._record_branch(branch)
            self.tape.add_firing(timer.site, timer.number, None if timer.is_sleep else branch.live_tasks)
            self._deliver(timer)

    def _deliver(self, inputs: Inputs | None) -> bool:
        if not inputs:
            return False
        self._was_woken = True
        if isinstance(inputs, Timer):
            self.timers.fire(inputs)
        else:
            for call in inputs:
                call.arrival = None
                if call.is_newly_observed:
                    self._keep_observation(call)
                if call.has_failed and not call.was_delivered:
                    self.tape.add(Failed(call.id))
                if call.waiter and not call.waiter.done():
                    call.waiter.set_result(None)
        if isinstance(inputs, Timer) or not inputs[0].is_unordered:
            self._delivered_after = self._settled_after = self._callbacks
            self._look_after, self._delivered_at = self._callbacks + _CALLBACKS_A_LOOK, time.monotonic()
        return True

    # Replaying.

    def _follow_up(self) -> None:
        """Act on how far the replay has got."""
        if (replay := self._replay) is None:
            return
        if replay.order:
            if (due := replay.interruption()) is not None:
                self._look_after = min(self._look_after, self._delivered_after + due)
            return
        self.timers.stop_following()
        for call in [each for each in self.open.values() if each.waiter and not each.is_started]:
            self._start(call)
        if replay.is_over and self._stalls:
            self._stalls.stop()
            self._replay = self._stalls = self.branches.by_id = None
            if replay.unclaimed:
                self.tape.add(Dropped(list(replay.unclaimed)), is_urgent=True)
                for each in replay.unclaimed.values():
                    self._occurrences.release(each)
            held = [call for call in replay.held if call.waiter and not call.waiter.done()]
            for call in held:
                replay.release(call)
            self._start_new(held)

    def _is_deadlocked(self) -> bool:
        """Whether the handler can certainly do nothing unless the replay gives way."""
        if self._is_paused or self._issued or any(each.is_unordered for each in self.open.values()):
            return False
        return (
            not any(each.spans_call and not each.is_recorded for each in self.timers.pending.values()) and self.is_idle
        )

    def _unblock(self, is_certain: bool) -> bool:
        """Get a replay going that is deadlocked, or seems to be. Returns whether anything was waiting on it."""
        replay = self._replay
        if replay is None or self._is_paused:
            return False
        if not replay.order:
            if is_stuck := bool(replay.held):
                self._on_divergence(replay.divergence())
            return is_stuck
        has_input = self._arrivals.first() is not None
        if not (is_certain or self.open or replay.held or has_input):
            return False
        self._deliver(replay.pass_deadlock() if is_certain else replay.leave_order(has_input=has_input))
        self._follow_up()
        self._wake()
        return True
