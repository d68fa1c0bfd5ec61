"""Tell the server of a step's model calls, and what they used."""

import asyncio
from typing import Any

from atfgraph.model import TokenUsage
from atfgraph.runtime.execution import Execution
from atfgraph.wire import operations as ops
from atfgraph.wire.usage import CallUsage
from atfgraph.wire.workers import NoteModelCall, RecordUsage


def note(execution: Execution, name: str, place: int, model: str | None) -> None:
    """Only the server can count a call whose attempt it ends, as at a cancel or when this process has died."""
    if execution.is_over:
        return
    channel, task = execution.host.channel, execution.task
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


def count(execution: Execution, call: CallUsage, key: str) -> "asyncio.Future[Any]":
    """A call counts once under its `key`, however often it is sent."""
    return execution.write(ops.RECORD_USAGE, RecordUsage(execution.task.step_id, execution.task.lease_token, call, key))
