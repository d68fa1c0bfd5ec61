"""Cancel a session's unfinished turns."""

import asyncio
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from atfgraph.wire.steps import StepError
from runs.engine.closing import cancel_in_batches

if TYPE_CHECKING:
    from runs.engine.service import Service


@dataclass
class _Line:
    latest: tuple[str | None, str]
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    cleared: set[str] = field(default_factory=set)  # Turns that are known to have none left ahead of them.


class Turns:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._lines: weakref.WeakValueDictionary[str, _Line] = weakref.WeakValueDictionary()

    async def cancel(self, session: str, before: str | None, why: str) -> None:
        """Cancel those ahead of the turn `before`, or all. Newest first, so that none gets a turn on the way.

        Requests take turns too, and the first does the work of the latest. Side by side, each of a burst would
        cancel all the turns before its own.
        """
        line = self._lines.setdefault(session, _Line((before, why)))
        line.latest = before, why
        async with line.lock:
            for ahead_of, message in dict.fromkeys([line.latest, (before, why)]):
                if before in line.cleared:
                    return
                turns = await self._service.reader.run("read_earlier_turns", session=session, before=ahead_of)
                step_ids = [turn.step_id for turn in turns]
                await cancel_in_batches(self._service, step_ids, StepError("cancelled", message), cascades=True)
                line.cleared = {*step_ids, ahead_of} if ahead_of else set(step_ids)
