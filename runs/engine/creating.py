"""The changes that make steps."""

import functools
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec
from django.conf import settings
from msgspec.structs import replace

from atfgraph.errors import APIError, ConflictError, NotFound
from atfgraph.wire import payload
from atfgraph.wire.ids import derived_id, new_id
from atfgraph.wire.steps import Step, Submit
from atfgraph.wire.usage import Budget
from atfgraph.wire.workers import SubmitChild
from nodes.registry import Route
from policies.conditions import group_of
from runs.engine.change import Change, Fenced, Sequel
from runs.engine.grants import PLAIN, Grant, Lineage
from runs.engine.statement import sql

if TYPE_CHECKING:
    from runs.engine.seats import Seat
    from runs.engine.service import Service


class NewStep(Change):
    id: str
    key: str
    parent_id: str | None = None
    depth = 0
    caller: str
    owner: str
    session_id: str | None
    priority: int
    lineage: Lineage = PLAIN
    budget: Budget | None = None
    seat: "Seat | None" = None
    extras_json: str | None = None

    def ask(self, target: str, input: msgspec.Raw, wait: float) -> None:
        self.target, self.wait = target, wait
        self.body = self.input = input
        self.extras: dict[str, Any] = {}  # See `create_steps.sql`.

    def follow(self, route: Route) -> None:
        """Take the version and the options that the target has now. The step keeps them to its end."""
        options = route.definition.options
        self.version, self.lane, self.is_paused = route.version, route.lane, route.is_paused
        self.max_attempts, self.max_recoveries = options.max_attempts, options.max_recoveries
        self.timeout_seconds, self.patience = options.timeout_seconds, options.queue_timeout_seconds
        if options.budget or self.budget:
            self.budget = (options.budget or Budget()).within(self.budget)
            self.lineage = replace(self.lineage, budgets=[*self.lineage.budgets, self.id])
        if options.concurrency:
            slot = derived_id("slot", route.target, self._value_of(route, options.concurrency_key))
            self.extras |= {"slot": slot, "slot_limit": options.concurrency, "lender": self.lineage.slots.get(slot)}
            is_lock = self.extras["exclusive"] = options.concurrency == 1 and options.exclusive
            slots = self.lineage.slots | {slot: self.id}
            self.lineage = replace(self.lineage, slots=slots, shares_slot=not is_lock)

    def _value_of(self, route: Route, field: str | None) -> str:
        return "" if field is None else group_of(payload.decode(self.input), field, route.definition.input_schema)

    def hold(self, reason: str, seconds: float | None) -> None:
        """Keep it in the queue for a time, or with None until something ends it."""
        self.extras |= {"hold": reason} if seconds is None else {"hold": reason, "delay": seconds}

    def prepare(self) -> Sequence[Sequel]:
        extras, sequels = self.extras, []
        if self.lineage is not PLAIN and self.lineage != PLAIN:
            extras["lineage"] = msgspec.json.encode(self.lineage).decode()
        if extras:
            self.extras_json = msgspec.json.encode(extras).decode()
        if self.budget:
            sequels.append(Sequel(self.service, "open_budget", step_id=self.id, **msgspec.structs.asdict(self.budget)))
        is_held = self.is_paused or "hold" in extras or "slot" in extras or "follows" in extras
        self.seat = seat = self.service.dispatcher.place(self.lane, self.target, is_held=is_held)
        self.worker_id = seat.worker.id if seat else None
        return sequels

    def created(self, row: Any) -> None:
        service, news = self.service, self.service.engine.news
        news.steps += self.id, self.root_id
        if self.seat and row.lease is None:  # It has to wait for its turn, so another step can have that permit.
            self.seat = None
            news.lanes.add(self.lane)
        if self.seat:
            service.dispatcher.hand(self.seat, self._as_grant(row.lease, self.seat), self.input)
        elif "delay" in self.extras:
            service.alarm.ring_within(self.extras["delay"])
        elif "rated_caller" in self.extras:
            service.rates.wake()
        elif "slot" in self.extras:
            news.slots.add(self.extras["slot"])
        else:
            news.lanes_elsewhere.add(self.lane)
        if self.wait:
            service.watch.expect(self.id, self.wait, self.future)
        else:
            self.answer(self._as_step(row.at))

    def _as_grant(self, token: str, seat: "Seat") -> Grant:
        return Grant(
            step_id=self.id,
            token=token,
            worker_id=seat.worker.id,
            root_id=self.root_id,
            parent_id=self.parent_id,
            key=self.key,
            depth=self.depth,
            target=self.target,
            version=self.version,
            caller=self.caller,
            owner=self.owner,
            session_id=self.session_id,
            priority=self.priority,
            attempt=1,
            generation=0,
            max_attempts=self.max_attempts,
            timeout_seconds=self.timeout_seconds,
            woken=False,
            lineage=self.lineage,
            holder=seat.worker.caller,
        )

    def _as_step(self, at: datetime) -> Step:
        return Step(
            id=self.id,
            root_id=self.root_id,
            parent_id=self.parent_id,
            target=self.target,
            version=self.version,
            status="running" if self.seat else "queued",
            attempt=1 if self.seat else 0,
            max_attempts=self.max_attempts,
            caller=self.caller,
            owner=self.owner,
            session_id=self.session_id,
            priority=self.priority,
            labels=self.extras.get("labels"),
            cancel_requested=False,
            created_at=at,
            started_at=at if self.seat else None,
            finished_at=None,
        )

    async def existing_id(self) -> str | None:
        """Return the step that an earlier request for this one made."""
        raise NotImplementedError

    async def answer_with(self, step_id: str) -> None:
        """The step was there already."""
        self.discard_body()
        self.answer(await self.service.watch.read(step_id, self.wait))


