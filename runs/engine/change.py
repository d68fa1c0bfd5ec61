"""What the changes to a step have in common."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from atfgraph.errors import ConflictError
from atfgraph.wire.fields import Done
from runs.engine.batcher import Job
from runs.engine.grants import Grant
from runs.engine.statement import sql

if TYPE_CHECKING:
    from runs.engine.service import Service

DONE = Done()


class Change(Job):
    step_id: str  # Changes to one step apply in the order of their arrival.
    root_id: str
    subject: str | None = None  # Lets many of this kind, for one step, share a commit if their subjects differ.
    follows = False  # It shares a commit with an earlier change to its step.
    body: msgspec.Raw | bytes | None = None  # The payload, or once a large one is stored, the reference to it.

    def __init__(self, service: "Service") -> None:
        self.service = service
        self.future = service.loop.create_future()

    def prepare(self) -> Sequence["Sequel"]:
        """Called before each try at its commit. Returns what else that commit must do."""
        return ()

    def discard_body(self) -> None:
        if self.body is not None and not self.in_doubt:
            self.service.payloads.discard(self.body)


class Sequel(Job):
    """A statement that follows the changes in their commit, so that the statements of every step need not include it.

    It must check that the change was applied. Its rows are steps that became ready, or that one has become due.
    """

    def __init__(self, service: "Service", statement: str, /, **parameters: Any) -> None:
        self.service = service
        self.statement = sql(statement)
        self.__dict__.update(parameters)

    def settle(self) -> None:
        for row in self.rows:
            if hasattr(row, "lane"):
                self.service.engine.news.ready(row.lane, row.slot)
            else:
                self.service.alarm.ring_within(0)

    def refuse(self, error: Exception) -> None:
        """The sweep makes up for one that was added by itself. Any other fails with its change."""


class Fenced(Change):
    """A change under a lease. Its statement returns no row for it if the lease has gone, or its run is being closed."""

    repeats: str | None = None  # How the attempt ended, if this very change had been applied before.
    _pause = 0.005

    def __init__(self, service: "Service", grant: Grant) -> None:
        super().__init__(service)
        self.grant = grant
        self.step_id = grant.step_id
        self.root_id = grant.root_id
        self.token = grant.token

    def settle(self) -> None:
        if self.rows:
            self.applied(self.rows[0])
        else:
            self.service.spawn(self._unmatched(), on_error=self.refuse)

    def applied(self, row: Any) -> None:
        raise NotImplementedError

    async def _unmatched(self) -> None:
        try:
            is_held = await explain(self.service, self.step_id, self.token, self.repeats)
        except ConflictError:
            self.discard_body()
            raise
        if is_held:  # Either the closing ends this step too, or it passes and the change then applies.
            await asyncio.sleep(self._pause)
            self._pause = min(self._pause * 2, 0.5)
            self.service.engine.add(self)
        else:
            self.discard_body()
            self.answer(DONE)


async def explain(service: "Service", step_id: str, token: str, repeats: str | None) -> bool:
    """Return True if the lease is held, False if the request repeats the one that ended it, or else refuse."""
    (row,) = await service.reader.run("read_refusals", step_id=step_id, token=token)
    if row.is_held:
        return True
    service.grants.forget(token)
    if repeats is not None and row.outcome == repeats:
        return False
    if row.outcome == "lease_lost":
        raise ConflictError(
            f"The lease on step {step_id} (attempt {row.number}) expired, so this write was discarded. "
            "Its worker was cut off from the server, or frozen, for longer than a lease lasts.",
            code="lease_lost",
        )
    ending = f": attempt {row.number} ended as {row.outcome}" if row.outcome else ""
    raise ConflictError(
        f"This lease on step {step_id} is not held{ending}. The write was discarded.",
        code="step_ended" if row.outcome in ("cancelled", "timed_out") else "lease_lost",
    )
