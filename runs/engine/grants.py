"""Remember the leases that are out, so that a worker's request can be judged before its commit."""

from collections.abc import Sequence
from typing import Any

import msgspec

from atfgraph.wire.workers import Task
from runs.engine.batcher import Batcher

_MOST = 200_000


class Lineage(msgspec.Struct, omit_defaults=True):
    """What a step has from those above it, and its own additions. Most steps have none of it."""

    budgets: list[str] = []  # The steps, from the root down, that have one.
    slots: dict[str, str] = {}  # For each group under a concurrency limit, the nearest step that is in it.
    priors: list[str] = []  # This same step in the runs that this one retries, newest first.
    redo_failures: bool = False
    trace: str | None = None
    shares_slot: bool = False  # Its own slot is not a lock, so parking gives it up.


PLAIN = Lineage()
_decode_lineage = msgspec.json.Decoder(Lineage).decode


def lineage_from(text: str | None) -> Lineage:
    return _decode_lineage(text) if text else PLAIN


class Grant(msgspec.Struct, gc=False):
    """Nothing here changes while the lease lasts. Whether it still does is for each statement to check."""

    step_id: str
    token: str
    worker_id: str
    root_id: str
    parent_id: str | None
    key: str
    depth: int
    target: str
    version: str
    caller: str
    owner: str
    session_id: str | None
    priority: int
    attempt: int
    generation: int
    max_attempts: int
    timeout_seconds: float | None
    woken: bool
    lineage: Lineage
    holder: str  # The key of the worker.

    @classmethod
    def from_row(cls, columns: Sequence[Any], holder: str) -> "Grant":
        """`columns` are those of `grant_columns.sql`."""
        return cls(*columns[:-1], lineage_from(columns[-1]), holder)  # type: ignore[call-arg]

    @property
    def node(self) -> str:
        return self.target.partition(".")[0]

    def task(self, input: msgspec.Raw) -> Task:
        return Task(
            self.step_id,
            self.token,
            self.target,
            self.root_id,
            self.parent_id,
            self.session_id,
            self.caller,
            self.key,
            self.depth,
            self.attempt,
            self.attempt > 1 or self.woken or bool(self.lineage.priors),
            self.timeout_seconds,
            input,
            self.woken,
            bool(self.lineage.budgets),
            self.lineage.trace,
            self.generation,
            bool(self.lineage.slots),
            self.lineage.shares_slot,
        )


class Grants:
    def __init__(self, reader: Batcher) -> None:
        self._reader = reader
        self._by_token: dict[str, Grant] = {}
        self.get = self._by_token.get

    def remember(self, grant: Grant) -> None:
        if len(self._by_token) >= _MOST:  # Leases that ended on other servers are never forgotten one by one.
            self._by_token.clear()
        self._by_token[grant.token] = grant

    def forget(self, token: str) -> None:
        self._by_token.pop(token, None)

    async def load(self, step_id: str, token: str) -> Grant | None:
        for row in await self._reader.run("read_grants", step_id=step_id, token=token):
            self.remember(grant := Grant.from_row(row[1:-1], row.holder))
            return grant
        return None
