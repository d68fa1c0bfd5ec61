"""The base of everything that a handler asks of the SDK, and the one way by which it is performed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any

import msgspec

from atfgraph.attempt import values
from atfgraph.attempt.attempt import Attempt
from atfgraph.replay.call import Call
from atfgraph.replay.hooks import active
from atfgraph.replay.keys import Occurrences, digest
from atfgraph.replay.scheduler import Scheduler

scope: ContextVar["Scope | None"] = ContextVar("atfgraph_scope", default=None)  # Set in the body of an effect.

_ABSENT = msgspec.Raw()


class _Observation(msgspec.Struct):
    value: msgspec.Raw = _ABSENT
    error: Any = None


class Effect(Call):
    """A subclass starts its work in `begin`, and ends it with `succeed` or `fail`.

    An error is always kept on the tape. A value is kept there if `encode` gives its JSON; otherwise the effect must
    get the same one again by itself, under its `key`.
    """

    own_key: str | None = None  # If it is not stored under its id.
    _work: asyncio.Future[Any] | None = None
    _body_scope: "Scope | None" = None

    def __init__(self, attempt: Attempt, kind: str, name: str, *content: bytes) -> None:
        self.attempt, self.scope = attempt, scope.get()
        self.kind = kind
        super().__init__(kind, name, self.digest(*content))

    def digest(self, *content: bytes) -> str:
        return digest(self.scope.effect.key.encode() if self.scope else b"", self.kind.encode(), *content)

    @property
    def key(self) -> str:
        return self.own_key or self.id

    @property
    def awaits_step(self) -> bool:
        return self._body_scope is not None and self._body_scope.awaits_step

    def begin(self) -> None:
        raise NotImplementedError

    def encode(self, value: Any) -> bytes | None:
        return None

    def decode(self, text: msgspec.Raw) -> Any:
        return msgspec.json.decode(text)

    def start(self) -> None:
        try:
            if self.observed is None or not self.recall(self.observed):
                self.begin()
        except Exception as error:
            self.fail(error)

    def recall(self, observed: str) -> bool:
        """Finish as an earlier pass did, if that can be read."""
        seen = msgspec.json.decode(observed, type=_Observation)
        try:
            self.finish(self.decode(seen.value)) if seen.error is None else self.finish(None, values.read(seen.error))
        except values.UnrecordableError:
            return False
        return True

    def succeed(self, value: Any = None) -> None:
        if self.scope is None and self.observed is None and (text := self.encode(value)) is not None:
            self.observed, self.is_newly_observed = observed_value(text), True
        self.finish(value)

    def fail(self, error: BaseException) -> None:
        if self.scope is None and self.on_finish and isinstance(error, Exception):
            self.observed, self.is_newly_observed = observed_error(error), True
        self.finish(None, error)

    def follow(self, reply: asyncio.Future[Any], then: Callable[[Any], None] | None = None) -> None:
        """Succeed with the server's reply, or `then` go on with it."""

        def answered(_: object) -> None:
            if reply.cancelled():
                return
            try:
                (then or self.succeed)(reply.result())
            except Exception as error:
                self.fail(error)

        self._work = reply
        reply.add_done_callback(answered, context=self.attempt.host.hooks.neutral)

    def run(self, body: Callable[[], Awaitable[Any]], context: Context) -> None:
        """Succeed with what `body` returns. It runs in a task of its own, and a replay sees nothing of what it does."""

        async def work() -> None:
            try:
                self.succeed(await body())
            except GeneratorExit:
                raise
            except BaseException as error:
                self.fail(error)

        self._body_scope = Scope(self)
        context.run(active.set, None)
        context.run(scope.set, self._body_scope)
        self._work = self.attempt.loop.create_task(work(), context=context)

    async def after_tape(self) -> None:
        """What a body does outside cannot be taken back, so the order that led to it is stored first."""
        self.attempt.scheduler.tape.save_if_urgent()
        if (write := self.attempt.tape_write) and not write.done():
            await asyncio.shield(write)

    def stop(self) -> None:
        if self._work:
            self._work.cancel()
            self._work = self._body_scope = None


class Body(Effect):
    """An effect whose work is code that runs with the context variables of its caller."""

    def __init__(self, attempt: Attempt, kind: str, name: str, *content: bytes) -> None:
        super().__init__(attempt, kind, name, *content)
        self.context = copy_context()


def observed_value(text: bytes) -> str:
    return (b'{"value":%b}' % text).decode()


def observed_error(error: BaseException) -> str:
    return msgspec.json.encode({"error": values.written(error)}).decode()


class Scope:
    """Performs the calls that the body of an effect makes. They are named under it, and nothing orders them."""

    def __init__(self, effect: Effect) -> None:
        self.effect = effect
        self._occurrences: Occurrences | None = None
        self._open: set[Call] = set()

    @property
    def awaits_step(self) -> bool:
        return bool(self._open) and all(call.awaits_step for call in self._open)

    def issue(self, call: Call) -> None:
        self._occurrences = self._occurrences or Occurrences()
        call.take_name(call.content, self._occurrences.take(call.content))
        call.on_finish = _wake
        self._open.add(call)
        self.effect.attempt.nested[call] = None

    async def receive(self, call: Call) -> Any:
        call.waiter = self.effect.attempt.loop.create_future()
        Context().run(call.start)
        try:
            await call.waiter
        except asyncio.CancelledError:
            if not self.effect.attempt.is_over:
                Context().run(call.abandon)
            raise
        return call.result()

    def close_call(self, call: Call) -> None:
        call.on_finish = call.waiter = None
        self._open.discard(call)
        self.effect.attempt.nested.pop(call, None)
        call.stop()


def _wake(call: Call) -> None:
    if call.waiter and not call.waiter.done():
        call.waiter.set_result(None)


def issue(effect: Effect) -> Scheduler | Scope:
    """Open an effect, and return what to receive its outcomes from and to close it with."""
    attempt = effect.attempt
    attempt.require_lease()
    if attempt.adapt:
        attempt.adapt(effect)
    performer = effect.scope or attempt.scheduler
    performer.issue(effect)
    return performer


async def perform(effect: Effect) -> Any:
    """Return the effect's outcome: its own or, in a replay, the one that it had before."""
    performer = issue(effect)
    try:
        return await performer.receive(effect)
    finally:
        performer.close_call(effect)
