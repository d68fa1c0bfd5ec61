"""What workers send and are sent."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from atfgraph.wire.fields import Count, Id, Name, Position, Reply, Request, Seconds, Text, Version, Wait, json_field
from atfgraph.wire.nodes import Definition
from atfgraph.wire.steps import Priority, StepError
from atfgraph.wire.usage import CallUsage

FORMAT = 2  # Of what the SDK stores for a replay.

# A `held_model` reply awaits its step's output guardrails: nobody sees it unless the step completes.
RecordKind = Literal["tape", "once", "join", "model", "held_model", "outcome"]


class RegisterWorker(Request):
    """Announce a process that serves a node. `worker_id` must be new for each process."""

    worker_id: Id
    node: Name
    capabilities: Annotated[list[Definition], Meta(max_length=10_000)]
    version: Version = "0.0.0"
    name: Text = "worker"
    capacity: Annotated[int, Meta(ge=1, le=1_000_000)] = 8


class Registered(Reply):
    """A worker that does not renew within `lease_seconds` loses all of its leases."""

    lease_seconds: float


class WorkerRequest(Request):
    worker_id: Id


class Claim(WorkerRequest):
    """Offer permits. An offer that waits or stands replaces the worker's previous one.

    With `received`, on the link, the offer stands and tasks are pushed: it is the number of tasks that the worker had
    been pushed on this link when it counted its permits.
    """

    permits: Count = 1
    deeper_than: Count | None = None  # The permits are lent, and serve only steps below this depth.
    received: Position | None = None
    wait: Wait = 0


class Task(Reply, omit_defaults=True):
    """One attempt at a step, under a lease."""

    step_id: str
    lease_token: str
    target: str
    root_id: str
    parent_id: str | None
    session_id: str | None
    caller: str
    idempotency_key: str
    depth: int
    attempt: int
    replay: bool  # The handler has run before, so the step may have records.
    timeout_seconds: float | None
    input: msgspec.Raw
    woken: bool = False  # It has been parked, so it must make the calls that it made before.
    has_budget: bool = False  # It must reserve each model call.
    trace: str | None = None
    generation: int = 0  # How many of its attempts have failed.
    has_slot: bool = False  # Under a concurrency limit, its own or that of a step above.
    shares_slot: bool = False  # It has one that is not a lock, and gives that up by being parked.


class Tasks(Reply):
    """`check_leases` says that a lease of this worker has gone: renewing tells it which."""

    items: list[Task]
    check_leases: bool = False


class Renew(WorkerRequest):
    """Extend every lease of the worker. The clocks of the steps in `stopped` are not running."""

    stopped: list[Id] = []
    extended: list[Id] = []  # These have waited, which did not count, so they get their timeout afresh.


class Leases(Reply):
    """The worker's leases as token → step. It must hand back any that it never received."""

    held: dict[str, str]


class LeaseRequest(Request):
    """A write by a worker. It is refused once the lease has gone."""

    step_id: Id
    lease_token: Id


class Suspend(LeaseRequest):
    warm: bool = False  # It is in a durable wait, or those below it are. To lose its lease then costs no recovery.


class SubmitChild(LeaseRequest):
    """Call a target from a step. A `key` that the step has used before returns that child."""

    key: Text
    target: Text
    input: msgspec.Raw = json_field(b"{}")
    version: Version | None = None
    priority: Priority | None = None
    attached: bool = True  # False lets the child run on after its parent has completed.
    join: Text | None = None
    delay: Seconds | None = None
    trace: Text | None = None
    wait: Wait = 0


class Progress(LeaseRequest):
    """Log an event. One with a `key` is written once, however often it is sent."""

    data: msgspec.Raw
    key: Text | None = None
    type: Literal["progress", "token"] = "progress"  # A token's data is its text.


class RecordUsage(LeaseRequest):
    """Count one model call, and log it as a progress event."""

    usage: CallUsage
    key: Text | None = None


class NoteModelCall(LeaseRequest):
    """Say that a call has left for `model`, or with none, that it was refused.

    If the server ends the attempt before `record_usage` is given the same `key`, it counts the call as cut off.
    """

    key: Text
    model: Text | None = None


class ReserveModelCall(LeaseRequest):
    """Ask whether the step's budgets allow one more model call."""

    key: Text
    model: Text
    is_priced: bool


class Sequence(Reply):
    sequence: int


class SaveRecord(LeaseRequest):
    """Keep a value for the handler's next run. The first value under a key stands.

    A model's reply can bring its `usage`: each call under the key that `record_usage` would be given.
    """

    key: Text
    kind: RecordKind
    value: msgspec.Raw
    usage: Annotated[dict[Text, CallUsage], Meta(max_length=100)] = {}
    lasts: bool = False  # It outlives a retry, whatever its kind.

    @property
    def outlives_retry(self) -> bool:
        """Any other record belongs to one generation of the handler."""
        return self.lasts or self.kind in ("once", "join")

    def counts(self) -> list[RecordUsage]:
        return [RecordUsage(self.step_id, self.lease_token, call, key) for key, call in self.usage.items()]


class Record(Reply, omit_defaults=True):
    """Besides what was saved, the server records each `addition` to memory, and which of those were `undone`."""

    key: str
    kind: str
    value: msgspec.Raw
    item: str | None = None  # Of an addition: the `tag` of its request.
    is_earlier: bool = False  # It is from before a retry, or outlives one.


class ListRecords(LeaseRequest):
    cursor: Position = 0


class Records(Reply):
    items: list[Record]
    next_cursor: int | None = None
    format: int = FORMAT  # The oldest in which this step, or one that it retries, was stored.


class Complete(LeaseRequest):
    result: msgspec.Raw = json_field(b"null")
    erases_tape: bool = False  # Nothing will replay it, and it may hold copies of what the handler read.


class Fail(LeaseRequest):
    """End the attempt. A retryable error queues the step again while `max_attempts` allows."""

    error: StepError
    retry_after: Seconds | None = None
