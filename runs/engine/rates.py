"""Spend the allowances of rate policies: at once for a root, and by turns for the children that wait."""

import asyncio
import contextlib
import math
from typing import TYPE_CHECKING, Any

from atfgraph.errors import APIError
from policies.rulebook import Allowance
from runs.engine.batcher import logger
from runs.engine.hints import News

if TYPE_CHECKING:
    from runs.engine.service import Service

Line = tuple[str, str, str]  # The caller, target and owner that its children have in common.

_TURN_SECONDS = 0.05  # One turn takes up to this much of an allowance, and at least one call.
_MOST_A_TURN = 256
_LINES_A_COMMIT = 32
_SHORTEST_PAUSE = 0.01
_TIMER_SLACK = 0.002  # Were it to wake just early, the room would come between two lines, and go to the later.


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
            try:
                pause = await self._give_turns()
            except Exception as error:  # The next pulse wakes it again.
                if not isinstance(error, APIError):
                    logger.exception("Children under a rate could not be let go.")
                continue
            if pause < math.inf:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wanted.wait(), pause)
                self.wake()

    async def _give_turns(self) -> float:
        """Give each line one turn. Return the seconds until one can have another."""
        present = dict.fromkeys(map(tuple, await self._service.reader.run("read_rate_lines")))
        self._lines = {line: None for line in self._lines if line in present} | present
        full: dict[str, float] = {}  # Allowances, with the seconds until they are worth another try.
        pauses = [math.inf]
        for lines in self._side_by_side():
            pauses += await asyncio.gather(*(self._turn(line, full) for line in lines))
        pause = min(pauses)
        return max(pause + _TIMER_SLACK, _SHORTEST_PAUSE) if pause > 0 else 0

    def _side_by_side(self) -> list[list[Line]]:
        """A line under several policies may keep a call from the lines after it, so those wait for its outcome."""
        groups: list[list[Line]] = [[]]
        for line in self._lines:
            groups[-1].append(line)
            if len(groups[-1]) == _LINES_A_COMMIT or len(self._allowances(line)) > 1:
                groups.append([])
        return groups

    def _allowances(self, line: Line) -> list[Allowance]:
        return self._service.rules.standing(*line[:2]).allowances

    async def _turn(self, line: Line, full: dict[str, float]) -> float:
        if not self._allowances(line):
            await self._service.pulse.beat()  # The policy may be new, not gone.
        allowances = self._allowances(line)
        if known := [full[each.bucket] for each in allowances if each.bucket in full]:
            return max(known)
        most = min([_MOST_A_TURN, *(math.ceil(_TURN_SECONDS / each.interval_seconds) for each in allowances)])
        row = await self._take(allowances, *line, most)
        if row.calls:
            self._lines[line] = self._lines.pop(line)
            self._service.spread(News.of_ready(row.ready))
        full |= {each.bucket: seconds for each, seconds in zip(allowances, row.room_in, strict=True) if seconds > 0}
        delay: float = max(row.room_in, default=0)
        if not row.calls:  # Or backlogs that each need one of its allowances would never leave it room in all at once.
            full |= {each.bucket: delay for each in allowances if 0 < delay <= each.interval_seconds}
        return delay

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
