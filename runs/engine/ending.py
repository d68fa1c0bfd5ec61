"""The changes that end attempts and steps."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from atfgraph.wire.fields import NULL
from atfgraph.wire.steps import Status, Step, StepError
from runs.engine.change import DONE, Change, Fenced, Sequel
from runs.engine.grants import Grant
from runs.engine.reading import SUMMARY_COLUMNS
from runs.engine.statement import sql

if TYPE_CHECKING:
    from runs.engine.service import Service

CLOSING_SECONDS = 1.0


def _after_failure(change: Change, reason: StepError | None) -> Sequel:
    details = (reason.details or {}) if reason and reason.code == "guardrail_violation" else {}
    violation = {
        name: str(details.get(name, "")).replace("\0", "")[:longest] if details else None
        for name, longest in (("rule", 255), ("phase", 20), ("reason", 4000))
    }
    return Sequel(change.service, "note_failures", step_id=change.step_id, **violation)


def _after_taking_away(change: Change) -> Sequel:
    return Sequel(change.service, "count_cut_off", step_id=change.step_id)


class _Finishing(Change):
    statement = sql("finish_steps")
    state: Status
    error: bytes | None = None
    reason: StepError | None = None
    result = NULL
    cascades = True

    def sequels(self, *, may_be_turn: bool) -> list[Sequel]:
        sequels = [_after_failure(self, self.reason)] if self.reason else []
        return [*sequels, Sequel(self.service, "advance_sessions", step_id=self.step_id)] if may_be_turn else sequels

    def ended(self, row: Any, reply: Any) -> None:
        step = Step(*row[1 : 1 + SUMMARY_COLUMNS], self.reason, None, self.result)  # type: ignore[call-arg]
        news = self.service.engine.news
        news.steps += step.id, step.root_id
        if row.slot:
            news.slots.add(row.slot)
        if row.parent_lane:
            news.ready(row.parent_lane, row.parent_slot)
        if row.token:
            self.service.grants.forget(row.token)
        if row.closing_id is None:
            self.service.watch.ended(step)
            self.answer(reply)
        else:
            self.service.spawn(self._after_closing(row.closing_id, step, reply))

    async def _after_closing(self, closing_id: int, step: Step, reply: Any) -> None:
        """Whoever hears that a step has ended should find its children cancelled, unless there are a great many."""
        await asyncio.wait([self.service.closings.close(closing_id)], timeout=CLOSING_SECONDS)
        self.service.watch.ended(step)
        self.answer(reply)


class Finish(Fenced, _Finishing):
    """A worker's result, or its last error."""

    guard = "lease"
    _erases_tape = False

    def completing(self, result: msgspec.Raw, *, erases_tape: bool) -> "Finish":
        self._erases_tape = erases_tape
        self.state = self.repeats = "completed"
        self.body = self.result = result
        return self

    def failing(self, reason: StepError) -> "Finish":
        self.state = self.repeats = "failed"
        self.reason, self.error = reason, msgspec.json.encode(reason)
        return self

    def prepare(self) -> Sequence[Sequel]:
        sequels = self.sequels(may_be_turn=self.grant.session_id is not None and self.grant.parent_id is None)
        return [*sequels, Sequel(self.service, "erase_tapes", step_id=self.step_id)] if self._erases_tape else sequels

    def applied(self, row: Any) -> None:
        self.ended(row, DONE)


class Terminate(_Finishing):
    """An end that no worker asked for. It answers whether the step ended here."""

    def __init__(
        self,
        service: "Service",
        step_id: str,
        state: Status,
        reason: StepError | None,
        *,
        guard: str = "nothing",
        token: str | None = None,
        cascades: bool = True,
    ) -> None:
        super().__init__(service)
        self.step_id, self.state, self.guard, self.token, self.cascades = step_id, state, guard, token, cascades
        self.reason, self.error = reason, msgspec.json.encode(reason) if reason else None

    def with_result(self, result: msgspec.Raw, root_id: str) -> "Terminate":
        self.body = self.result = result
        self.root_id = root_id
        return self

    def prepare(self) -> Sequence[Sequel]:
        sequels = self.sequels(may_be_turn=self.cascades)
        if self.reason:
            sequels += _after_taking_away(self), Sequel(self.service, "drop_listeners", step_id=self.step_id)
        return sequels

    def settle(self) -> None:
        for row in self.rows:
            if row.worker_id:
                self.service.engine.news.workers.add(row.worker_id)
            self.ended(row, True)
            return
        self.discard_body()
        self.answer(False)


class _Requeuing(Change):
    statement = sql("requeue_steps")
    token: str
    hold: str | None = None
    delay = 0.0
    costs_recovery = False

    def requeued(self, row: Any) -> None:
        news = self.service.engine.news
        news.steps += self.step_id, self.root_id
        if row.slot:
            news.slots.add(row.slot)
        self.service.grants.forget(self.token)
        if self.delay:
            self.service.alarm.ring_within(self.delay)
        elif self.hold is None:
            news.ready(row.lane, row.slot)
        self.answer(DONE)


class Retry(Fenced, _Requeuing):
    outcome = repeats = "failed"

    def __init__(self, service: "Service", grant: Grant, reason: StepError, delay: float) -> None:
        super().__init__(service, grant)
        self.error, self.delay, self.hold = msgspec.json.encode(reason), delay, "backoff" if delay > 0 else None

    def prepare(self) -> Sequence[Sequel]:
        return [_after_failure(self, None)]

    def applied(self, row: Any) -> None:
        self.requeued(row)


class HandBack(Fenced, _Requeuing):
    outcome = repeats = "handed_back"
    error = msgspec.json.encode(StepError("handed_back", "The worker gave the step back unfinished.", retryable=True))

    def applied(self, row: Any) -> None:
        self.requeued(row)


class Recover(_Requeuing):
    """Takes a step from a worker whose lease has expired."""

    outcome = "lease_lost"

    def __init__(
        self,
        service: "Service",
        step_id: str,
        root_id: str,
        token: str,
        reason: StepError,
        *,
        is_free: bool,
        is_apart: bool,
    ) -> None:
        super().__init__(service)
        self.root_id, self.costs_recovery, self.hold = root_id, not is_free, "apart" if is_apart else None
        self.step_id, self.token, self.error = step_id, token, msgspec.json.encode(reason)

    def prepare(self) -> Sequence[Sequel]:
        return [_after_taking_away(self)]

    def settle(self) -> None:
        for row in self.rows:
            self.service.engine.news.workers.add(row.worker_id)
            self.requeued(row)
        self.answer(DONE)
