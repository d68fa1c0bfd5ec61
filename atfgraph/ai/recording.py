"""Make a step's model call: reserved, counted and recorded, so that a replay pays for nothing twice."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from atfgraph.ai.question import Question
from atfgraph.ai.tokens import TokenLog, log_whole
from atfgraph.errors import HandlerError, ModelError, ModelNotConfigured
from atfgraph.guardrails.holding import held
from atfgraph.model import Delta, Reply, TokenUsage
from atfgraph.model.meter import Meter
from atfgraph.runtime.execution import Execution
from atfgraph.runtime.expectations import MODEL
from atfgraph.runtime.journal import SKIPPABLE
from atfgraph.wire import operations as ops
from atfgraph.wire.fields import NULL
from atfgraph.wire.ids import new_id
from atfgraph.wire.usage import CallUsage
from atfgraph.wire.workers import RecordKind, RecordUsage, ReserveModelCall
from atfgraph.wording import first_line

_ERROR_FIELDS = ("message", "code", "status", "provider_code", "retryable", "retry_after")


class _Recorded(msgspec.Struct, omit_defaults=True):
    """A failure is recorded too, or a replay could take another branch. A retry asks afresh."""

    prompt: str
    attempt: int
    reply: Reply | None = None
    error: dict[str, Any] | None = None
    pieces: list[str] = []  # What the handler read of a stream that broke, or that it stopped reading.


class RecordedCall:
    def __init__(self, execution: Execution, question: Question) -> None:
        self._execution, self._question = execution, question
        self._key = execution.journal.key(b"model", question.identity())
        self._unanswered_key = f"{self._key}:unanswered"
        self._meter, self._counted = Meter(), 0
        self._is_held = held.get() is not None
        self._prompt = (
            "a prompt that is withheld"  # It may quote an earlier reply, and it can end up in an error.
            if self._is_held
            else first_line(repr(question.messages[-1].get("content"))[:700], 600)
        )

    async def deltas(self) -> AsyncGenerator[Delta, None]:
        """Yield the text, if it is streamed. The last delta carries the reply."""
        journal = self._execution.journal
        # From the start, so that what other branches get meanwhile is known to have raced with it.
        journal.ask()
        try:
            async with contextlib.aclosing(self._replay() if self._key in journal.records else self._ask()) as parts:
                async for last in parts:
                    if isinstance(last, Delta) and last.reply is None:
                        yield last
            if turn := journal.turn(self._key):
                await turn
        finally:
            journal.withdraw()
        if isinstance(last, Exception):
            raise last
        yield last

    async def _meet_expectations(self) -> None:
        if (expectations := self._execution.expectations) and not self._key.startswith(SKIPPABLE):
            await expectations.meet(MODEL, self._key, self._prompt)

    async def _ask(self) -> AsyncGenerator[Delta | ModelError, None]:
        """A failure is yielded, since it is an outcome too and must wait for its turn."""
        execution, question = self._execution, self._question
        if self._unanswered_key not in execution.journal.records:
            await self._meet_expectations()
        execution.require_lease()  # A call that could be neither recorded nor counted is not made.
        log = TokenLog(execution) if question.is_streamed and not self._is_held else None
        recorded, last, failure = _Recorded(self._prompt, execution.task.attempt), Delta(), None
        is_answered = True
        execution.before_leaving.append(self._count)
        try:
            await self._reserve()
            async with contextlib.aclosing(question.put(self._meter)) as deltas:
                async for last in deltas:
                    if log:
                        log.add(last)
                    if last.reply is None:
                        recorded.pieces.append(str(last))
                        yield last
            recorded.reply, recorded.pieces = last.reply, []
        except GeneratorExit:
            raise  # The pieces that were read are its answer.
        except BaseException as error:
            if not isinstance(error, ModelError) or isinstance(error, ModelNotConfigured):
                is_answered = False
                raise
            failure, recorded.error = error, {name: getattr(error, name) for name in _ERROR_FIELDS}
        finally:
            execution.before_leaving.remove(self._count)
            writes = [] if execution.is_over else self._write_down(recorded if is_answered else None, log)
        execution.require_lease()
        for write in reversed(writes):
            # Shielded, since a cancelled write that has not left yet is withdrawn.
            await asyncio.shield(write)
        if self._is_held:
            self._log_whole(recorded)
        yield failure or last

    async def _replay(self) -> AsyncGenerator[Delta | ModelError, None]:
        await self._meet_expectations()
        execution = self._execution
        recorded = msgspec.json.decode(execution.journal.records[self._key], type=_Recorded)
        # A reader keeps only the latest attempt's tokens, so this attempt needs its own.
        if self._is_held or recorded.attempt != execution.task.attempt:
            self._log_whole(recorded)
        for piece in recorded.pieces:
            yield Delta(piece)
        if recorded.error:
            yield ModelError(**recorded.error)
        elif recorded.reply:
            yield Delta(recorded.reply.text if self._question.is_streamed else "", recorded.reply)
        else:
            raise HandlerError(
                "This handler read further into a model's stream than it did before it was replayed. "
                "Stop on what the text says, not on the time, or read the stream inside app.once.",
                code="replay_diverged",
            )

    def _log_whole(self, recorded: _Recorded) -> None:
        if self._question.is_streamed:
            log_whole(self._execution, self._key, recorded.reply.text if recorded.reply else "".join(recorded.pieces))

    async def _reserve(self) -> None:
        if (task := self._execution.task).has_budget:
            provider, model = self._question.provider, self._question.model
            request = ReserveModelCall(
                task.step_id, task.lease_token, new_id(), provider.model_name(model), provider.is_priced(model)
            )
            await self._execution.write(ops.RESERVE_MODEL_CALL, request)

    def _write_down(self, recorded: _Recorded | None, log: TokenLog | None) -> "list[asyncio.Future[Any]]":
        """The record goes before the events, which is the order in which the server puts them in one commit."""
        if recorded is None:  # So that a woken handler may make the call again.
            saved = self._execution.save(self._unanswered_key, "outcome", NULL)
        else:
            kind: RecordKind = "held_model" if self._is_held else "model"
            saved = self._execution.save(self._key, kind, msgspec.Raw(msgspec.json.encode(recorded)))
        saved.add_done_callback(asyncio.Future.exception)
        if log:
            log.flush()
        return [saved, *self._count()]

    def _count(self) -> "list[asyncio.Future[Any]]":
        """Count what has been sent, whether or not it has ended."""
        writes = [count(self._execution, usage) for usage in self._meter.calls[self._counted :]]
        self._counted += len(writes)
        for write in writes:
            write.add_done_callback(asyncio.Future.exception)
        return writes


def count(execution: Execution, usage: TokenUsage, key: str | None = None) -> "asyncio.Future[Any]":
    """A call with a `key` counts once, however often it is sent."""
    model = "".join(filter(str.isprintable, usage.model))[:255] or "unknown"
    call = CallUsage(model, usage.input_tokens, usage.output_tokens, usage.cost)
    return execution.write(
        ops.RECORD_USAGE, RecordUsage(execution.task.step_id, execution.task.lease_token, call, key or new_id())
    )
