"""What callers send and see: steps, their events and their paths."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from atfgraph.wire import payload
from atfgraph.wire.fields import (
    Id,
    Labels,
    Name,
    Position,
    Reply,
    Request,
    Seconds,
    Text,
    Version,
    Wait,
    json_field,
)
from atfgraph.wire.usage import Budget, ModelUsage

Status = Literal["queued", "running", "waiting", "completed", "failed", "cancelled", "timed_out"]
TERMINAL = frozenset({"completed", "failed", "cancelled", "timed_out"})
ENDED_ABOVE = "ended_above"  # In the details of a step that was cancelled along with another: that step's id.
ID_PREFIX_PATTERN = r"^([0-9a-fA-F]-?){1,32}$(?!\n)"

Whole = Annotated[bool, Meta(description="Give the result as stored, secrets included. Only its caller may ask.")]
Priority = Annotated[int, Meta(ge=-1_000_000, le=1_000_000, description="Higher runs first.")]


class StepError(Reply):
    """Why an attempt or a step did not succeed."""

    code: Text
    message: Annotated[str, Meta(max_length=20_000)] = ""
    retryable: bool = False
    traceback: Annotated[str, Meta(max_length=50_000)] | None = None
    details: dict[str, Any] | None = None


class WaitingOn(Reply):
    """Why a step has not ended."""

    reason: str
    message: str
    step_ids: list[str] = []  # The first of the steps that hold it up.
    until: datetime | None = None
    advice: str | None = None  # What to do about it.

    def __str__(self) -> str:
        return self.message


class StepSummary(Reply):
    """A step without its payloads."""

    id: str
    root_id: str
    parent_id: str | None
    target: str
    version: str
    status: Status
    attempt: int
    max_attempts: int
    caller: str
    owner: str  # The caller of the root.
    session_id: str | None
    priority: int
    labels: dict[str, str] | None
    cancel_requested: bool
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: StepError | None = None
    waiting_on: WaitingOn | None = None

    @property
    def is_finished(self) -> bool:
        return self.status in TERMINAL


class Step(StepSummary):
    """One call of a target."""

    result_json: msgspec.Raw = json_field(b"null", name="result")

    @property
    def result(self) -> Any:
        return payload.decode(self.result_json)


class Attempt(Reply):
    """One execution of a step. `outcome` is None while it runs."""

    number: int
    worker_id: str | None  # None while it is parked.
    started_at: datetime
    finished_at: datetime | None = None
    outcome: str | None = None
    error: StepError | None = None


class PathStep(StepSummary):
    """A step as its run's path shows it."""

    depth: int = 0
    attempts: list[Attempt] = []
    kind: str = "call"  # Or, where waits are asked for, `sleep`, `signal` or `approval`.
    join: str | None = None  # The join of its parent that it belongs to.
    reused_from: str | None = None  # The step of an earlier run whose result it took.

    @property
    def reused(self) -> bool:
        return self.reused_from is not None


class Path(Reply):
    """The steps of one run in the order of their creation, so the root first."""

    root_id: str
    items: list[PathStep]
    next_cursor: int | None = None


class Event(Reply):
    """A numbered entry in a step's log."""

    step_id: str
    target: str
    sequence: int
    type: str
    attempt: int
    at: datetime
    data_json: msgspec.Raw = field(name="data")
    cursor: int = 0  # Its place among the events of all steps, for `after` with `subtree`.

    @property
    def data(self) -> Any:
        return payload.decode(self.data_json)


class Events(Reply):
    """A page of a step's log. `more` says that the next page can be had at once, `ended` that there is none."""

    items: list[Event]
    next_cursor: int
    more: bool
    ended: bool


class Run(StepSummary):
    """A root step, with the size of its run."""

    step_count: int = 1
    usage: ModelUsage | None = None
    retry_of: str | None = None


class Runs(Reply):
    """A page of runs, newest first."""

    items: list[Run]
    next_cursor: int | None = None


