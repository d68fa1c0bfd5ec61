"""Read steps as callers see them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from atfgraph.errors import NotFound
from atfgraph.wire.steps import Step, StepError, StepSummary
from runs.engine.batcher import WholeBatch
from runs.engine.reasons import reason_for

if TYPE_CHECKING:
    from runs.engine.service import Service

S = TypeVar("S", bound=StepSummary)

SUMMARY_COLUMNS = StepSummary.__struct_fields__.index("error")  # Those of `step_columns.sql` that need no decoding.
decode_error = msgspec.json.Decoder(StepError).decode


def no_such_step(step_id: str) -> NotFound:
    return NotFound(f"There is no step {step_id} that this key can see.")


class Steps:
    def __init__(self, service: "Service") -> None:
        self._service = service

    async def read(self, step_id: str, *, with_reason: bool = True) -> Step:
        """To say why it waits can take a look at every child that it has had, so ask only if that will be shown."""
        reader = self._service.reader
        for row in await reader.run("read_steps", step_id=step_id, with_result=True, with_reason=with_reason):
            return await self.with_result(row)
        raise no_such_step(step_id)

    async def find(self, step_id: str) -> Step | None:
        """Without its result, or why it waits."""
        for row in await self._service.reader.run("read_steps", step_id=step_id, with_result=False, with_reason=False):
            return replace(self.shown(Step, row), waiting_on=None)
        return None

    async def rows(self, step_ids: Sequence[str], *, with_result: bool = False) -> list[Any]:
        """Return rows of `read_steps.sql` for those of the steps that exist, in the order given."""
        if not step_ids:
            return []
        count = len(step_ids)
        wanted = {"with_result": [with_result] * count, "with_reason": [True] * count}
        job = WholeBatch("read_steps", n=list(range(count)), step_id=step_ids, **wanted)
        return sorted(await self._service.bulk.add(job))

    def shown(self, kind: type[S], row: Any, /, **extra: Any) -> S:
        error = row.error and decode_error(row.error)
        reason = None if row.finished_at else reason_for(row, self._service.registry)
        return kind(*row[1 : 1 + SUMMARY_COLUMNS], error, reason, **extra)  # type: ignore[call-arg]

    async def with_result(self, row: Any) -> Step:
        step = self.shown(Step, row)
        if row.body is not None:
            step.result_json = await self._service.payloads.load(row.body)
        return step

    async def input_of(self, step_id: str) -> msgspec.Raw:
        for row in await self._service.reader.run("read_events", step_id=step_id, after=0, limit=1):
            return await self._service.payloads.load(row.body)
        raise no_such_step(step_id)
