"""The changes that a handler makes to its step as it runs."""

from typing import TYPE_CHECKING, Any

import msgspec
from django.conf import settings

from atfgraph.errors import APIError
from atfgraph.wire.ids import derived_id, new_id
from atfgraph.wire.usage import CallUsage
from atfgraph.wire.workers import NoteModelCall, RecordUsage, SaveRecord, Sequence
from runs.engine.change import DONE, Fenced, Sequel
from runs.engine.grants import Grant
from runs.engine.statement import sql
from runs.models import Record

if TYPE_CHECKING:
    from runs.engine.service import Service


def _event_key(grant: Grant, key: str) -> str:
    return derived_id(grant.step_id, str(grant.generation), key, near=grant.step_id)


def _usage_event(usage: CallUsage) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode({"usage": usage}))


class AppendEvent(Fenced):
    statement = sql("append_events")
    max_events = settings.LIMITS.events

    def __init__(self, service: "Service", grant: Grant, type: str, data: msgspec.Raw, key: str | None) -> None:
        super().__init__(service, grant)
        self.type, self.body, self.attempt = type, data, grant.attempt
        # Even without a key of the worker's it needs one, in case the commit has to be repeated.
        self.key = self.subject = _event_key(grant, key or new_id())

    def applied(self, row: Any) -> None:
        if not row.stored:
            self.discard_body()
        if row.sequence is None:
            raise APIError(
                f"Step {self.step_id} has reached the limit of {self.max_events:,} events (ATFGRAPH_MAX_EVENTS).",
                code="too_many_events",
            )
        self.service.engine.news.steps += self.step_id, self.root_id
        self.answer(Sequence(row.sequence))


class CountModelCall(AppendEvent):
    def __init__(self, service: "Service", grant: Grant, request: RecordUsage) -> None:
        super().__init__(service, grant, "progress", _usage_event(request.usage), request.key)
        self.usage = request.usage

    def prepare(self) -> list[Sequel]:
        budgets = f"{{{','.join(self.grant.lineage.budgets)}}}"
        facts = {"id": self.key, "root_id": self.root_id, "node": self.grant.node, "budgets": budgets}
        return [Sequel(self.service, "count_model_calls", **facts, **msgspec.structs.asdict(self.usage))]


class OpenModelCall(Fenced):
    statement = sql("note_model_calls")

    def __init__(self, service: "Service", grant: Grant, request: NoteModelCall) -> None:
        super().__init__(service, grant)
        self.key, self.model = _event_key(grant, request.key), request.model
        self.event = _usage_event(CallUsage(request.model, cut_off=True)) if request.model else None
        self.subject = "open:" + self.key

    def applied(self, row: Any) -> None:
        self.answer(DONE)


class KeepRecord(Fenced):
    statement = sql("save_records")

    def __init__(self, service: "Service", grant: Grant, request: SaveRecord) -> None:
        super().__init__(service, grant)
        self.key, self.kind, self.body = request.key, request.kind, request.value
        self.generation = Record.EVERY_GENERATION if request.outlives_retry else grant.generation
        self.subject = grant.step_id + request.key

    def applied(self, row: Any) -> None:
        if not row.stored:
            self.discard_body()
        self.answer(DONE)


class Suspend(Fenced):
    statement = sql("suspend_steps")

    def __init__(self, service: "Service", grant: Grant, *, is_warm: bool = False) -> None:
        super().__init__(service, grant)
        self.warm = is_warm

    def applied(self, row: Any) -> None:
        if not row.allowed:
            raise APIError(
                "This worker is running as many steps as its capacity. Resume once one has ended or suspended.",
                code="capacity_exhausted",
                status=429,
                retry_after=0.05,
            )
        self.service.engine.news.steps += self.step_id, self.root_id
        self.answer(DONE)


class Resume(Suspend):
    statement = sql("resume_steps")

    @property
    def worker_id(self) -> str:
        return self.grant.worker_id
