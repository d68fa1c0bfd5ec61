"""Make a step's model call: reserved, counted and recorded, so that a replay pays for nothing twice."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from msgspec.structs import replace

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.divergence import SYSTEM_ADVICE
from atfgraph.attempt.effect import Body, issue
from atfgraph.effects.tokens import TokenLog, log_whole
from atfgraph.effects.usage import as_stored, count, note
from atfgraph.errors import HandlerError, ModelError, ModelNotConfigured, RateLimitExceeded
from atfgraph.guardrails.holding import held
from atfgraph.model import Delta, Reply
from atfgraph.model.meter import Meter
from atfgraph.model.question import Question
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.ids import new_id
from atfgraph.wire.usage import CallUsage
from atfgraph.wire.workers import RecordKind, ReserveModelCall, SaveRecord

_ERROR_FIELDS = ("message", "code", "status", "provider_code", "retryable", "retry_after")
_THROTTLE_FIELDS = ("message", "key", "retry_after")


class Exchange(msgspec.Struct, omit_defaults=True):
    """The record of a call. A failure has one too, or a replay could take another branch."""

    prompt: str
    attempt: int
    reply: Reply | None = None
    error: dict[str, Any] | None = None
    is_throttled: bool = False  # The error is that of a router's limiter.
    pieces: list[str] = []  # What the handler read of a stream. If there is a reply, the last came with it.
    is_text_shared: bool = False  # The reply's message has its text as content, which is not stored again.
    # Of a reply whose tools were started, which retries keep:
    generation: str = ""
    without_system: str = ""  # The digest of its question, but for the system text.
    tool_errors: dict[int, str] = {}  # What the model had been told of the tools that failed in the turn before.

    @property
    def text(self) -> str:
        return self.reply.text if self.reply and not self.pieces else "".join(self.pieces)

    def stored(self) -> msgspec.Raw:
        exchange = self
        if (reply := self.reply) and reply.text and reply.message.get("content") == reply.text:
            exchange = replace(self, reply=replace(reply, message=reply.message | {"content": ""}), is_text_shared=True)
        return msgspec.Raw(payload.to_json(exchange))

    @classmethod
    def loaded(cls, stored: msgspec.Raw) -> "Exchange":
        exchange = msgspec.json.decode(stored, type=cls)
        if exchange.reply and exchange.is_text_shared:
            exchange.reply.message["content"] = exchange.reply.text
        return exchange


class _KeptReplies:
    """The replies with tools that a step has from before and has not yet asked for again, by `without_system`."""

    def __init__(self, attempt: Attempt) -> None:
        self.unasked: dict[str, set[str]] = {}
        for record in attempt.stored.records.values():
            is_kept = record.kind in ("model", "held_model") and record.is_earlier
            if is_kept and (digest := Exchange.loaded(record.value).without_system):
                self.unasked.setdefault(digest, set()).add(record.key)
        history = attempt.stored.history
        self.asked_before = {each.content for each in history.earlier_calls} if history else set()


class ModelCall(Body):
    """One turn of a conversation. Its outcome is the `Reply` or, read in `pieces`, each `Delta` and then that.

    A later turn is known by the one before it, as all that the model has been told since is recorded too.
    """

    is_streamed = False  # Its text is logged as it comes.
    is_in_pieces = False
    may_use_tools = True
    _log: TokenLog | None = None
    _demand: asyncio.Future[None] | None = None
    _replayed: list[Delta] | None = None
    _failure: Exception | None = None

    def __init__(self, attempt: Attempt, question: Question, after: "ModelCall | None" = None) -> None:
        self.question, self._without_system = question, ""
        if after:
            super().__init__(attempt, "model", "", after.key.encode())
            self.own_key = f"{self.content}.1"
        else:
            self.parts = parts = question.parts()
            super().__init__(attempt, "model", "", str(parts).encode())
            self._without_system = self.digest(str(parts | {"system": ""}).encode())
        self.tool_errors: dict[int, str] = {}
        self._releases = held.get()

    def kept_tool_errors(self) -> dict[int, str]:
        """Return the failures that this turn's reply answered, if a retry has kept that reply."""
        record = self.attempt.stored.records.get(self.key)
        exchange = Exchange.loaded(record.value) if record else None
        return exchange.tool_errors if exchange and exchange.generation != self.attempt.generation else {}

    async def pieces(self) -> AsyncGenerator[Delta, None]:
        """The last delta carries the reply."""
        self.is_streamed = self.is_in_pieces = True
        performer = issue(self)
        try:
            while isinstance(outcome := await performer.receive(self), Delta):
                yield outcome
                self.attempt.require_lease()  # Else the text so far would pass for the whole.
        except GeneratorExit:  # The pieces that were read are its answer.
            self._leave(is_used=True, is_saved=True)
            raise
        finally:
            performer.close_call(self)
        yield Delta(self._exchange.pieces[-1] if self._exchange.pieces else outcome.text, outcome)

    def begin(self) -> None:
        if self._demand:
            self._demand.set_result(None)
        elif self._replayed is not None or self._find_record():
            self._replay()
        else:
            # A held prompt may quote an earlier reply, and it can end up in an error.
            prompt = self.question.opening() if self._releases is None else "a prompt that is withheld"
            self._exchange = Exchange(prompt, self.attempt.task.attempt)
            self._name = f"{self.key}:{self.attempt.task.lease_token}"  # With its place, it makes a call count once.
            self._meter = Meter(functools.partial(note, self.attempt, self._name))
            self.attempt.before_leaving[self._on_leaving] = None
            self.run(self._ask, self.context)

    # Replaying.

    def _find_record(self) -> bool:
        attempt = self.attempt
        if not attempt.stored.records:
            return False
        if _KeptReplies not in attempt.state:
            attempt.state[_KeptReplies] = _KeptReplies(attempt)
        kept: _KeptReplies = attempt.state[_KeptReplies]
        unasked = kept.unasked.get(self._without_system, set())
        if (record := attempt.stored.records.get(self.key)) is None:
            if unasked and not (self.is_replayed or self.content in kept.asked_before):
                raise HandlerError(
                    "This handler asked a model what it had asked before, but with another system=. The first reply "
                    f"has called tools, and a new one would call them again. {SYSTEM_ADVICE}",
                    code="replay_diverged",
                )
            return False
        unasked.discard(self.key)
        self._exchange = exchange = Exchange.loaded(record.value)
        # A reader keeps only the latest attempt's tokens, so this attempt needs its own.
        is_logged = exchange.attempt == attempt.task.attempt and exchange.generation in ("", attempt.generation)
        if self.is_streamed and not (is_logged and self._releases is None):
            log_whole(attempt, self.key, exchange.text, self._releases)
        pieces = exchange.pieces[: -1 if exchange.reply else None] if self.is_in_pieces else []
        self._replayed = [Delta(piece) for piece in reversed(pieces)]
        return True

    def _replay(self) -> None:
        exchange = self._exchange
        if self._replayed:
            self.finish(self._replayed.pop())
        elif exchange.reply:
            self.finish(exchange.reply)
        elif exchange.error:
            self.finish(None, (RateLimitExceeded if exchange.is_throttled else ModelError)(**exchange.error))
        else:
            self.read_too_far()

    def read_too_far(self) -> None:
        message = (
            "This handler read further into a model's stream than it did before it was replayed. "
            "Stop on what the text says, not on the time, or read the stream inside app.once."
        )
        self.finish(None, HandlerError(message, code="replay_diverged"))

    # Asking.

    async def _ask(self) -> Reply | None:
        exchange = self._exchange
        try:
            await self._reserve()
            exchange.reply = await (self._stream() if self.is_streamed else self.question.complete(self._meter))
        except (ModelError, RateLimitExceeded) as error:
            if isinstance(error, ModelNotConfigured):
                self._leave()
                raise
            exchange.is_throttled = isinstance(error, RateLimitExceeded)
            fields = _THROTTLE_FIELDS if exchange.is_throttled else _ERROR_FIELDS
            exchange.error = {name: getattr(error, name) for name in fields}
            await asyncio.shield(self._save())
            self._failure = error
            return None
        except Exception:
            self._leave()
            raise
        await asyncio.shield(self._save())
        if self.is_streamed and self._releases is not None:
            log_whole(self.attempt, self.key, exchange.text, self._releases)
        return exchange.reply

    def succeed(self, value: Any = None) -> None:
        """A provider's failure is in its record, and so need not be on the tape."""
        self.finish(value, None if value else self._failure)

    async def _reserve(self) -> None:
        if (task := self.attempt.task).has_budget:
            provider, model = self.question.provider, self.question.model
            request = ReserveModelCall(
                task.step_id, task.lease_token, new_id(), provider.model_name(model), provider.is_priced(model)
            )
            await self.attempt.write(ops.RESERVE_MODEL_CALL, request)

    async def _stream(self) -> Reply | None:
        self._log = log = TokenLog(self.attempt) if self._releases is None else None
        async with contextlib.aclosing(self.question.stream(self._meter)) as deltas:
            async for delta in deltas:
                if log:
                    log.add(delta)
                if self.is_in_pieces:
                    self._exchange.pieces.append(str(delta))
                    if delta.reply is None:
                        self._demand = self.attempt.loop.create_future()
                        self.finish(delta)
                        await self._demand
        return self._meter.reply

    def _save(self) -> "asyncio.Future[Any]":
        attempt, exchange = self.attempt, self._exchange
        self._close()
        if lasts := bool(self.may_use_tools and exchange.reply and exchange.reply.tool_calls):
            exchange.generation, exchange.without_system = attempt.generation, self._without_system
            exchange.tool_errors = self.tool_errors
        kind: RecordKind = "model" if self._releases is None else "held_model"
        task, usage = attempt.task, self._usage(is_answered=exchange.error is None)
        request = SaveRecord(task.step_id, task.lease_token, self.key, kind, exchange.stored(), usage, lasts)
        saved = attempt.write(ops.SAVE_RECORD, request)
        saved.add_done_callback(lambda _: self._count(usage) if saved.exception() else None)
        return saved

    # Leaving before the answer has come.

    def abandon(self) -> None:
        self._leave(is_saved=self.is_in_pieces)

    def _on_leaving(self, has_completed: bool) -> None:
        self._leave(is_used=has_completed and bool(self._exchange.pieces))

    def _leave(self, *, is_used: bool = False, is_saved: bool = False) -> None:
        if self._on_leaving in self.attempt.before_leaving and not self.attempt.is_over:
            if is_saved:
                self._save()
            else:
                self._close()
                self._count(self._usage(is_answered=is_used or self._meter.reply is not None))

    def _close(self) -> None:
        self.attempt.before_leaving.pop(self._on_leaving, None)
        if self._log:
            self._log.close()

    def _count(self, usage: dict[str, CallUsage]) -> None:
        """Count a call that leaves no record. If the lease has gone, the next write says so."""
        for key, call in () if self.attempt.is_over else usage.items():
            count(self.attempt, call, key).add_done_callback(asyncio.Future.exception)

    def _usage(self, *, is_answered: bool) -> dict[str, CallUsage]:
        """What has been sent, whether or not it has ended."""
        calls = [as_stored(usage) for usage in self._meter.calls]
        for call in calls[:-1] if is_answered else calls:
            call.cut_off = call.input_tokens is None
        return {f"{self._name}:{place}": call for place, call in enumerate(calls)}
