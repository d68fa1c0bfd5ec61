"""Keep waiting handlers in memory for a while, and have them parked when that is over or there are too many."""

import asyncio
import time
from collections import OrderedDict
from contextvars import Context
from typing import Protocol

WARM_SECONDS = 60.0
MOST_WARM = 5000  # In units of one handler with a small input, which takes about 25 kB.
_SLOT_SECONDS = 1.0
_AGAIN_SECONDS = 0.02


class Parkable(Protocol):
    @property
    def stirred_at(self) -> float: ...

    @property
    def weight(self) -> int: ...

    @property
    def holds_shared_slot(self) -> bool: ...

    def park(self, *, even_if_busy: bool) -> object:
        """Returns something true if parking has begun."""


class WarmHandlers:
    """Only a handler that is idle is parked for its age. To make room any may be, which is like a crash for it."""

    def __init__(self, seconds: float = WARM_SECONDS, most: int = MOST_WARM) -> None:
        self.seconds, self.most = seconds, most
        self.parks_busy = False  # For their age too.
        self._handlers: OrderedDict[Parkable, tuple[int, asyncio.TimerHandle]] = OrderedDict()
        self._weight = 0
        self._evicting: asyncio.TimerHandle | None = None

    def add(self, handler: Parkable) -> None:
        if handler in self._handlers:
            self._handlers.move_to_end(handler)
            return
        self._handlers[handler] = (weight := handler.weight), self._age(handler, self._seconds_for(handler))
        self._weight += weight
        if self._weight > self.most and self._evicting is None:
            self._evicting = Context().run(asyncio.get_running_loop().call_later, 0.001, self._evict)

    def discard(self, handler: Parkable) -> None:
        if found := self._handlers.pop(handler, None):
            self._weight -= found[0]
            found[1].cancel()

    def _seconds_for(self, handler: Parkable) -> float:
        """Others are waiting for a slot under a concurrency limit, and only parking gives it up."""
        return min(self.seconds, _SLOT_SECONDS) if handler.holds_shared_slot else self.seconds

    def _age(self, handler: Parkable, seconds: float) -> asyncio.TimerHandle:
        return Context().run(asyncio.get_running_loop().call_later, seconds, self._aged, handler)

    def _aged(self, handler: Parkable) -> None:
        seconds = self._seconds_for(handler)
        left = handler.stirred_at + seconds - time.monotonic()
        if left < 0.002 and handler.park(even_if_busy=self.parks_busy):
            self.discard(handler)
        else:
            again = left if left >= 0.002 else max(seconds, _AGAIN_SECONDS)
            self._handlers[handler] = self._handlers[handler][0], self._age(handler, again)

    def _evict(self) -> None:
        self._evicting = None
        for _ in range(len(self._handlers)):
            if self._weight <= self.most:
                return
            oldest = next(iter(self._handlers))
            self.discard(oldest) if oldest.park(even_if_busy=True) else self._handlers.move_to_end(oldest)
        if self._weight > self.most:  # The rest are in the middle of something.
            self._evicting = asyncio.get_running_loop().call_later(10 * _AGAIN_SECONDS, self._evict)
