"""Record what a handler learns through a client or a handle."""

import functools
import typing
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec

from atfgraph.attempt.attempt import Attempt, running
from atfgraph.attempt.context import on_handlers_loop
from atfgraph.attempt.effect import Body, perform, scope
from atfgraph.replay.content import content_of
from atfgraph.wire import payload
from atfgraph.wire.ids import derived_id, new_id

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


class Read(Body):
    """Whatever `read` returns, which must be JSON of the type that `type_of` gives."""

    is_optional = True

    def __init__(
        self,
        attempt: Attempt,
        name: str,
        asked: Any,
        read: Callable[[], Awaitable[Any]],
        type_of: Callable[[], Any] = lambda: Any,
    ) -> None:
        super().__init__(attempt, "read", name, name.encode(), content_of(asked))
        self.asked, self._read, self._type_of = asked, read, type_of

    def begin(self) -> None:
        self.run(self._read, self.context)

    def encode(self, value: Any) -> bytes:
        return payload.to_json(value)

    def decode(self, text: msgspec.Raw) -> Any:
        return msgspec.json.decode(text, type=self._type_of())


def recorded(
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """In a handler, have a replay get what the method returned before. Its object is known by any `id`."""
    type_of = functools.cache(lambda: typing.get_type_hints(method)["return"])

    @on_handlers_loop
    async def record(attempt: Attempt, self: S, *args: Any, **kwargs: Any) -> Any:
        asked, read = (getattr(self, "id", None), args, kwargs), functools.partial(method, self, *args, **kwargs)
        return await perform(Read(attempt, method.__qualname__, asked, read, type_of))

    @functools.wraps(method)
    async def call(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        attempt = running.get()
        if attempt is None or attempt.is_over or scope.get():
            return await method(self, *args, **kwargs)
        value: T = await record(attempt, self, *args, **kwargs)
        return value

    return call


def request_id() -> str:
    """Return a new id or, in a method that is `recorded`, one that makes the request safe for a replay to repeat."""
    within = scope.get()
    if within is None or not isinstance(within.effect, Read):
        return new_id()
    return derived_id(within.effect.attempt.generation, within.effect.key)
