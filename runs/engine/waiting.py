"""The changes that begin, answer and abandon durable waits, and that park their handlers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from atfgraph.errors import ConflictError
from atfgraph.wire import waits
from atfgraph.wire.ids import derived_id, new_id
from atfgraph.wire.steps import StepError
from atfgraph.wire.waits import BeginWait, Parked
from atfgraph.wire.workers import SubmitChild
from runs.engine.change import DONE, Change, Fenced, Sequel
from runs.engine.creating import NewChild
from runs.engine.ending import Terminate
from runs.engine.grants import Grant
from runs.engine.statement import sql

if TYPE_CHECKING:
    from runs.engine.service import Service


class NewWait(NewChild):
    """A child that stays in the queue until its time comes or it is answered, so it is replayed like any other."""

    def __init__(self, service: "Service", parent: Grant, request: BeginWait) -> None:
        as_child = SubmitChild(
            request.step_id, request.lease_token, request.key, request.kind, request.data, wait=request.wait
        )
        super().__init__(service, parent, as_child)
        self.request = request
        self.version, self.lane, self.is_paused = "", "", False
        self.max_attempts, self.max_recoveries, self.timeout_seconds, self.patience = 1, 0, None, None
        self.extras["kind"] = request.kind
        # A deadline of 0 must still take a signal that is already there.
        self.hold(request.kind, None if request.seconds is None else max(request.seconds, 0.01))

    def prepare(self) -> Sequence[Sequel]:
        request, service = self.request, self.service
        approvers = msgspec.json.encode(request.approvers).decode()
        sequels = [
            Sequel(service, "open_waits", step_id=self.id, key=request.key, name=request.name, approvers=approvers)
        ]
        if self.extras["hold"] == "signal":
            sequels.append(Sequel(service, "take_signal", step_id=self.id))
        super().prepare()
        return sequels if self.extras["hold"] != "reused" else ()


class SendSignal(Change):
    statement = sql("send_signal")

    def __init__(
        self, service: "Service", step_id: str, root_id: str, name: str, data: msgspec.Raw, key: str | None
    ) -> None:
        super().__init__(service)
        self.step_id, self.root_id, self.name, self.body = step_id, root_id, name, data
        self.key = self.subject = derived_id(step_id, name, key or new_id(), near=step_id)

    def settle(self) -> None:
        if not (self.rows and self.rows[0].stored):
            self.discard_body()
        if not self.rows:
            raise ConflictError(
                f"Step {self.step_id} has ended, so nothing would receive the signal.", code="step_ended"
            )
        if self.rows[0].is_due:
            self.service.alarm.ring_within(0)
        self.answer(DONE)


class Abandon(Fenced):
    statement = sql("abandon_wait")

    def __init__(self, service: "Service", grant: Grant, key: str) -> None:
        super().__init__(service, grant)
        self.key = derived_id(grant.key, key)
        self.subject = grant.step_id + self.key

    def applied(self, row: Any) -> None:
        service = self.service
        if row.is_due:
            service.alarm.ring_within(0)
        if row.wait_id:
            reason = StepError("cancelled", "Its handler stopped waiting.")
            service.spawn(
                self._after(Terminate(service, row.wait_id, "cancelled", reason, cascades=False)), self.refuse
            )
        else:
            self.answer(DONE)

    async def _after(self, ending: Terminate) -> None:
        await self.service.engine.apply(ending)
        self.answer(DONE)


class Park(Fenced):
    statement = sql("park_step")

    def __init__(self, service: "Service", grant: Grant, request: waits.Park) -> None:
        super().__init__(service, grant)
        self.keys = f"{{{','.join(derived_id(grant.key, key) for key in request.keys)}}}"
        self.after = request.after

    def applied(self, row: Any) -> None:
        if row.parks:
            news = self.service.engine.news
            news.steps += self.step_id, self.root_id
            if row.slot:
                news.slots.add(row.slot)
            if self.after is not None:
                self.service.alarm.ring_within(self.after)
            self.service.grants.forget(self.token)
            self.service.watch.cut_short(row.child_ids)  # Or they would be read again and again for nobody.
        self.answer(Parked(row.parks))
