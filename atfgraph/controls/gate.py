"""Admit the callers of one key in the order they came."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, replace

from atfgraph.attempt.context import waiting
from atfgraph.controls.bucket import TokenBucket
from atfgraph.controls.policy import RateLimitPolicy
from atfgraph.errors import RateLimitExceeded

# uvloop rounds timers to the millisecond, so a shorter one would spin until the token is due.
_SHORTEST_TIMER_SECONDS = 0.001
_EXCEED_SECONDS = 0.1


@dataclass(slots=True)
class RateLimitStats:
    """What became of a key's calls. Each call ends in exactly one of the first four counts."""

    admitted: int = 0
    refused: int = 0  # The queue was full.
    timed_out: int = 0
    cancelled: int = 0
    active: int = 0
    pending: int = 0
    peak_concurrency: int = 0
    peak_pending: int = 0


class Gate:
    """A permit is handed straight to the first waiter, so a newcomer cannot slip in before that waiter wakes."""

    __slots__ = ("_bucket", "_concurrency", "_key", "_max_pending", "_queue", "_stats", "_timer")

    def __init__(self, key: str, policy: RateLimitPolicy | None) -> None:
        self._key = key
        self._bucket: TokenBucket | None = None
        self._concurrency = self._max_pending = math.inf
        if policy is not None:
            if policy.rate is not None:
                self._bucket = TokenBucket(policy.rate / policy.per, policy.burst or max(1.0, policy.rate))
            if policy.concurrency is not None:
                self._concurrency = policy.concurrency
            if policy.max_pending is not None:
                self._max_pending = policy.max_pending
        # Each turn resolves to whether it got a permit. Unlike a deque, this lets one leave from the middle at once.
        self._queue: OrderedDict[asyncio.Future[bool], None] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None
        self._stats = RateLimitStats()

    @property
    def is_held(self) -> bool:
        return self._stats.active > 0

    @property
    def is_idle(self) -> bool:
        return not (self._stats.active or self._queue)

    def stats(self) -> RateLimitStats:
        return replace(self._stats, pending=len(self._queue))

    def try_enter(self) -> bool:
        if self._queue:
            self._advance()
        if self._queue or not self._take_permit():
            return False
        self._stats.admitted += 1
        return True

    async def wait_to_enter(self, timeout: float | None, may_exceed: Callable[[], bool] | None = None) -> None:
        """With `may_exceed`, the caller is never refused, and is let in past the concurrency limit if that says so."""
        stats = self._stats
        if may_exceed is None and len(self._queue) >= self._max_pending:
            stats.refused += 1
            raise self._exceeded(f"its queue is full (max_pending={self._max_pending})", "max_pending")
        if timeout == 0 or not await self._wait_for_turn(timeout, may_exceed):
            stats.timed_out += 1
            raise self._exceeded(f"the wait for a permit timed out after {timeout:g} s", "the timeout")
        stats.admitted += 1

    def leave(self) -> None:
        self._stats.active -= 1
        if self._queue:
            self._advance()

    async def _wait_for_turn(self, timeout: float | None, may_exceed: Callable[[], bool] | None) -> bool:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        self._queue[turn] = None
        self._stats.peak_pending = max(self._stats.peak_pending, len(self._queue))
        # The timeout ends only the turn: the wait to get the worker's permit back is not the limiter's to cut short.
        expiry = None if timeout is None else loop.call_later(timeout, self._withdraw, turn)
        self._advance()
        if may_exceed:
            loop.call_later(_EXCEED_SECONDS, self._exceed, turn, may_exceed)
        try:
            async with waiting():
                return await turn
        except BaseException:
            self._stats.cancelled += 1
            if turn.done() and not turn.cancelled() and turn.result():
                self.leave()  # The permit had been handed over, and nobody else will release it.
            else:
                self._withdraw(turn)
            raise
        finally:
            if expiry is not None:
                expiry.cancel()

    def _exceed(self, turn: asyncio.Future[bool], may_exceed: Callable[[], bool]) -> None:
        if turn.done():
            return
        if self._stats.active >= self._concurrency and may_exceed() and self._take_permit(most=math.inf):
            turn.set_result(True)
            self._withdraw(turn)
        else:
            turn.get_loop().call_later(_EXCEED_SECONDS, self._exceed, turn, may_exceed)

    def _withdraw(self, turn: asyncio.Future[bool]) -> None:
        if _is_awaited(turn):
            turn.set_result(False)
        if turn in self._queue:
            del self._queue[turn]
            self._advance()

    def _advance(self) -> None:
        """Admit from the front of the queue, then set a timer if a token is all that the next in line lacks."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        while self._queue:
            turn = next(iter(self._queue))
            if _is_awaited(turn):
                if not self._take_permit():
                    self._wake_for_next_token(turn.get_loop())
                    return
                turn.set_result(True)
            del self._queue[turn]

    def _wake_for_next_token(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._bucket is not None and self._stats.active < self._concurrency:
            delay = max(self._bucket.seconds_until(1), _SHORTEST_TIMER_SECONDS)
            # An empty context, or the timer would keep alive the step that happened to set it.
            self._timer = loop.call_later(delay, self._advance, context=Context())

    def _take_permit(self, most: float = 0) -> bool:
        stats = self._stats
        if stats.active >= (most or self._concurrency) or (self._bucket is not None and not self._bucket.take()):
            return False
        stats.active += 1
        if stats.active > stats.peak_concurrency:
            stats.peak_concurrency = stats.active
        return True

    def _exceeded(self, cause: str, setting: str) -> RateLimitExceeded:
        # Nobody can say when a running call will end, so only a shortage of tokens gives an estimate.
        seconds = self._bucket.seconds_until(len(self._queue) + 1) if self._bucket else None
        return RateLimitExceeded(
            f'The rate limit on "{self._key}" refused a call: {cause}. Try again later, or raise {setting}.',
            key=self._key,
            retry_after=seconds or None,
        )


def _is_awaited(turn: asyncio.Future[bool]) -> bool:
    # A loop that was closed without cancelling its tasks leaves turns that nobody will take.
    return not (turn.done() or turn.get_loop().is_closed())
