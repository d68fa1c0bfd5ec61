"""Decide what becomes of steps whose worker has died, so that one which kills it does not take the others along.

Steps are recovered together for as long as `max_recoveries` allows. One that then dies beside another suspect may
not be to blame, so instead of failing it is held apart, and such steps are tried one at a time.
"""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from atfgraph.wire.steps import StepError
from runs.engine.change import Change, Sequel
from runs.engine.ending import Recover, Terminate

if TYPE_CHECKING:
    from runs.engine.service import Service

_MOST_TRIES_APART = 25


class Losses:
    """Takes rows of `read_overdue.sql`."""

    def __init__(self, service: "Service", overdue: Iterable[Any]) -> None:
        self._service = service
        self._suspects = Counter(row.worker for row in overdue if row.has_expired and row.is_suspect)

    def ending(self, row: Any) -> Change:
        lost = f"The worker {row.worker} stopped renewing its lease."
        is_spent = not row.is_free and row.recoveries >= row.max_recoveries
        if not is_spent or self._may_be_innocent(row):
            reason = StepError("lease_lost", lost, retryable=True)
            return Recover(
                self._service, row.step_id, row.root_id, row.token, reason, is_free=row.is_free, is_apart=is_spent
            )
        message = (
            f"{lost} That has happened to this step {row.recoveries + 1} time(s), and max_recoveries is "
            f"{row.max_recoveries}. Look for what in {row.target} could crash its worker."
        )
        reason = StepError("lease_lost", message)
        return Terminate(self._service, row.step_id, "failed", reason, guard="expired", token=row.token)

    def _may_be_innocent(self, row: Any) -> bool:
        """With `max_recoveries=0` it must not run again, whatever killed its worker."""
        had_company = self._suspects[row.worker] > bool(row.is_suspect)
        return bool(had_company and row.max_recoveries and row.recoveries < row.max_recoveries + _MOST_TRIES_APART)


async def try_next_apart(service: "Service") -> None:
    for row in await service.bulk.run("read_next_apart"):
        service.engine.enqueue(Sequel(service, "try_apart", step_id=row.step_id))
