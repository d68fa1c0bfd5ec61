"""Act on what no request will: expired leases, passed deadlines, and whatever a dead server left half done."""

import asyncio
import math
import time
from typing import TYPE_CHECKING, Any

from django.conf import settings

from atfgraph.wire.steps import StepError
from runs.engine.batcher import BATCH_JOBS
from runs.engine.due import review_due
from runs.engine.ending import Terminate
from runs.engine.hints import News
from runs.engine.pulse import GAP_SECONDS
from runs.engine.recovery import Losses, try_next_apart

if TYPE_CHECKING:
    from runs.engine.service import Service

_BATCH = BATCH_JOBS // 2
_STEPS_A_VACUUM = 10_000
_TIDY_SECONDS = 3600
_FIRST_SLOT = "00000000-0000-0000-0000-000000000000"


class Sweep:
    """Any number may run at once, on any servers: each statement checks again what the sweep saw."""

    def __init__(self, service: "Service") -> None:
        self.service = service
        self._vacuumed_at_step = 0
        self._tidied_at = -math.inf
        self._last_slot = _FIRST_SLOT

    async def run(self) -> bool:
        """Returns whether a schedule is due."""
        service = self.service
        # In one round trip, as this may share its process with a server.
        overdue, (leftovers,), crowded = await asyncio.gather(
            service.bulk.run("read_overdue", lease_seconds=settings.LEASE_SECONDS, gap_seconds=GAP_SECONDS),
            service.bulk.run("read_leftovers"),
            service.bulk.run("read_crowded_slots", after=self._last_slot, limit=_BATCH),
        )
        losses = Losses(service, overdue)
        for start in range(0, len(overdue), _BATCH):
            batch = overdue[start : start + _BATCH]
            endings = [losses.ending(row) if row.has_expired else self._timeout(row) for row in batch]
            await asyncio.gather(*map(service.engine.apply, endings))
        if leftovers.has_apart:
            await try_next_apart(service)
        for closing_id in leftovers.closing_ids:
            service.closings.close(closing_id)
        if leftovers.has_due:
            await review_due(service)
        if leftovers.has_expired_memory:
            await service.engine.run("forget_expired")
        self._last_slot = crowded[-1].slot if len(crowded) == _BATCH else _FIRST_SLOT
        service.spread(News(slots={row.slot for row in crowded}))
        await service.idle()
        if leftovers.steps_made - self._vacuumed_at_step >= _STEPS_A_VACUUM:
            self._vacuumed_at_step = leftovers.steps_made
            await service.chores.run("vacuum")
        if time.monotonic() - self._tidied_at >= _TIDY_SECONDS:
            self._tidied_at = time.monotonic()
            await service.engine.run("forget_absent")
        return bool(leftovers.has_ticks)

    def _timeout(self, row: Any) -> Terminate:
        message = f"{row.target} ran past its timeout of {row.timeout_seconds:g} s, and {row.worker} did not stop it."
        return Terminate(
            self.service, row.step_id, "timed_out", StepError("timed_out", message), guard="lease", token=row.token
        )
