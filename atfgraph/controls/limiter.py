"""Limit calls by key within one event loop."""

import asyncio
import functools
import inspect
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from atfgraph.attempt.attempt import running
from atfgraph.attempt.context import handlers_loop
from atfgraph.attempt.effect import perform
from atfgraph.controls.admission import Admission, count_permit
from atfgraph.controls.arguments import require_amount, require_count
from atfgraph.controls.gate import Gate, RateLimitStats
from atfgraph.controls.policy import RateLimitPolicy
from atfgraph.replay.hooks import is_scheduled

T = TypeVar("T")


class RateLimiter:
    """Gives each key a limit of its own, from the policy that names it, its longest prefix ending in ":", or `default`.

    A key with none of these is unlimited. Each policy remembers its `max_idle_keys` most recently used idle keys; an
    older one starts afresh, with a full bucket and empty statistics.
    """

    def __init__(
        self,
        default: RateLimitPolicy | None = None,
        policies: Mapping[str, RateLimitPolicy] | None = None,
        *,
        max_idle_keys: int = 10_000,
    ) -> None:
        if not isinstance(default, RateLimitPolicy | None):
            raise TypeError(f"default must be a RateLimitPolicy, not {default!r}. Give policies by key as policies=.")
        require_count("max_idle_keys", max_idle_keys)
        self._default = _KeyGroup(default)
        self._groups: dict[str, _KeyGroup] = {}
        for key, policy in (policies or {}).items():
            if not isinstance(key, str) or not isinstance(policy, RateLimitPolicy):
                raise TypeError(f"policies must map each string key to a RateLimitPolicy, not {key!r} to {policy!r}.")
            self._groups[key] = _KeyGroup(policy)
        self._max_idle_keys = max_idle_keys
        self._keys: dict[str, tuple[Gate, _KeyGroup]] = {}

    def limit(self, key: str, timeout: float | None = None) -> AbstractAsyncContextManager[None]:
        """Hold a permit for the length of an `async with` block."""
        return _Permit(self, key, timeout)

    async def run(
        self,
        key: str,
        func: Callable[..., Awaitable[T] | T],
        /,
        *args: Any,
        timeout: float | None = None,
        **kwargs: Any,
    ) -> T:
        """Call `func(*args, **kwargs)` under a permit. `timeout` limits the wait for the permit, not the call."""
        async with self.limit(key, timeout):
            result = func(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

    async def acquire(self, key: str, timeout: float | None = None) -> None:
        """Take a permit, which the caller must `release`.

        Raises `RateLimitExceeded` if the key's queue is full, or if `timeout` seconds pass first.
        """
        if loop := handlers_loop():
            return await self._acquire_on(loop, key, timeout)
        if timeout == math.inf:
            timeout = None
        elif timeout is not None:
            require_amount("timeout", timeout, allow_zero=True)
        if is_scheduled() and (attempt := running.get()):
            enter, leave = functools.partial(self._enter, key), functools.partial(self._leave, key)
            await perform(Admission(attempt, key, timeout, self._try_to_enter, enter, leave))
            count_permit(attempt, key, 1)
        elif not self._try_to_enter(key):
            await self._enter(key, timeout, None)
        return None

    def _try_to_enter(self, key: str) -> bool:
        gate, group = self._keys.get(key) or self._add_key(key)
        group.idle.pop(key, None)
        return gate.try_enter()

    async def _enter(self, key: str, timeout: float | None, may_exceed: Callable[[], bool] | None) -> None:
        try:
            if not self._try_to_enter(key):
                await self._keys[key][0].wait_to_enter(timeout, may_exceed)
        except BaseException:
            self._retire_if_idle(key)
            raise

    async def _acquire_on(self, loop: asyncio.AbstractEventLoop, key: str, timeout: float | None) -> None:
        """Only `loop` can tell whether a wait that this thread has cancelled had its permit by then."""
        acquiring: list[asyncio.Task[None]] = []

        async def acquired() -> None:
            await acquiring[0]

        def abandon() -> None:
            if not (acquiring[0].cancel() or acquiring[0].cancelled() or acquiring[0].exception()):
                self.release(key)

        loop.call_soon_threadsafe(lambda: acquiring.append(loop.create_task(self.acquire(key, timeout))))
        try:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(acquired(), loop))
        except asyncio.CancelledError:
            loop.call_soon_threadsafe(abandon)
            raise

    def release(self, key: str) -> None:
        """Give back a permit that `acquire` took."""
        if loop := handlers_loop():
            loop.call_soon_threadsafe(self.release, key)
            return
        self._leave(key)
        if is_scheduled() and (attempt := running.get()):
            count_permit(attempt, key, -1)

    def _leave(self, key: str) -> None:
        known = self._keys.get(key)
        if known is None or not known[0].is_held:
            raise RuntimeError(f'No permit is held for "{key}". Call release() once for each acquire() that returned.')
        known[0].leave()
        self._retire_if_idle(key)

    def stats(self, key: str) -> RateLimitStats:
        """Return the key's counts as they are now."""
        known = self._keys.get(key)
        return RateLimitStats() if known is None else known[0].stats()

    def _add_key(self, key: str) -> tuple[Gate, "_KeyGroup"]:
        if not isinstance(key, str):
            raise TypeError(f'A rate limiter\'s key must be a string such as "node:fares", not {type(key).__name__}.')
        prefix = key
        while prefix and prefix not in self._groups:
            prefix = prefix[: prefix.rfind(":", 0, -1) + 1]
        group = self._groups[prefix] if prefix else self._default
        known = self._keys[key] = Gate(key, group.policy), group
        return known

    def _retire_if_idle(self, key: str) -> None:
        # A waiter hears of its timeout some time after it left the queue, and by then its key may be forgotten.
        known = self._keys.get(key)
        if known is not None and known[0].is_idle:
            idle = known[1].idle
            idle[key] = None
            if len(idle) > self._max_idle_keys:
                del self._keys[idle.popitem(last=False)[0]]


class _KeyGroup:
    """The keys under one policy. They are forgotten apart, so a flood of one kind cannot refill another's buckets."""

    __slots__ = ("idle", "policy")

    def __init__(self, policy: RateLimitPolicy | None) -> None:
        self.policy = policy
        self.idle: OrderedDict[str, None] = OrderedDict()


class _Permit:
    """Written out because `asynccontextmanager` would cost as much again as the admission itself."""

    __slots__ = ("_key", "_limiter", "_timeout")

    def __init__(self, limiter: RateLimiter, key: str, timeout: float | None) -> None:
        self._limiter = limiter
        self._key = key
        self._timeout = timeout

    async def __aenter__(self) -> None:
        await self._limiter.acquire(self._key, self._timeout)

    async def __aexit__(self, *exc_info: object) -> None:
        self._limiter.release(self._key)
