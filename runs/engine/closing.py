"""Cancel what is below an ended step, in batches that leave room for other work."""

import asyncio
from typing import TYPE_CHECKING

from atfgraph.wire.steps import ENDED_ABOVE, StepError
from runs.engine.batcher import BATCH_JOBS
from runs.engine.ending import Terminate

if TYPE_CHECKING:
    from runs.engine.service import Service

_BATCH = BATCH_JOBS // 2


async def cancel_in_batches(service: "Service", step_ids: list[str], reason: StepError, *, cascades: bool) -> None:
    for start in range(0, len(step_ids), _BATCH):
        await asyncio.gather(
            *(
                service.engine.apply(Terminate(service, step_id, "cancelled", reason, cascades=cascades))
                for step_id in step_ids[start : start + _BATCH]
            )
        )


class Closings:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._under_way: dict[int, asyncio.Task[None]] = {}

    def close(self, closing_id: int) -> asyncio.Task[None]:
        """If this process dies midway, the sweep finds the closing's row and does the rest."""
        if closing_id not in self._under_way:
            task = self._under_way[closing_id] = self._service.spawn(self._close(closing_id))
            task.add_done_callback(lambda _: self._under_way.pop(closing_id))
        return self._under_way[closing_id]

    async def _close(self, closing_id: int) -> None:
        service = self._service
        for above in await service.bulk.run("read_doomed", closing_id=closing_id):
            reason = StepError(
                "cancelled",
                f"Cancelled because {above.target} (step {above.step_id}), above it, ended as {above.state}.",
                details={ENDED_ABOVE: above.step_id},
            )
            await cancel_in_batches(service, above.doomed, reason, cascades=False)
        await service.engine.run("end_closing", closing_id=closing_id)
        service.dispatcher.wake()  # Claims passed over the run while it was fenced.
