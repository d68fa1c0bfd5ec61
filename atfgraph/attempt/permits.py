"""Share a worker's capacity among its handlers so that waiting parents can never block their own children.

A waiting parent gives its permit back. Past `max_waiting` such parents, it keeps the permit and lends it to deeper
steps only: the number of handlers in memory stays bounded, and the deepest step can always run. A warm step,
which may wait for days, gives its permit back whatever the count. Parking bounds the number of those.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from enum import Enum, auto


class Standing(Enum):
    UNSTARTED = auto()
    ACTIVE = auto()
    RELEASED = auto()
    LENDING = auto()
    RESUMING = auto()
    GONE = auto()


class Holder:
    """A step's place among the permits."""

    is_warm = False

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.standing = Standing.UNSTARTED
        self.loan: _Loan | None = None
        self.gate: asyncio.Future[None] | None = None

    def start(self) -> None:
        """Called when a step that has not begun gets a permit."""


class _Loan:
    """One permit that waiting parents have kept."""

    def __init__(self) -> None:
        self.lenders: set[Holder] = set()
        self.users = 1

    @property
    def floor(self) -> int:
        return max(lender.depth for lender in self.lenders)


class Permits:
    """`changed` is told when the offer may have changed, and `moved` when a holder has given a permit up or got one."""

    def __init__(
        self,
        capacity: int,
        max_waiting: int,
        changed: Callable[[], None] = lambda: None,
        moved: Callable[[Holder], None] = lambda _: None,
    ) -> None:
        self.capacity = capacity
        self.max_waiting = max_waiting
        self.active = 0
        self.released: set[Holder] = set()
        self._free = capacity
        self._idle_loans: set[_Loan] = set()
        self._resuming: deque[Holder] = deque()
        self._unstarted: list[Holder] = []
        self._changed, self._moved = changed, moved

    def offer(self) -> tuple[int, int | None]:
        """Return how many more steps can start now, and the depth that they must be below, if any."""
        room = self.capacity - self.active
        if room <= 0:
            return 0, None
        if self._free > 0 or not self._idle_loans:
            return min(room, max(self._free, 0)), None
        # Any step that fits a loan fits the shallowest, so offering that one alone misses nothing.
        floors = [loan.floor for loan in self._idle_loans]
        return min(room, floors.count(min(floors))), min(floors)

    def admit(self, holder: Holder) -> None:
        """Start a claimed step now or, if a resuming parent got to its permit first, as soon as possible."""
        if self._take(holder):
            holder.start()
        else:
            self._unstarted.append(holder)
            self._unstarted.sort(key=lambda each: -each.depth)

    def suspend(self, holder: Holder) -> None:
        """The holder has begun to wait or, while it waits, `is_warm` has changed."""
        standing = holder.standing
        if standing is Standing.RESUMING:
            self._resuming.remove(holder)
            _open(holder)
        elif standing is Standing.ACTIVE:
            if not holder.is_warm and len(self.released) >= self.max_waiting:
                holder.loan = holder.loan or _Loan()
                holder.loan.lenders.add(holder)
                holder.standing = Standing.LENDING
            self._give(holder)
        elif standing is Standing.LENDING and holder.is_warm:
            self._stop_lending(holder)
            holder.standing = Standing.RELEASED
        if holder.standing in (Standing.ACTIVE, Standing.RESUMING, Standing.RELEASED):
            holder.standing = Standing.RELEASED
            self.released.discard(holder) if holder.is_warm else self.released.add(holder)
            self._moved(holder)
        self._serve()

    def resume(self, holder: Holder, *, at_once: bool = False) -> asyncio.Future[None] | None:
        """Return what to await if the holder must wait for a permit. `at_once` goes over the capacity instead."""
        if holder.standing is Standing.LENDING:
            # At once, even while the loan is out: the borrower may be waiting for something that only this step does.
            assert holder.loan is not None
            holder.loan.lenders.remove(holder)
            self._use(holder, holder.loan)
        elif holder.standing is Standing.RELEASED and not self._take(holder):
            if at_once:
                self._free -= 1
                self._use(holder, None)
            else:
                holder.standing = Standing.RESUMING
                holder.gate = asyncio.get_running_loop().create_future()
                self._resuming.append(holder)
                self._moved(holder)
                return holder.gate
        self._changed()
        return None

    def leave(self, holder: Holder) -> None:
        standing, holder.standing = holder.standing, Standing.GONE
        if standing is Standing.ACTIVE:
            self._give(holder)
        elif standing is Standing.LENDING:
            self._stop_lending(holder)
        elif standing is Standing.UNSTARTED:
            self._unstarted.remove(holder)
        else:
            self.released.discard(holder)
            if standing is Standing.RESUMING:
                self._resuming.remove(holder)
                _open(holder)
        self._serve()

    def _stop_lending(self, holder: Holder) -> None:
        assert holder.loan is not None
        holder.loan.lenders.remove(holder)
        self._settle(holder.loan)

    def _take(self, holder: Holder) -> bool:
        if self.active >= self.capacity:
            return False
        loan = None
        if self._free > 0:
            self._free -= 1
        else:
            # A step that has begun adds nothing to memory, so it may borrow at any depth. It has to: a lender may be
            # waiting for a value that a step of its own depth is computing for a cache.
            begun = holder.standing is not Standing.UNSTARTED
            fitting = [loan for loan in self._idle_loans if begun or loan.floor < holder.depth]
            if not fitting:
                return False
            loan = max(fitting, key=lambda each: each.floor)
        self._use(holder, loan)
        return True

    def _use(self, holder: Holder, loan: _Loan | None) -> None:
        if holder.standing is not Standing.UNSTARTED:
            self.released.discard(holder)
            self._moved(holder)
        holder.standing, holder.loan = Standing.ACTIVE, loan
        self.active += 1
        if loan:
            loan.users += 1
            self._idle_loans.discard(loan)

    def _give(self, holder: Holder) -> None:
        self.active -= 1
        if holder.loan is None:
            self._free += 1
        else:
            holder.loan.users -= 1
            self._settle(holder.loan)

    def _settle(self, loan: _Loan) -> None:
        if loan.users:
            return
        if loan.lenders:
            self._idle_loans.add(loan)
        else:
            self._idle_loans.discard(loan)
            self._free += 1

    def _serve(self) -> None:
        while self._resuming and self._take(self._resuming[0]):
            _open(self._resuming.popleft())
        while self._unstarted and self._take(self._unstarted[0]):
            self._unstarted.pop(0).start()
        self._changed()


def _open(holder: Holder) -> None:
    if holder.gate and not holder.gate.done():
        holder.gate.set_result(None)
