"""Tell the server of a step's model calls, and what they used."""

import asyncio
from typing import Any

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.effect import Effect
from atfgraph.model import TokenUsage, cost_of
from atfgraph.wire import operations as ops
from atfgraph.wire.ids import new_id
from atfgraph.wire.usage import CallUsage
from atfgraph.wire.workers import NoteModelCall, RecordUsage


def note(attempt: Attempt, name: str, place: int, model: str | None) -> None:
    """Only the server can count a call whose attempt it ends, as at a cancel or when this process has died."""
    if attempt.is_over:
        return
    channel, task = attempt.host.channel, attempt.task
    word = NoteModelCall(task.step_id, task.lease_token, f"{name}:{place}")
    if model is None:  # Sent until it arrives, or a call that no one bills might be counted.
        channel.request(ops.NOTE_MODEL_CALL, word).add_done_callback(asyncio.Future.exception)
    else:
        word.model = _stored_name(model)
        channel.notify(ops.NOTE_MODEL_CALL, word)


def _stored_name(model: str) -> str:
    return (model if model.isprintable() else "".join(filter(str.isprintable, model)))[:255] or "unknown"


def as_stored(usage: TokenUsage) -> CallUsage:
    return CallUsage(_stored_name(usage.model), usage.input_tokens, usage.output_tokens, usage.cost)


def count(attempt: Attempt, call: CallUsage, key: str) -> "asyncio.Future[Any]":
    """A call counts once under its `key`, however often it is sent."""
    return attempt.write(ops.RECORD_USAGE, RecordUsage(attempt.task.step_id, attempt.task.lease_token, call, key))


class OutsideUsage(Effect):
    """Count a model call that another library made."""

    is_optional = True

    def __init__(self, attempt: Attempt, usage: TokenUsage) -> None:
        self.figures = repr((usage.model, usage.input_tokens, usage.output_tokens, usage.cost)).encode()
        super().__init__(attempt, "usage", "", self.figures)
        usage.cost = cost_of(usage.model, usage) if usage.cost is None else usage.cost
        self._call = as_stored(usage)

    def begin(self) -> None:
        if self.was_delivered:
            self.finish()
        else:  # What the body of `once` or of a cache runs again has really been paid for again.
            self.follow(count(self.attempt, self._call, new_id() if self.scope else self.key))
