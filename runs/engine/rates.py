"""Spend the allowances of rate policies: at once for a root, and by turns for the children that wait."""

import asyncio
import contextlib
import math
from typing import TYPE_CHECKING, Any

from atfgraph.errors import APIError
from policies.rulebook import Allowance
from runs.engine.hints import News

if TYPE_CHECKING:
    from runs.engine.service import Service

Line = tuple[str, str, str]  # The caller, target and owner that its children have in common.

_TURN_SECONDS = 0.05  # One turn takes up to this much of an allowance, and at least one call.
_MOST_A_TURN = 256
_LINES_A_COMMIT = 32
_SHORTEST_PAUSE = 0.01


class Rates:
    """A waiting child has no time booked. So a backlog delays no other line, and follows any change of policy."""

    def __init__(self, service: "Service") -> None:
        self._service = service
        self._lines: dict[Line, None] = {}  # The one that has gone longest without a turn comes first.
        self._wanted = asyncio.Event()

    async def admit_root(self, caller: str, target: str, allowances: list[Allowance]) -> None:
        row = await self._take(allowances, caller, target, None, 1)
        if not row.calls:
            delay = max(row.room_in)
            raise APIError(
                f'{caller} is over the rate policy "{allowances[row.room_in.index(delay)].name}" on {target}.',
                code="rate_limited",
                status=429,
                retry_after=delay,
            )

    def wake(self) -> None:
        """Children may be waiting."""
        self._wanted.set()

    async def keep_releasing(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            with contextlib.suppress(APIError):  # The next pulse wakes it again.
                if (pause := await self._give_turns()) < math.inf:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._wanted.wait(), pause)
                    self.wake()

    async def _give_turns(self) -> float:
        """Give each line one turn. Return the seconds until one can have another."""
        present = dict.fromkeys(map(tuple, await self._service.reader.run("read_rate_lines")))
        self._lines = {line: None for line in self._lines if line in present} | present
        full: set[str] = set()
        lines, pause = list(self._lines), math.inf
        for start in range(0, len(lines), _LINES_A_COMMIT):
            pauses = await asyncio.gather(*(self._turn(line, full) for line in lines[start : start + _LINES_A_COMMIT]))
            pause = min(pause, *pauses)
        return pause

    async def _turn(self, line: Line, full: set[str]) -> float:
        if not self._service.rules.standing(*line[:2]).allowances:
            await self._service.pulse.beat()  # The policy may be new, not gone.
        allowances = self._service.rules.standing(*line[:2]).allowances
        if any(each.bucket in full for each in allowances):
            return math.inf
        most = min([_MOST_A_TURN, *(math.ceil(_TURN_SECONDS / each.interval_seconds) for each in allowances)])
        row = await self._take(allowances, *line, most)
        if row.calls:
            self._lines[line] = self._lines.pop(line)
            self._service.spread(News.of_ready(row.ready))
        full.update(each.bucket for each, seconds in zip(allowances, row.room_in, strict=True) if seconds > 0)
        delay: float = max(row.room_in, default=0)
        return max(delay, _SHORTEST_PAUSE) if delay > 0 else 0

    async def _take(self, allowances: list[Allowance], caller: str, target: str, owner: str | None, most: int) -> Any:
        (row,) = await self._service.engine.run(
            "take_rate",
            buckets=[each.bucket for each in allowances],
            intervals=[each.interval_seconds for each in allowances],
            bursts=[each.burst_seconds for each in allowances],
            caller=caller,
            target=target,
            owner=owner,
            most=most,
            late_seconds=_TURN_SECONDS,
        )
        return row