class Submit(Request):
    """Start a run."""

    target: Text
    input: msgspec.Raw = json_field(b"{}")
    version: Version | None = None
    session_id: Text | None = None
    idempotency_key: Text | None = None
    priority: Priority = 0
    labels: Labels | None = None
    budget: Budget | None = None
    delay: Seconds | None = None
    if_busy: Literal["queue", "reject", "cancel"] = "queue"  # What to do about the session's unfinished turns.
    trace: Text | None = None  # A W3C traceparent.
    request_id: Annotated[Id, Meta(description="Fresh for each run; makes the request safe to repeat.")] | None = None
    wait: Wait = 0
    whole: Whole = False


class StepRequest(Request):
    """Names a step. A worker's key adds the lease of the step's parent, which is its only authority."""

    step_id: Id
    parent_id: Id | None = None
    lease_token: Id | None = None


class GetStep(StepRequest):
    wait: Wait = 0
    whole: Whole = False


class Cancel(StepRequest):
    reason: Text | None = None


class GetPath(StepRequest):
    status: Status | None = None
    target: Text | None = None
    waits: bool = False  # Also list sleeps, signals and approvals.
    cursor: Position = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 5000


class ListEvents(StepRequest):
    after: Position = 0
    subtree: bool = False  # With those of every step below it. `after` is then an event's `cursor`.
    wait: Wait = 0


class Retry(StepRequest):
    """Start a new run that reuses what this one completed."""

    failed_descendants: bool = False  # Also redo the failures that completed steps put up with.
    request_id: Id | None = None
    once: bool = False  # Refuse with `already_retried` if another run has taken over this one's work.


_FILTER_WORDS = {"session_id": "session", "owner": "caller", "since": "a start from", "until": "a start before"}


class RunFilter(Request):
    status: Status | None = None
    target: Text | None = None
    node: Name | None = None
    session_id: Text | None = None
    owner: Text | None = None
    label: list[Text] = []  # Each is KEY=VALUE, or KEY for any value.
    guardrail: Text | None = None  # A rule that failed somewhere in the run, or * for any.
    since: datetime | None = None
    until: datetime | None = None
    id: Annotated[str, Meta(pattern=ID_PREFIX_PATTERN)] | None = None  # Of any step, or its start.

    def in_words(self) -> str:
        return ", ".join(
            f"{_FILTER_WORDS.get(name, name)} {each.isoformat(' ', 'seconds') if isinstance(each, datetime) else each}"
            for name in RunFilter.__struct_fields__
            for each in (self.label if name == "label" else [getattr(self, name)])
            if each is not None
        )


class ListRuns(RunFilter):
    cursor: Position | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class Prune(RunFilter):
    """Erase one batch of the finished runs that match, and that ended at least `older_than` seconds ago."""

    older_than: Seconds | None = None
    dry_run: bool = False
    cursor: Position | None = None


_KEPT_BY = {
    "unfinished": "not yet ended",
    "unfinished_steps": "ended with steps that are still going",
    "retried": "needed by a retry that stays",
}


class Pruned(Reply):
    runs: int
    steps: int
    next_cursor: int | None = None
    left: dict[str, int] = {}  # Runs that match and stay, by reason: `unfinished`, `unfinished_steps` or `retried`.

    def add(self, batch: "Pruned") -> None:
        self.runs, self.steps = self.runs + batch.runs, self.steps + batch.steps
        self.left = dict(Counter(self.left) + Counter(batch.left))

    def in_words(self) -> str:
        erased = f"{_counted(self.runs, 'run')} with {_counted(self.steps, 'step')}."
        reasons = ", ".join(f"{count:,} {_KEPT_BY.get(why, why)}" for why, count in sorted(self.left.items()))
        return (
            f"{erased} That leaves {_counted(sum(self.left.values()), 'matching run')}: {reasons}."
            if reasons
            else erased
        )


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
