"""Log streamed text as `token` events, a batch at a time."""

import asyncio

from atfgraph.attempt.attempt import Attempt
from atfgraph.guardrails.holding import Release
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.ids import new_id
from atfgraph.wire.workers import Progress

_BATCH_SECONDS = 0.05


class TokenLog:
    """The stream never waits for it. A step's requests keep their order, so the events still precede its result."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._pieces: list[str] = []
        self._timer: asyncio.Handle | None = None

    def add(self, text: str) -> None:
        self._pieces.append(text)
        if self._timer is None:  # At once, but with whatever else has already arrived.
            self._timer = self._attempt.loop.call_soon(self._tick)

    def _flush(self) -> None:
        if self._pieces:
            _write(self._attempt, "".join(self._pieces), new_id())
            self._pieces.clear()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._flush()

    def _tick(self) -> None:
        self._timer = self._attempt.loop.call_later(_BATCH_SECONDS, self._tick) if any(self._pieces) else None
        self._flush()


def log_whole(attempt: Attempt, call_key: str, text: str, releases: list[Release] | None) -> None:
    """Log text that was not logged as it came, once for each attempt: now, or when the output guardrails pass."""
    key = f"{call_key}:{attempt.task.attempt}"

    async def release(result: bytes) -> None:
        # Only text that is in the result has been checked: the handler may have dropped a draft, or redacted it.
        if bytes(payload.encode(text.strip(), "text"))[1:-1] in result:
            _write(attempt, text, key)

    if releases is None:
        _write(attempt, text, key)
    else:
        releases.append(release)


def _write(attempt: Attempt, text: str, key: str) -> None:
    if text and not attempt.is_over:
        task = attempt.task
        event = Progress(task.step_id, task.lease_token, payload.encode(text, "text"), key, "token")
        # A lost lease shows at the next write, and a full log is no reason to lose the reply.
        attempt.send(ops.PROGRESS, event).add_done_callback(asyncio.Future.exception)
