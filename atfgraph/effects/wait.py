"""Wait durably, from a handler: for a time, a signal or an approval."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.divergence import shown
from atfgraph.effects.child import Awaited, ChildCall
from atfgraph.errors import AtfgraphError
from atfgraph.handle import HOLD_SECONDS
from atfgraph.replay.content import content_of
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.steps import Step
from atfgraph.wire.waits import AbandonWait, BeginWait, WaitKind


class Wait(Awaited):
    """`seconds` is a sleep's length, or else the deadline. The target `notify` is told of an approval."""

    is_wait = is_durable = True

    def __init__(
        self,
        attempt: Attempt,
        kind: WaitKind,
        seconds: float | None,
        name: str = "",
        data: Any = None,
        approvers: Sequence[str] = (),
        notify: str | None = None,
    ) -> None:
        if seconds is not None and math.isnan(seconds):
            raise AtfgraphError("A length of time cannot be NaN.", code="bad_option")
        self.seconds, self.data, self._notify = seconds, data, notify
        task, length = attempt.task, None if seconds is None else min(max(seconds, 0), 1e9)
        body = payload.encode(data, "data")
        self.request = BeginWait(task.step_id, task.lease_token, "", kind, name, length, body, list(approvers))
        asked = content_of(float(length or 0) if kind == "sleep" else data)
        super().__init__(attempt, kind, name if kind == "signal" else "", name.encode(), asked, content_of(approvers))
        if kind == "sleep":  # A length that is worked out from the time of day differs, and means the same sleep.
            self.similar = self.digest()

    @property
    def awaits_step(self) -> bool:
        return super().awaits_step and self._notify is None

    def shown(self) -> str:
        return shown(self.request.data, self.request.name)

    def ask(self) -> None:
        request = replace(self.request, key=self.key, wait=0 if self._notify else HOLD_SECONDS)
        self.follow(self.attempt.write(ops.BEGIN_WAIT, request), self._tell if self._notify else self.answered)

    def _tell(self, step: Step) -> None:
        def told(_: object = None) -> None:
            self._notify = None
            self.answered(step)

        if step.is_finished or self._notify is None:
            told()
            return
        input = {"approval_id": step.id, "prompt": self.request.name, "data": self.request.data}
        notice = ChildCall(self.attempt, self._notify, input, name=step.id)
        notice.request.attached = False
        self.follow(notice.submit(0), told)

    def abandon(self) -> None:
        """Left open, it would take a signal that nobody then receives, or sit in the approvals inbox."""
        attempt, request = self.attempt, self.request
        if self.is_started or attempt.stored.child(self.key):
            abandoned = attempt.write(ops.ABANDON_WAIT, AbandonWait(request.step_id, request.lease_token, self.key))
            abandoned.add_done_callback(asyncio.Future.exception)  # If the lease has gone, the next write says so.
