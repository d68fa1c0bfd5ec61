"""Keep the worker's leases alive, and its list of them equal to the server's."""

import asyncio
import contextlib
import time
from collections import deque

from atfgraph.attempt.attempt import Attempt
from atfgraph.transport.connection import Connection
from atfgraph.wire import operations as ops
from atfgraph.wire.workers import LeaseRequest, Renew
from atfgraph.worker.claims import Claims


class Leases:
    def __init__(self, connection: Connection, worker_id: str, claims: Claims) -> None:
        self.held: dict[str, Attempt] = {}  # By token, until the server has acknowledged the outcome.
        self.seconds = 15.0
        self.renewed_at = time.monotonic()
        self.disowned: deque[str] = deque(maxlen=10_000)  # Handed back unseen: not to be run if they turn up after all.
        self._connection = connection
        self._worker_id = worker_id
        self._claims = claims
        self._due = asyncio.Event()
        self._missing: set[str] = set()
        self._missing_since = 0.0
        self._polls_then: set[object] = set()

    def check_soon(self) -> None:
        self._due.set()

    def renewal(self) -> Renew:
        request, now = Renew(self._worker_id), time.monotonic()
        for attempt in self.held.copy().values():
            if attempt.is_warm:  # The server has been told so, and has stopped its clock.
                continue
            if attempt.runner is None or (attempt.deadline and attempt.deadline.is_stopped):
                request.stopped.append(attempt.task.step_id)
            elif attempt.deadline and attempt.deadline.needs_extension(now):
                request.extended.append(attempt.task.step_id)
        return request

    async def keep(self) -> None:
        """Renew until cancelled or refused. An outage only delays a renewal: it stops no handler."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._transit_seconds if self._missing else self.seconds / 4):
                    await self._due.wait()
            self._due.clear()
            asked_at, held = time.monotonic(), self.held.copy()
            reply = await self._connection.request(ops.RENEW, self.renewal())
            self.renewed_at = asked_at
            self._claims.refresh()
            for token in held.keys() - reply.held.keys():
                held[token].revoke()
            self._disown(
                {token: step for token, step in reply.held.items() if token not in held and token not in self.held}
            )

    @property
    def _transit_seconds(self) -> float:
        return min(1.0, self.seconds / 4)

    def _disown(self, unknown: dict[str, str]) -> None:
        """Hand back steps that were claimed for this worker and never arrived, once they cannot be on their way."""
        self._missing &= unknown.keys()
        overdue = time.monotonic() - self._missing_since > self._transit_seconds * 0.9
        if self._missing and overdue and not self._polls_then & self._claims.polls.keys():
            for token in self._missing:
                self.disowned.append(token)
                reply = self._connection.request(ops.HAND_BACK, LeaseRequest(unknown.pop(token), token))
                reply.add_done_callback(asyncio.Future.exception)  # A refusal means that the lease has gone anyway.
            self._missing = set()
        if not self._missing:
            self._missing, self._missing_since = set(unknown), time.monotonic()
            self._polls_then = set(self._claims.polls)
