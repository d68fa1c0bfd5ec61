"""Durable waits: sleeps, signals and approvals. Each is a child step that no worker runs."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from atfgraph.errors import APIError
from atfgraph.wire import payload
from atfgraph.wire.fields import Id, Position, Prose, Reply, Request, Seconds, Text, Wait, json_field
from atfgraph.wire.steps import StepRequest
from atfgraph.wire.workers import LeaseRequest

WaitKind = Literal["sleep", "signal", "approval"]
MOST_PARKED_ON = 20_000


class BeginWait(LeaseRequest):
    """Start a wait, or find the one that has this `key`. `seconds` is a sleep's length, or else the deadline."""

    key: Text
    kind: WaitKind
    name: Prose = ""  # A signal's name, or an approval's question.
    seconds: Seconds | None = None
    data: msgspec.Raw = json_field(b"null")
    approvers: Annotated[list[Text], Meta(max_length=100)] = []
    wait: Wait = 0

    def check(self) -> None:
        if self.kind == "sleep" and self.seconds is None:
            raise APIError("A sleep needs its length in seconds.")
        if self.kind == "signal" and not 0 < len(self.name) <= 255:
            raise APIError("A signal's name has from 1 to 255 characters.")


class AbandonWait(LeaseRequest):
    """The handler no longer waits for this. A signal that it had taken goes to the next wait."""

    key: Text


class CheckWait(LeaseRequest):
    """Names children that the handler is waiting for, by their keys."""

    keys: Annotated[list[Text], Meta(min_length=1, max_length=MOST_PARKED_ON)]
    crowded: bool = False  # The worker has no room for this handler to wait in.


class WaitState(Reply):
    stopped: bool  # None of them can move, so the step's clock should not either.
    parkable: bool  # Nor will they for long.
    may_deadlock: bool = False  # One waits for a slot while this step holds another.


class Park(LeaseRequest):
    """Give up the lease, unless one of the children in `keys` has ended. It is woken `after` seconds at latest."""

    keys: Annotated[list[Text], Meta(min_length=1, max_length=MOST_PARKED_ON)]
    after: Seconds | None = None


class Parked(Reply):
    """If so the lease has gone, and the step is queued again when one of its children ends."""

    parked: bool


class ListChildren(LeaseRequest):
    cursor: Position = 0


class Child(Reply, omit_defaults=True):
    """A call that a handler made before it was replayed."""

    id: str
    target: str
    idempotency_key: str
    created_at: datetime
    finished_at: datetime | None = None
    wait_key: str | None = None
    prompt: str | None = None  # Of an approval, or the name of a signal.
    expected: bool = False  # Format 1 kept this here: the handler must make the call again.
    result: str | None = None  # If it has completed with a small one, as JSON, which saves asking for it.


class Children(Reply):
    items: list[Child]
    next_cursor: int | None = None


class Signal(StepRequest):
    """Sent to a root, it goes to any step of the run that waits for its name. A `key` makes it safe to repeat."""

    name: Text = "signal"
    data: msgspec.Raw = json_field(b"null")
    key: Text | None = None


class Decision(Reply):
    """`by` is None when nobody decided before the deadline."""

    approved: bool
    by: str | None = None
    comment: str | None = None

    def __bool__(self) -> bool:
        return self.approved


UNDECIDED = Decision(approved=False, comment="Nobody decided before the deadline.")


class Approval(Reply):
    """A question that the step `step_id` has put to a person, and what became of it."""

    id: str
    root_id: str
    step_id: str
    target: str
    prompt: str
    approvers: list[str]
    status: Literal["pending", "approved", "refused", "withdrawn"]
    created_at: datetime
    deadline_at: datetime | None
    decision: Decision | None
    data_json: msgspec.Raw = json_field(b"null", name="data")

    @property
    def data(self) -> Any:
        return payload.decode(self.data_json)


class Approvals(Reply):
    items: list[Approval]
    next_cursor: int | None = None


class ListApprovals(Request):
    """Pending approvals, oldest first; or with `decided`, the others, newest first."""

    root_id: Id | None = None
    decided: bool = False
    cursor: Position | None = None
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class Decide(Request):
    """The first decision stands."""

    approval_id: Id
    approved: bool
    comment: Prose | None = None
