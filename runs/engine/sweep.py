"""Act on what no request will: expired leases, passed deadlines, and whatever a dead server left half done."""

import asyncio
import math
import time
from typing import TYPE_CHECKING, Any

from django.conf import settings

from atfgraph.wire.steps import StepError
from runs.engine.batcher import BATCH_JOBS
from runs.engine.change import Change
from runs.engine.due import review_due
from runs.engine.ending import Recover, Terminate
from runs.engine.hints import News
from runs.engine.pulse import GAP_SECONDS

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
            self._read_overdue(),
            service.bulk.run("read_leftovers"),
            service.bulk.run("read_crowded_slots", after=self._last_slot, limit=_BATCH),
        )
        while overdue:
            await asyncio.gather(*(service.engine.apply(self._ending(row)) for row in overdue))
            overdue = await self._read_overdue() if len(overdue) == _BATCH else []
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

    def _read_overdue(self) -> asyncio.Future[list[Any]]:
        return self.service.bulk.run(
            "read_overdue", lease_seconds=settings.LEASE_SECONDS, gap_seconds=GAP_SECONDS, limit=_BATCH
        )

    def _ending(self, row: Any) -> Change:
        service = self.service
        if not row.has_expired:
            message = (
                f"{row.target} ran past its timeout of {row.timeout_seconds:g} s, and {row.worker} did not stop it."
            )
            return Terminate(
                service, row.step_id, "timed_out", StepError("timed_out", message), guard="lease", token=row.token
            )
        lost = f"The worker {row.worker} stopped renewing its lease."
        if row.is_free or row.recoveries < row.max_recoveries:
            return Recover(
                service,
                row.step_id,
                row.root_id,
                row.token,
                StepError("lease_lost", lost, retryable=True),
                is_free=row.is_free,
            )
        message = (
            f"{lost} That has happened to this step {row.recoveries + 1} time(s), and max_recoveries is "
            f"{row.max_recoveries}. Look for what in {row.target} could crash its worker."
        )
        return Terminate(
            service, row.step_id, "failed", StepError("lease_lost", message), guard="expired", token=row.token
        )
