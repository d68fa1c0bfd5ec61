"""The client for code that has no event loop, such as a script or a Django view."""

import functools
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

from atfgraph import blocking, client, handle
from atfgraph.targets import Target
from atfgraph.wire.operations import A, Operation, Q
from atfgraph.wire.steps import Event

__all__ = ["Client", "Handle"]

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: "Client | Handle", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._caller.wait(method(self._inner, *args, **kwargs))

    return call


def _starting(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, handle.Handle]],
) -> Callable[Concatenate[Any, P], "Handle"]:
    @functools.wraps(method)
    def call(self: "Client | Handle", /, *args: P.args, **kwargs: P.kwargs) -> "Handle":
        return Handle(self._caller.wait(method(self._inner, *args, **kwargs)), self._caller)

    return call


class Handle:
    """`atfgraph.Handle`, with methods that block."""

    def __init__(self, inner: handle.Handle, caller: blocking.Caller) -> None:
        self.id = inner.id
        self._inner = inner
        self._caller = caller

    def __repr__(self) -> str:
        return repr(self._inner)

    get = _blocking(handle.Handle.get)
    event_log = _blocking(handle.Handle.event_log)
    path = _blocking(handle.Handle.path)
    usage = _blocking(handle.Handle.usage)
    why = _blocking(handle.Handle.why)
    signal = _blocking(handle.Handle.signal)
    cancel = _blocking(handle.Handle.cancel)
    retry = _starting(handle.Handle.retry)

    @overload
    def result(self, timeout: float | None = None, *, returns: type[T]) -> T: ...

    @overload
    def result(self, timeout: float | None = None, *, returns: Any = None) -> Any: ...

    def result(self, timeout: float | None = None, *, returns: Any = None) -> Any:
        """Wait for the result: plain values, or one of the type that the step `returns`."""
        return self._caller.wait(self._inner.result(timeout, returns=returns))

    def events(self, after: int = 0, *, subtree: bool = False) -> Iterator[Event]:
        """Yield each event after the sequence number `after`, once, up to the terminal one."""
        events = self._inner.events(after, subtree=subtree)

        async def following() -> Event | None:
            return await anext(events, None)

        while event := self._caller.wait(following()):
            yield event


class Client:
    """`atfgraph.Client`, with methods that block. Threads may share one, and it still works after a fork."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        transport: str | None = None,
        connect_seconds: float = 10,
        reconnect_seconds: float = 120,
    ) -> None:
        self._inner = client.Client(
            url, api_key, transport=transport, connect_seconds=connect_seconds, reconnect_seconds=reconnect_seconds
        )
        self.url = self._inner.url
        self._caller = blocking.Caller()
        # A view that makes a client for each request, and never closes it, must not leak a socket each time.
        weakref.finalize(self._caller, blocking.start_on_each, self._caller.loops, self._inner.close).atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._caller.wait_on_each(self._inner.close)

    submit = _starting(client.Client.submit)
    get = _blocking(client.Client.get)
    runs = _blocking(client.Client.runs)
    discover = _blocking(client.Client.discover)
    approvals = _blocking(client.Client.approvals)
    decide = _blocking(client.Client.decide)
    turns = _blocking(client.Client.turns)
    delete_session = _blocking(client.Client.delete_session)

    @overload
    def traverse(
        self,
        target: Target,
        input: Any = None,
        timeout: float | None = None,
        *,
        returns: type[T],
        **options: Unpack[client.RunOptions],
    ) -> T: ...

    @overload
    def traverse(
        self,
        target: Callable[..., Awaitable[T]],
        input: Any = None,
        timeout: float | None = None,
        **options: Unpack[client.RunOptions],
    ) -> T: ...

    @overload
    def traverse(
        self,
        target: Callable[..., T],
        input: Any = None,
        timeout: float | None = None,
        **options: Unpack[client.RunOptions],
    ) -> T: ...

    @overload
    def traverse(
        self,
        target: Target,
        input: Any = None,
        timeout: float | None = None,
        *,
        returns: Any = None,
        **options: Unpack[client.RunOptions],
    ) -> Any: ...

    def traverse(
        self,
        target: Target,
        input: Any = None,
        timeout: float | None = None,
        *,
        returns: Any = None,
        **options: Unpack[client.RunOptions],
    ) -> Any:
        """Start a run and return its result: plain values, unless `target` is a handler or `returns` gives its type."""
        return self._caller.wait(self._inner.traverse(target, input, timeout, returns=returns, **options))

    def handle(self, step_id: str) -> Handle:
        return Handle(self._inner.handle(step_id), self._caller)

    def request(self, operation: Operation[Q, A], body: Q) -> A:
        """Perform any of `atfgraph.wire.operations`."""
        return self._caller.wait(self._inner.request(operation, body))
