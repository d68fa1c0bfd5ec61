"""List the events below a followed step, so that a page costs what is on it and not a look at every step.

An index of events by run would do the same, but every run would pay to write it.
"""

import asyncio
import bisect
import math
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from atfgraph.wire.payload import FRAME_BYTES
from atfgraph.wire.steps import Step

if TYPE_CHECKING:
    from runs.engine.service import Service

_ENTRY = struct.Struct("!q16si")  # An event's position, step and sequence, as `read_trail.sql` packs them.
_MOST_ENTRIES = 250_000
_KEPT_SECONDS = 10
_PAUSE_SECONDS_A_STEP = 20e-6  # About ten times what a look at an unfinished step takes.


class _Trail:
    """The events after the position `start`, shared by all who follow the step from there or later."""

    def __init__(self, service: "Service", step: Step, start: int) -> None:
        self.used_at = service.loop.time()
        self._service, self._step = service, step
        self._start = self._end = start
        self._entries = bytearray()
        self._is_full = False  # The last look found more than it could list, so a new trail must go on from its end.
        self._unfinished: dict[str, int] = {}
        self._newest: int | None = None
        self._looking = asyncio.Lock()
        self._looks_begun = self._last_look = 0
        self._rested_at = -math.inf

    @property
    def kept_until(self) -> float:
        return max(self.used_at, self._rested_at) + _KEPT_SECONDS

    def covers(self, after: int) -> bool:
        return self._start <= after and not (self._is_full and after >= self._end)

    def listed(self, after: int, limit: int) -> list[tuple[int, bytes, int]]:
        size = _ENTRY.size
        offsets = range(0, len(self._entries), size)
        first = bisect.bisect_right(offsets, after, key=lambda offset: _ENTRY.unpack_from(self._entries, offset)[0])
        return list(_ENTRY.iter_unpack(self._entries[first * size : (first + limit) * size]))

    async def catch_up(self, patience: float) -> None:
        """List all that was committed before this call. One look serves everyone who asked before it began."""
        begun, loop = self._looks_begun, self._service.loop
        if (pause := min(self._rested_at - loop.time(), patience)) > 0.001:
            await asyncio.sleep(pause)
        async with self._looking:
            if self._last_look <= begun and not self._is_full:
                self._looks_begun += 1
                await self._look()
                self._last_look = self._looks_begun
                self._rested_at = loop.time() + len(self._unfinished) * _PAUSE_SECONDS_A_STEP

    async def _look(self) -> None:
        (row,) = await self._service.bulk.run(
            "read_trail",
            step_id=self._step.id,
            root_id=self._step.root_id,
            step_ids=list(self._unfinished),
            sequences=list(self._unfinished.values()),
            newest=self._newest,
            after=self._end,
            limit=_MOST_ENTRIES,
        )
        self._newest, self._is_full = row.newest, len(row.entries) == _MOST_ENTRIES * _ENTRY.size
        for step_id, count in msgspec.json.decode(row.moved).items():
            if count is None:
                del self._unfinished[step_id]
            else:
                self._unfinished[step_id] = count
        if row.entries:
            self._entries += row.entries
            self._end = _ENTRY.unpack_from(row.entries, -_ENTRY.size)[0]
        if (excess := len(self._entries) - 2 * _MOST_ENTRIES * _ENTRY.size) > 0:
            self._start = _ENTRY.unpack_from(self._entries, excess - _ENTRY.size)[0]
            del self._entries[:excess]


class Trails:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._trails: dict[tuple[str, object], list[_Trail]] = {}

    async def read(self, step: Step, after: int, limit: int, patience: float) -> tuple[list[Any], bool]:
        """Return a page of the events of `step` and all below it, and whether more are known to follow.

        Looks at a subtree with many unfinished steps are spaced out, for those who have the `patience` in seconds.
        """
        while True:
            trail = next(self._covering(step, after), None) or self._start(step, after)
            trail.used_at = self._service.loop.time()
            if len(entries := trail.listed(after, limit + 1)) <= limit:
                await trail.catch_up(patience)
                entries = trail.listed(after, limit + 1)
            if trail.covers(after):
                break
        if not entries:
            return [], False
        rows = await self._service.bulk.run(
            "read_listed_events",
            step_ids=[step_id.hex() for _, step_id, _ in entries[:limit]],
            sequences=[sequence for _, _, sequence in entries[:limit]],
            most_bytes=FRAME_BYTES,
        )
        return rows, len(rows) < len(entries) or not trail.covers(entries[-1][0])

    def _covering(self, step: Step, after: int) -> Iterator[_Trail]:
        return (each for each in self._trails.get(_key(step), ()) if each.covers(after))

    def _start(self, step: Step, after: int) -> _Trail:
        self._trails.setdefault(_key(step), []).append(trail := _Trail(self._service, step, after))
        self._keep_while_used(_key(step), trail)
        return trail

    def _keep_while_used(self, key: tuple[str, object], trail: _Trail) -> None:
        loop = self._service.loop
        if (left := trail.kept_until - loop.time()) > 0:
            loop.call_later(left, self._keep_while_used, key, trail)
            return
        self._trails[key].remove(trail)
        if not self._trails[key]:
            del self._trails[key]


def _key(step: Step) -> tuple[str, object]:
    """An idempotency key gives the same id to a new run once the old one has been erased."""
    return step.id, step.created_at
