"""Hold a handler to the order on its tape, until it has caught up or has gone another way."""

from collections import deque
from collections.abc import Callable, Mapping

from atfgraph.replay.branches import Branch
from atfgraph.replay.call import Call, Diverged
from atfgraph.replay.entries import Called, Cancelled, Delivered, Fired, Interrupted, Site, Ticks
from atfgraph.replay.history import History
from atfgraph.replay.tape import TICKER_FIRINGS, Tape
from atfgraph.replay.timers import Timer, Timers

Inputs = list[Call] | Timer

_LONGEST_DELAY_SECONDS = 30.0


class Replay:
    """A call is *claimed* when the handler makes it again. Any other is *held* until the replay is over.

    A recorded entry is *passed* once its branch has moved on without it. Any branch may claim a call that was passed.
    """

    def __init__(
        self,
        history: History,
        tape: Tape,
        timers: Timers,
        branches: dict[int, Branch],
        open_calls: Mapping[str, Call],
        on_claim: Callable[[Call], None],
    ) -> None:
        self.order = history.order
        self.unclaimed = history.calls
        self.held: dict[Call, None] = {}
        self.progress = 0  # Rises whenever it gets further.
        self._history, self._tape, self._timers, self._branches = history, tape, timers, branches
        self._open, self._on_claim = open_calls, on_claim
        self._expected = sum(not each.is_optional for each in history.calls.values())
        self._held_by_content: dict[str, dict[Call, None]] = {}
        self._by_branch: dict[tuple[str, int | None], deque[Called]] = {}
        self._ended = set(history.deliveries)
        self._is_interrupting = self._has_other_data = False
        self._delayed: Timer | None = None
        for call in history.calls.values():
            self._by_branch.setdefault((call.content, call.branch), deque()).append(call)
            if call.similar:
                self._by_branch.setdefault((call.similar, call.branch), deque()).append(call)

    @property
    def is_over(self) -> bool:
        return not self.order and not (self._tape.is_strict and self._expected)

    # Claiming.

    def admit(self, call: Call) -> bool:
        """Claim the call, or hold it. Returns False for one that is new and need not wait."""
        branch = call.branch
        recorded = self._first(call.content, branch.id) or self._first(call.content, None)
        if recorded is None and call.similar and self._tape.is_strict:
            similar = self._first(call.similar, branch.id, branch.calls)
            recorded = similar if similar and similar.number == branch.calls else None
        if recorded:
            self._claim(call, recorded)
        elif not call.is_optional:
            self.held[call] = self._held_by_content.setdefault(call.content, {})[call] = None
            branch.held += 1
        return recorded is not None or not call.is_optional

    def release(self, call: Call) -> None:
        """Stop holding a call."""
        if call in self.held:
            del self.held[call], self._held_by_content[call.content][call]
            call.branch.held -= 1

    def _first(self, content: str, branch: int | None, number: int = 0) -> Called | None:
        calls = self._by_branch.get((content, branch))
        while calls and (calls[0].id not in self.unclaimed or calls[0].number < number):
            calls.popleft()
        return calls[0] if calls else None

    def _claim(self, call: Call, recorded: Called) -> None:
        self.release(call)
        call.take_name(recorded.content, recorded.occurrence)
        del self.unclaimed[call.id]
        self._expected -= not recorded.is_optional
        self.progress += 1
        call.is_replayed, call.was_delivered, call.is_optional = True, call.id in self._ended, recorded.is_optional
        call.is_unordered |= recorded.is_unordered
        if (observed := self._history.observed(recorded)) is not None:
            call.observed = observed
        if recorded.branch is not None:  # If its function has been renamed, the branch has another id.
            self._branches.setdefault(recorded.branch, call.branch)
        self._on_claim(call)

    def may_start(self, call: Call) -> bool:
        """What the handler cancelled must not be done after all."""
        if not self.order:
            return True
        if call.starts_in_turn and not call.is_unordered:
            return False
        return bool(self._history.deliveries[call.id]) or call.id not in self._history.cancelled

    def cancelled(self, call: Call) -> bool:
        """The handler has cancelled a call. Returns whether the tape lacks that."""
        if self.order and self._history.deliveries[call.id]:
            self._tape.turn_strict()  # It won its race before, and has lost it now.
        return call.id not in self._history.cancelled

    # Following the order.

    def interruption(self) -> int | None:
        """Return after how many callbacks the next input is due, if it came while the handler was busy."""
        if self._is_interrupting:
            return 0
        return head.callbacks if self.order and type(head := self.order[0]) is Interrupted else None

    def advance(self, callbacks: int | None = None) -> Inputs | None:
        """Return the next input, if its turn has come. A handler that is still busy has run this many `callbacks`."""
        order = self.order
        while order:
            head, inputs = order[0], None
            if type(head) is Called:
                if head.id in self.unclaimed and not self._pass(head):
                    return None
            elif type(head) is Cancelled:
                if head.id in self._open:
                    return None
            elif type(head) is Interrupted:
                if callbacks is not None and callbacks < head.callbacks:
                    return None
                self._is_interrupting = True
            elif callbacks is not None and not self._is_interrupting:
                return None
            elif isinstance(head, Delivered | Fired):
                inputs = self._take(head)
                if inputs is None and not _is_spent(head):
                    return None
            if not isinstance(head, Delivered | Fired) or _is_spent(head):
                order.popleft()
            self.progress += 1
            if inputs:
                self._is_interrupting = False
                return inputs
        return None

    def _pass(self, recorded: Called, *, is_hopeless: bool = False) -> bool:
        """Say whether a call that has not been claimed need not be waited for, and if so let any branch have it."""
        if recorded.branch is None:
            return is_hopeless
        equal, branch = self._held_by_content.get(recorded.content), self._branches.get(recorded.branch)
        is_elsewhere = bool(equal and branch and branch.is_waiting)
        if not (is_hopeless or is_elsewhere or self._has_moved_on(recorded.branch, recorded.number)):
            return False
        if equal:
            self._claim(next(iter(equal)), recorded)
            return True
        self._by_branch.setdefault((recorded.content, None), deque()).append(recorded)
        if not recorded.is_optional:
            if branch and not self._has_other_data and self._has_flipped(recorded, branch):
                self._tape.turn_strict()
            self._has_other_data = True
        return True

    def _has_moved_on(self, branch_id: int, calls: int) -> bool:
        while (branch := self._branches.get(branch_id)) is None:
            spawned = self._history.spawned.get(branch_id)
            if spawned is None or spawned.first in self._branches:  # It would have been started with that sibling.
                return True
            branch_id, calls = spawned.parent, spawned.calls
        return branch.is_done or branch.calls > calls or branch.held > 0

    @staticmethod
    def _has_flipped(recorded: Called, branch: Branch) -> bool:
        """Tell a race that went the other way from changed data, which may lead to other calls."""
        if branch.is_waiting and not branch.held and branch.calls <= recorded.number:
            return True  # It waits for an outcome that it got only later before.
        before = recorded.subtasks  # The same tasks, which have ended in another way.
        return before is not None and before[0] == branch.spawned and before != branch.subtasks

    def _take(self, entry: Delivered | Fired) -> Inputs | None:
        return self._take_outcomes(entry) if isinstance(entry, Delivered) else self._take_timer(entry)

    def _take_outcomes(self, entry: Delivered) -> list[Call] | None:
        calls = [call for each in entry.ids if (call := self._open.get(each))]
        for call in calls:
            if call.waiter and not call.is_started:
                call.is_started = True
                call.start()
        if any(call.outcome is None or call.waiter is None or call.waiter.done() for call in calls):
            return None
        times = 1 if calls else entry.times
        entry.times -= times
        for each in entry.ids:
            self._history.deliveries[each] -= times
        return calls or None

    def _take_timer(self, entry: Fired) -> Timer | None:
        due = [(timer, ticks) for ticks in entry.timers if (timer := self._next_timer(ticks))]
        if not due:
            return None
        timer, ticks = min(due, key=lambda each: each[0].when())
        if entry.live_tasks is not None and timer.branch.live_tasks > entry.live_tasks:
            if self._delayed is not timer:  # Some had ended before it fired, so their plain I/O gets its time again.
                self._delayed = timer
                self._timers.set(timer, min(timer.fresh_deadline, self._timers.wall() + _LONGEST_DELAY_SECONDS))
            if timer.arrival is None:
                return None
        ticks.first += 1
        return timer

    def _next_timer(self, ticks: Ticks) -> Timer | None:
        while ticks.first <= ticks.last:
            if timer := self._timers.pending.get((ticks.site, ticks.first)):
                return timer
            if self._was_armed(ticks.site, ticks.first):
                if ticks.first < TICKER_FIRINGS:
                    self._tape.turn_strict()  # It won its race before, and has been cancelled now.
                ticks.first += 1
            elif self._has_moved_on(ticks.site[0], ticks.site[1]):
                ticks.first = ticks.last + 1
            else:
                break
        return None

    def _was_armed(self, site: Site, number: int) -> bool:
        return number < self._timers.armed.get(site, 0)

    # When it cannot get further.

    def patience(self) -> float:
        """Return how much longer than usual the next entry may take, as it took long before."""
        return 2 * head.seconds if self.order and type(head := self.order[0]) is Called else 0

    def pass_deadlock(self) -> Inputs | None:
        """No branch can bring about the first entry. Pass entries until one can be given, and return it."""
        while self.order and not self.awaits_outcome:
            self._pass_head()
            if inputs := self.advance():
                return inputs
        return None

    def leave_order(self, *, has_input: bool) -> Inputs | None:
        """Return the first input that can be given, wherever it is on the tape, or else give up the order."""
        self._tape.turn_strict()
        inputs = self._skip_ahead()
        if inputs is None and (self.held or has_input or not all(each.is_started for each in self._open.values())):
            while self.order:
                self._pass_head()
        return inputs

    def _pass_head(self) -> None:
        head = self.order.popleft()
        self.progress += 1
        if type(head) is Called and head.id in self.unclaimed:
            self._pass(head, is_hopeless=True)
        elif type(head) is Cancelled:
            self._history.cancelled.discard(head.id)
            self._tape.turn_strict()

    @property
    def awaits_outcome(self) -> bool:
        """Whether the replay is held up by work that ended before, and not by the handler."""
        if self._delayed and self._delayed.timers and self._delayed.arrival is None:
            return True
        if not self.order:
            ids = self._ended & self._open.keys()
        else:
            ids = set(head.ids) if type(head := self.order[0]) is Delivered else set()
        calls = filter(None, map(self._open.get, ids))
        return any(call.waiter and call.is_started and call.outcome is None for call in calls)

    def _skip_ahead(self) -> Inputs | None:
        for entry in self.order:
            if type(entry) is Called and entry.id in self.unclaimed and self._held_by_content.get(entry.content):
                self._pass(entry, is_hopeless=True)
            elif isinstance(entry, Delivered | Fired) and self._is_within_reach(entry):
                if inputs := self._take(entry):
                    return inputs
                if type(entry) is Delivered:
                    return []  # Its work is under way.
        return None

    def _is_within_reach(self, entry: Delivered | Fired) -> bool:
        if _is_spent(entry):
            return False
        return type(entry) is not Delivered or (
            not any(each in self.unclaimed for each in entry.ids)
            and any((call := self._open.get(each)) and call.waiter for each in entry.ids)
        )

    def divergence(self) -> Diverged:
        expected = [each for each in self.unclaimed.values() if not each.is_optional]
        for new in self.held:
            for recorded in expected:
                if recorded.branch == new.branch.id:
                    return Diverged(recorded, new)
        return Diverged(expected[0], next(iter(self.held), None))

    @property
    def is_unfaithful(self) -> bool:
        """Whether the handler would be wrong to end now."""
        return self._tape.is_strict and self._expected > 0


def _is_spent(entry: Delivered | Fired) -> bool:
    return entry.times <= 0 if isinstance(entry, Delivered) else all(each.first > each.last for each in entry.timers)
