"""What is stored. The models own the schema; only the statements in `runs/engine/sql` change a step."""

from runs.models.bulk import BulkAction, BulkRun
from runs.models.live import Closing, Lease, Listener, OpenCall, Pulse, QueueEntry, Server, Tally, Turn
from runs.models.log import Attempt, Blob, ErasedRetry, Event, GuardrailFailure, ListedAttempt, ModelCall, Record
from runs.models.shared import Budget, Memory, MemoryFloor, RateBucket
from runs.models.step import Step
from runs.models.waits import Signal, Wait

__all__ = [
    "Attempt",
    "Blob",
    "Budget",
    "BulkAction",
    "BulkRun",
    "Closing",
    "ErasedRetry",
    "Event",
    "GuardrailFailure",
    "Lease",
    "ListedAttempt",
    "Listener",
    "Memory",
    "MemoryFloor",
    "ModelCall",
    "OpenCall",
    "Pulse",
    "QueueEntry",
    "RateBucket",
    "Record",
    "Server",
    "Signal",
    "Step",
    "Tally",
    "Turn",
    "Wait",
]