@functools.lru_cache(maxsize=1024)
def session_key(owner: str, session_id: str) -> str:
    return derived_id("session", owner, session_id)


class NewRoot(NewStep):
    statement = sql("submit_roots")

    def __init__(self, service: "Service", caller: str, request: Submit) -> None:
        super().__init__(service)
        self.ask(request.target, request.input, request.wait)
        self.id = self.step_id = self.root_id = self.key = _root_id(caller, request)
        self.caller = self.owner = caller
        self.session_id, self.priority, self.budget = request.session_id, request.priority, request.budget
        self.request = request
        if request.labels:
            self.extras["labels"] = request.labels
        if request.delay:
            self.hold("delay", request.delay)
        if request.trace:
            self.lineage = Lineage(trace=request.trace)
        if request.session_id is not None:
            # Turns keep their order of arrival. One that may be rejected must see those before it, so it goes alone.
            self.step_id = self.extras["session"] = session_key(caller, request.session_id)
            self.subject = None if request.if_busy == "reject" else self.id
            if request.if_busy == "reject":
                self.extras["rejects"] = True

    def prepare(self) -> Sequence[Sequel]:
        sequels = []
        if self.follows and self.session_id is not None:  # The turn before it may prove to be a repeated request.
            self.extras["follows"] = True
            sequels.append(Sequel(self.service, "advance_sessions", step_id=self.id))
        if retry_of := self.extras.get("retry_of"):
            sequels.append(Sequel(self.service, "copy_run_memory", step_id=self.id, retry_of=retry_of))
        return [*super().prepare(), *sequels]

    def settle(self) -> None:
        if self.rows:
            self.created(self.rows[0])
        else:
            self.service.spawn(self.answer_with(self.id), on_error=self.refuse)

    async def existing_id(self) -> str | None:
        return self.id if await self.service.steps.find(self.id) else None

    async def answer_with(self, step_id: str) -> None:
        try:
            first = await self.service.steps.read(step_id)
        except NotFound:
            self.discard_body()
            raise ConflictError(
                f'The session "{self.session_id}" has an unfinished turn.', code="session_busy"
            ) from None
        if self.request.idempotency_key is not None:
            first_input = await self.service.steps.input_of(step_id)
            if first.target != self.target or payload.canonical(first_input) != payload.canonical(self.input):
                self.discard_body()
                raise ConflictError(
                    f"This idempotency key already names run {step_id}, which has another target or input.",
                    code="idempotency_conflict",
                )
        await super().answer_with(step_id)


def _root_id(caller: str, request: Submit) -> str:
    """A repeated request gets the same id. It is derived, not chosen, so that no caller can take another's."""
    if request.idempotency_key is not None:
        return derived_id("key", caller, request.idempotency_key)
    if request.request_id is not None:
        return derived_id(caller, request.request_id, near=request.request_id)
    return new_id()


class NewChild(Fenced, NewStep):
    statement = sql("submit_children")
    max_steps = settings.LIMITS.steps

    def __init__(self, service: "Service", parent: Grant, request: SubmitChild) -> None:
        super().__init__(service, parent)
        self.ask(request.target, request.input, request.wait)
        self.id, self.parent_id, self.depth = new_id(), parent.step_id, parent.depth + 1
        self.key = derived_id(parent.key, request.key)
        self.subject = parent.step_id + self.key
        self.caller, self.owner, self.session_id = f"node:{parent.node}", parent.owner, parent.session_id
        self.priority = parent.priority if request.priority is None else request.priority
        self.attached = request.attached
        if parent.lineage is not PLAIN or request.trace:
            self.lineage = replace(parent.lineage, priors=[], trace=request.trace, shares_slot=False)
            if not request.attached:  # It runs beside the steps above it, so it cannot share their slots.
                self.lineage = replace(self.lineage, slots={})
        if request.join:
            self.extras["join"] = request.join
        if request.delay:
            self.hold("delay", request.delay)

    def hold_for_rate(self) -> None:
        """It waits its turn, after any delay, since to refuse it would fail a parent that has already done work."""
        self.extras["rated_caller"] = self.caller
        self.extras.setdefault("hold", "rate")

    def applied(self, row: Any) -> None:
        if row.verdict == "created":
            self.created(row)
        elif row.verdict == "existing":
            self.service.spawn(self.answer_with(row.existing_id), on_error=self.refuse)
        else:
            self.discard_body()
            raise APIError(
                f"This run has reached the limit of {self.max_steps:,} steps (ATFGRAPH_MAX_STEPS).",
                code="too_many_steps",
            )

    async def existing_id(self) -> str | None:
        (row,) = await self.service.reader.run("read_child", step_id=self.step_id, key=self.key)
        child_id: str | None = row.id
        return child_id

    async def consult_priors(self) -> bool:
        """In a retry, find this call in the earlier runs. Returns whether it takes the result that it had there."""
        above = self.grant.lineage
        rows = await self.service.reader.run(
            "read_priors", parent_ids=above.priors, key=self.key, redo_failures=above.redo_failures
        )
        self.lineage = replace(self.lineage, priors=[row.id for row in rows])
        # A copy has nothing below it to look for failures in, so its original is asked instead.
        candidates = sorted((row for row in rows if not row.superseded), key=lambda row: row.is_copy)
        if not (candidates and candidates[0].can_stand):
            return False
        self.extras |= {"reused_from": candidates[0].id, "hold": "reused", "delay": 0}
        return True
