"""Tell the server which steps are waiting without a permit, and which of those are warm."""

import asyncio
import functools
from contextvars import Context
from enum import Enum, auto
from typing import Any, cast

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.permits import Holder, Standing
from atfgraph.errors import APIError
from atfgraph.transport.connection import Connection
from atfgraph.wire import operations as ops
from atfgraph.wire.workers import LeaseRequest, Suspend

_LOOK_SECONDS = 0.05


class _State(Enum):
    RUNNING = auto()
    WAITING = auto()
    WARM = auto()


def _state_of(attempt: Attempt) -> _State:
    if attempt.standing is not Standing.RELEASED and attempt.standing is not Standing.RESUMING:
        return _State.RUNNING
    return _State.WARM if attempt.is_warm else _State.WAITING


class Presence:
    """The worker counts its own permits, so no handler waits for these reports, and a short wait makes none."""

    def __init__(self, connection: Connection) -> None:
        self.moved: set[Holder] = set()
        self._connection = connection
        self._reported: dict[Attempt, _State] = {}  # Of those that the server does not take to be running.
        self._unreported: set[Attempt] = set()
        self._noticed: set[Attempt] = set()  # Those of them that were waiting at the last look.
        self._timer: asyncio.TimerHandle | None = None

    def forget(self, attempt: Attempt) -> None:
        self._reported.pop(attempt, None)
        self._unreported.discard(attempt)

    def update(self) -> None:
        """Called before each frame, which a resumption then shares with whatever the handler does next."""
        while self.moved:
            attempt = cast(Attempt, self.moved.pop())
            # The step above it gives its own permit up only once the server knows that this one is warm.
            if attempt in self._reported or (attempt.is_warm and attempt.task.parent_id):
                self._report(attempt)
            elif attempt.is_over or _state_of(attempt) is _State.RUNNING:
                self._unreported.discard(attempt)
            else:
                self._unreported.add(attempt)
        if self._timer is None and self._unreported:
            self._noticed = set(self._unreported)
            self._timer = Context().run(self._connection.loop.call_later, _LOOK_SECONDS, self._look)

    def _look(self) -> None:
        self._timer = None
        for attempt in self._noticed & self._unreported:
            self._report(attempt)
        self._noticed = set()
        self._connection.nudge()

    def _report(self, attempt: Attempt) -> None:
        state, task = _state_of(attempt), attempt.task
        self._unreported.discard(attempt)
        if attempt.is_over or state is self._reported.get(attempt, _State.RUNNING):
            return
        if state is _State.RUNNING:
            before = self._reported.pop(attempt)
            reply = self._connection.request(ops.WORKER_RESUME, LeaseRequest(task.step_id, task.lease_token))
        else:
            before = self._reported[attempt] = state
            request = Suspend(task.step_id, task.lease_token, state is _State.WARM)
            reply = self._connection.request(ops.WORKER_SUSPEND, request)
        reply.add_done_callback(functools.partial(self._answered, attempt, before))

    def _answered(self, attempt: Attempt, before: _State, reply: asyncio.Future[Any]) -> None:
        error = reply.exception()
        if isinstance(error, APIError) and error.code == "capacity_exhausted":
            self._connection.loop.call_later(_LOOK_SECONDS, self._try_again, attempt, before)

    def _try_again(self, attempt: Attempt, before: _State) -> None:
        if not attempt.is_over:
            self._reported.setdefault(attempt, before)
            self.moved.add(attempt)
            self._connection.nudge()
