"""Act on the queue's entries as their times come."""

import asyncio
import math
from typing import TYPE_CHECKING, Any

import msgspec

from atfgraph.wire.fields import NULL
from atfgraph.wire.steps import StepError
from atfgraph.wire.waits import UNDECIDED
from runs.engine.batcher import BATCH_JOBS
from runs.engine.ending import Terminate
from runs.engine.hints import News
from runs.engine.pulse import GAP_SECONDS, PULSE_SECONDS

if TYPE_CHECKING:
    from runs.engine.service import Service

_BATCH = BATCH_JOBS // 2


async def review_due(service: "Service") -> float | None:
    """Return the seconds until the next entry of the queue is due."""
    while True:
        (row,) = await service.engine.run("review_due", limit=_BATCH, gap_seconds=GAP_SECONDS)
        service.spread(News.of_ready(row.ready))
        if row.has_rated:
            service.rates.wake()
        elapsed = await service.reader.run("read_answers", step_ids=row.elapsed) if row.elapsed else []
        endings = [await _ending_of(service, each) for each in elapsed]
        for step_id, lane, target, patience in row.abandoned:
            message = (
                f"No worker served {target} at version {lane.partition('@')[2]} for {patience:g} s. "
                "Start one, or raise queue_timeout_seconds."
            )
            endings.append(Terminate(service, step_id, "timed_out", StepError("timed_out", message), guard="unstarted"))
        await asyncio.gather(*map(service.engine.apply, endings))
        if row.reviewed < _BATCH:
            due_in: float | None = row.due_in
            return due_in


async def _ending_of(service: "Service", row: Any) -> Terminate:
    """For a step that no worker runs: a wait, or one that takes the result of an earlier run's."""
    if row.answer is not None:
        result = await service.payloads.load(row.answer)
    elif row.is_reused:
        reason = StepError("erased", "The run whose result this step was to reuse has been erased.")
        return Terminate(service, row.id, "failed", reason, cascades=False)
    elif row.kind == "signal":
        reason = StepError("timed_out", f'No signal "{row.name}" came before the deadline.')
        return Terminate(service, row.id, "timed_out", reason, cascades=False)
    else:
        result = msgspec.Raw(msgspec.json.encode(UNDECIDED)) if row.kind == "approval" else NULL
    return Terminate(service, row.id, "completed", None, cascades=False).with_result(result, row.root_id)


class Alarm:
    """Ends short holds on time. The sweep alone would round a backoff of 0.1 s up to its own period."""

    def __init__(self, service: "Service") -> None:
        self._service = service
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = math.inf
        self._is_ringing = False

    def ring_within(self, seconds: float) -> None:
        loop = self._service.loop
        if not self._service.is_serving:  # Its loop does not run between sweeps. The servers' pulses see the entry.
            return
        if seconds <= 2 * PULSE_SECONDS and loop.time() + seconds < self._rings_at:  # A later pulse sees the others.
            if self._timer:
                self._timer.cancel()
            self._rings_at = loop.time() + seconds
            self._timer = loop.call_later(seconds + 0.002 if seconds > 0 else 0, self._ring)

    def _ring(self) -> None:
        self._rings_at = math.inf
        if self._is_ringing:
            self.ring_within(0.001)
        else:
            self._is_ringing = True
            self._service.spawn(self._review())

    async def _review(self) -> None:
        try:
            if (due_in := await review_due(self._service)) is not None:
                self.ring_within(due_in)
        finally:
            self._is_ringing = False
