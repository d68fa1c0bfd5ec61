"""Remember results for a while within one event loop."""

import asyncio
import inspect
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Generator, Hashable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from atfgraph.attempt.effect import perform
from atfgraph.controls.arguments import require_amount, require_count, require_function
from atfgraph.controls.calculation import Calculation
from atfgraph.controls.lookup import MISSING, Lookup, peeked, recording_attempt
from atfgraph.controls.snapshot import snapshot
from atfgraph.controls.ticker import Ticker

T = TypeVar("T")


@dataclass(slots=True)
class CacheStats:
    """What a cache has done since it was made."""

    hits: int = 0
    misses: int = 0  # Calculations started, and get() calls that found nothing.
    shared: int = 0  # Values received from another caller's calculation.
    evictions: int = 0
    expirations: int = 0


class ResultCache:
    """Holds deep copies of the `max_size` most recently used values, each for `ttl` seconds (None: until evicted)."""

    def __init__(self, ttl: float | None = 300.0, max_size: int = 1024, *, sweep_seconds: float | None = None) -> None:
        require_count("max_size", max_size)
        self._ttl = _lifetime(ttl, math.inf)
        self._max_size = max_size
        if sweep_seconds is not None:
            require_amount("sweep_seconds", sweep_seconds)
        self._sweeper = Ticker(self._sweep, sweep_seconds or min(self._ttl, 60.0))
        self._entries: OrderedDict[Hashable, tuple[float, Callable[[], Any]]] = OrderedDict()
        self._calculations: dict[Hashable, Calculation] = {}
        self.stats = CacheStats()

    async def get_or_compute(
        self, key: Hashable, factory: Callable[[], Awaitable[T] | T], *, ttl: float | None = None
    ) -> T:
        """Return the key's value, from `factory()` unless it is cached or another caller is calculating it.

        The factory runs as part of its caller's step. Its errors reach every waiter and are not cached, but if that
        caller's step ends first, a waiter runs its own factory instead.
        """
        require_function("factory", factory)
        lifetime = _lifetime(ttl, self._ttl)
        if (attempt := recording_attempt()) is None:
            return await self._get_or_compute(key, factory, lifetime)
        lookup = Lookup(attempt, key, lambda: self._copy(key), lambda: self._get_or_compute(key, factory, lifetime))
        value: T = await perform(lookup)
        return value

    async def _get_or_compute(self, key: Hashable, factory: Callable[[], Awaitable[T] | T], lifetime: float) -> T:
        copy_value: Callable[[], T] | None
        while (copy_value := self._use(key)) is None:
            calculation = self._calculations.get(key)
            # A calculation left behind by an earlier loop will never end.
            if calculation is None or calculation.loop is not asyncio.get_running_loop():
                return await self._calculate(key, factory, lifetime)
            if (copy_value := await calculation.outcome()) is not None:
                self.stats.shared += 1
                break
        return copy_value()

    def get(self, key: Hashable, default: Any = None) -> Any:
        value = peeked("get", key, lambda: self._copy(key))
        self.stats.misses += value is MISSING
        return default if value is MISSING else value

    def _copy(self, key: Hashable) -> Any:
        copy_value = self._use(key)
        return MISSING if copy_value is None else copy_value()

    def set(self, key: Hashable, value: object, *, ttl: float | None = None) -> None:
        self._store(key, snapshot(value), _lifetime(ttl, self._ttl))

    def delete(self, key: Hashable) -> None:
        """Forget the key. A calculation under way still answers its waiters, but is not stored."""
        self._entries.pop(key, None)
        self._calculations.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()
        self._calculations.clear()

    def keys(self) -> list[Hashable]:
        """Return the keys that have not expired, least recently used first."""
        self._sweep()
        return list(self._entries)

    def __len__(self) -> int:
        self._sweep()
        return len(self._entries)

    def __contains__(self, key: Hashable) -> bool:
        return bool(peeked("in", key, lambda: self._entries.get(key, (-math.inf,))[0] > time.monotonic()))

    def start(self) -> Awaitable[None]:
        """Drop expired values in the background on the running loop. It takes effect at once, awaited or not."""
        self._sweeper.start()
        return _Done()

    def stop(self) -> Awaitable[None]:
        """End background expiry. It takes effect at once, awaited or not."""
        self._sweeper.stop()
        return _Done()

    async def __aenter__(self) -> Self:
        self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.stop()

    async def _calculate(self, key: Hashable, factory: Callable[[], Awaitable[T] | T], lifetime: float) -> T:
        self.stats.misses += 1
        calculation = self._calculations[key] = Calculation()
        try:
            result = factory()
            copy_value: Callable[[], T] = snapshot(await result if inspect.isawaitable(result) else result)
        except BaseException as error:
            if self._calculations.get(key) is calculation:
                del self._calculations[key]
            calculation.fail(error)
            raise
        # If the key was set or deleted meanwhile, this value is already out of date.
        if self._calculations.get(key) is calculation:
            self._store(key, copy_value, lifetime)
        calculation.succeed(copy_value)
        return copy_value()

    def _use(self, key: Hashable) -> Callable[[], Any] | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        expires_at, copy_value = entry
        if expires_at <= time.monotonic():
            self._expire(key)
            return None
        self._entries.move_to_end(key)
        self.stats.hits += 1
        return copy_value

    def _store(self, key: Hashable, copy_value: Callable[[], Any], lifetime: float) -> None:
        self.delete(key)
        self._entries[key] = time.monotonic() + lifetime, copy_value
        if len(self._entries) > self._max_size:
            self._entries.popitem(last=False)
            self.stats.evictions += 1

    def _sweep(self) -> None:
        now = time.monotonic()
        for key in [key for key, (expires_at, _) in self._entries.items() if expires_at <= now]:
            self._expire(key)

    def _expire(self, key: Hashable) -> None:
        del self._entries[key]
        self.stats.expirations += 1


def _lifetime(ttl: float | None, default: float) -> float:
    if ttl is None:
        return default
    if ttl != math.inf:
        require_amount("ttl", ttl)
    return ttl


class _Done:
    """Unlike a coroutine, this does not warn when nobody awaits it."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()
