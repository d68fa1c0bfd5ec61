"""Make a step's model call: reserved, counted and recorded, so that a replay pays for nothing twice."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from atfgraph.ai.counting import as_stored, count, note
from atfgraph.ai.question import Question
from atfgraph.ai.tokens import TokenLog, log_whole
from atfgraph.errors import HandlerError, ModelError, ModelNotConfigured, RateLimitExceeded
from atfgraph.guardrails.holding import held
from atfgraph.model import Delta, Reply
from atfgraph.model.meter import Meter
from atfgraph.runtime.execution import Execution
from atfgraph.runtime.expectations import MODEL
from atfgraph.runtime.journal import SKIPPABLE
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.fields import NULL
from atfgraph.wire.ids import new_id
from atfgraph.wire.usage import CallUsage
from atfgraph.wire.workers import RecordKind, ReserveModelCall, SaveRecord

_ERROR_FIELDS = ("message", "code", "status", "provider_code", "retryable", "retry_after")
_THROTTLE_FIELDS = ("message", "key", "retry_after")
_PATIENCE_SECONDS = 2
_UNANSWERED = ":unanswered"


class _Recorded(msgspec.Struct, omit_defaults=True):
    """A failure is recorded too, or a replay could take another branch. A retry asks afresh."""

    prompt: str
    attempt: int
    reply: Reply | None = None
    error: dict[str, Any] | None = None
    is_throttled: bool = False  # The error is that of a router's limiter.
    given_up_after: float | None = None  # How long the handler had been running when it cancelled the call.
    pieces: list[str] = []  # What the handler read of a stream. If there is a reply, the last came with it.

    @property
    def text(self) -> str:
        return self.reply.text if self.reply and not self.pieces else "".join(self.pieces)


class RecordedCall:
    """One question, put by either `complete` or `stream`. `with self:` encloses the wait on the provider."""

    _log: TokenLog | None = None
    _failure: ModelError | RateLimitExceeded | None = None

    def __init__(self, execution: Execution, question: Question) -> None:
        self._execution, self._question = execution, question
        self._key = execution.journal.key(b"model", question.identity())
        self._name = f"{self._key}:{execution.task.lease_token}"  # With its place, it makes a call count once.
        self._meter = Meter(functools.partial(note, execution, self._name))
        self._is_held = held.get() is not None
        self._is_replayed = self._key in execution.journal.records
        # A held prompt may quote an earlier reply, and it can end up in an error.
        prompt = "a prompt that is withheld" if self._is_held else question.opening()
        self._recorded = _Recorded(prompt, execution.task.attempt)

    async def complete(self) -> Reply:
        journal = self._execution.journal
        # From the start, so that what other branches get meanwhile is known to have raced with it.
        journal.ask()
        try:
            await self._begin()
            if not self._is_replayed:
                with self:
                    await self._reserve()
                    self._recorded.reply = await self._question.complete(self._meter)
                await self._keep()
            elif self._recorded.given_up_after is not None:
                await self._await_cancel(self._recorded.given_up_after)
                return await RecordedCall(self._execution, self._question).complete()
            return await self._outcome()
        finally:
            journal.withdraw()

    async def stream(self) -> AsyncGenerator[Delta, None]:
        """The last delta carries the reply."""
        execution = self._execution
        execution.journal.ask()
        try:
            await self._begin()
            recorded = self._recorded
            if self._is_replayed:
                # A reader keeps only the latest attempt's tokens, so this attempt needs its own.
                if self._is_held or recorded.attempt != execution.task.attempt:
                    log_whole(execution, self._key, recorded.text)
                for piece in recorded.pieces[: -1 if recorded.reply else None]:
                    yield Delta(piece)
                if recorded.given_up_after is not None:
                    await self._await_cancel(recorded.given_up_after)
            else:
                self._log = log = None if self._is_held else TokenLog(execution)
                with self:
                    await self._reserve()
                    async with contextlib.aclosing(self._question.stream(self._meter)) as deltas:
                        async for delta in deltas:
                            if log:
                                log.add(delta)
                            recorded.pieces.append(str(delta))
                            if delta.reply is None:
                                yield delta
                    recorded.reply = self._meter.reply
                await self._keep()
                if self._is_held:
                    log_whole(execution, self._key, recorded.text)
            reply = await self._outcome()
        finally:
            execution.journal.withdraw()
        yield Delta(recorded.pieces[-1] if recorded.pieces else reply.text, reply)

    async def _begin(self) -> None:
        journal, expectations = self._execution.journal, self._execution.expectations
        is_expected = self._key not in journal.given_up and (
            self._is_replayed or self._key + _UNANSWERED not in journal.records
        )
        if expectations and is_expected and not self._key.startswith(SKIPPABLE):
            await expectations.meet(MODEL, self._key, self._recorded.prompt)
        if self._is_replayed:
            self._recorded = msgspec.json.decode(journal.records[self._key], type=_Recorded)

    async def _await_cancel(self, seconds: float) -> None:
        """Wait to be cancelled as before. Return once any timer that could do so must have run out."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds + _PATIENCE_SECONDS):
                await self._execution.give_up_again(self._key)

    async def _reserve(self) -> None:
        if (task := self._execution.task).has_budget:
            provider, model = self._question.provider, self._question.model
            request = ReserveModelCall(
                task.step_id, task.lease_token, new_id(), provider.model_name(model), provider.is_priced(model)
            )
            await self._execution.write(ops.RESERVE_MODEL_CALL, request)

    def __enter__(self) -> None:
        self._execution.require_lease()  # A call that could be neither recorded nor counted is not made.
        self._execution.before_leaving.append(self._leave_open)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        """A provider's failure is held back, since it is an outcome too and must wait for its turn."""
        execution = self._execution
        if isinstance(error, ModelError | RateLimitExceeded) and not isinstance(error, ModelNotConfigured):
            self._failure, self._recorded.is_throttled = error, isinstance(error, RateLimitExceeded)
            fields = _THROTTLE_FIELDS if self._recorded.is_throttled else _ERROR_FIELDS
            self._recorded.error = {name: getattr(error, name) for name in fields}
            return True
        if error is not None:
            execution.before_leaving.remove(self._leave_open)
            if not execution.is_over:
                if isinstance(error, GeneratorExit):  # The pieces that were read are its answer.
                    self._save_unawaited()
                else:
                    self._leave_open(has_completed=False)
                    if isinstance(error, asyncio.CancelledError):
                        self._recorded.given_up_after = execution.loop.time() - execution.started_at
                        execution.give_up(self._key, then=self._save_unawaited)
        return False

    def _save_unawaited(self) -> None:
        self._save().add_done_callback(asyncio.Future.exception)

    def _leave_open(self, has_completed: bool) -> None:
        if not has_completed:  # The mark lets a woken handler make the call again.
            self._execution.save_unawaited(self._key + _UNANSWERED, NULL)
        self._count(is_used=has_completed and bool(self._recorded.pieces))

    async def _keep(self) -> None:
        try:
            await self._save()
        except BaseException:  # It was refused or, being cancelled before it had left, withdrawn.
            if not self._execution.is_over:
                self._count()
            raise
        finally:
            self._execution.before_leaving.remove(self._leave_open)

    def _save(self) -> "asyncio.Future[Any]":
        if self._log:
            self._log.close()
        task, value = self._execution.task, msgspec.Raw(payload.to_json(self._recorded))
        kind: RecordKind = "held_model" if self._is_held else "model"
        usage = self._usage(is_answered=self._recorded.error is None)
        request = SaveRecord(task.step_id, task.lease_token, self._key, kind, value, usage)
        return self._execution.write(ops.SAVE_RECORD, request)

    def _count(self, *, is_used: bool = False) -> None:
        """Count a call that leaves no record. If the lease has gone, the next write says so."""
        if self._log:
            self._log.close()
        for key, call in self._usage(is_answered=is_used or self._meter.reply is not None).items():
            count(self._execution, call, key).add_done_callback(asyncio.Future.exception)

    def _usage(self, *, is_answered: bool) -> dict[str, CallUsage]:
        """What has been sent, whether or not it has ended."""
        calls = [as_stored(usage) for usage in self._meter.calls]
        for call in calls[:-1] if is_answered else calls:
            call.cut_off = call.input_tokens is None
        return {f"{self._name}:{place}": call for place, call in enumerate(calls)}

    async def _outcome(self) -> Reply:
        recorded = self._recorded
        if not (recorded.reply or recorded.error):
            raise HandlerError(
                "This handler read further into a model's stream than it did before it was replayed. "
                "Stop on what the text says, not on the time, or read the stream inside app.once.",
                code="replay_diverged",
            )
        if turn := self._execution.journal.turn(self._key):
            await turn
        if recorded.reply is None:
            raise self._failure or (RateLimitExceeded if recorded.is_throttled else ModelError)(**recorded.error or {})
        return recorded.reply
