"""Write a durable `progress` event from a handler."""

from typing import Any

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.effect import Effect
from atfgraph.replay.content import content_of
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.workers import Progress


class ProgressReport(Effect):
    is_optional = True

    def __init__(self, attempt: Attempt, data: Any) -> None:
        self.data, self._body = data, payload.encode(data, "progress data")
        super().__init__(attempt, "progress", "", content_of(data))
        self.shape = ",".join(map(str, data)).encode(errors="replace") if isinstance(data, dict) else b""
        self.similar = self.digest(b"", self.shape)  # The data may hold the time.

    def begin(self) -> None:
        if self.was_delivered:
            self.finish()
        else:
            task = self.attempt.task
            self.follow(
                self.attempt.write(ops.PROGRESS, Progress(task.step_id, task.lease_token, self._body, self.key))
            )
