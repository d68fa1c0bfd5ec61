"""Cancelling or retrying many runs at once."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from atfgraph.wire.fields import Id, Position, Reply, Request
from atfgraph.wire.steps import RunFilter

Action = Literal["cancel", "retry"]
State = Literal["counted", "running", "finished", "stopped"]
Outcome = Literal["done", "skipped", "refused"]


class CountBulk(Request):
    """Fix the set of runs that an action is for. Nothing happens to them until it is started, within the hour."""

    action: Action
    filter: RunFilter
    run_ids: Annotated[list[Id], Meta(max_length=10_000)] | None = None  # Only these, of those that match.
    failed_descendants: bool = False  # For a retry: also redo the failures that completed steps put up with.


class BulkRequest(Request):
    bulk_id: Id


class BulkAction(Reply):
    """A fixed set of runs, and how far the server has got with it."""

    id: str
    action: Action
    caller: str
    scope: str  # Which runs were asked for, in words.
    state: State
    total: int
    already_retried: int  # How many more match, and were left out because another run has taken over their work.
    done: int
    skipped: int  # Those that had ended, been retried or been erased by their turn.
    refused: int
    first_refusal: str | None
    holdup: str | None  # Why it is waiting, or why it stopped.
    created_at: datetime

    @property
    def has_ended(self) -> bool:
        return self.state in ("finished", "stopped")

    @property
    def dealt_with(self) -> int:
        return self.done + self.skipped + self.refused

    @property
    def progress(self) -> str:
        verb, why = (
            ("Cancelled", "had already ended") if self.action == "cancel" else ("Retried", "no longer needed it")
        )
        sentences = [
            f"{verb} {self.done:,} of {self.total:,}.",
            self.skipped and f"{self.skipped:,} {why}.",
            self.refused and f"{self.refused:,} refused: {self.first_refusal}",
            self.holdup,
        ]
        return " ".join(each for each in sentences if each)


class ListBulkRuns(BulkRequest):
    cursor: Position = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 1000


class BulkRun(Reply):
    run_id: str
    outcome: Outcome | None  # None until its turn.
    retry_id: str | None
    reason: str | None  # Why it was skipped or refused.


class BulkRuns(Reply):
    items: list[BulkRun]
    next_cursor: int | None = None
