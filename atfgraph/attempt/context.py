"""Tell code which step it runs in."""

import asyncio
import functools
import threading
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

from atfgraph.attempt.attempt import Attempt, running
from atfgraph.attempt.effect import Scope, scope
from atfgraph.errors import AtfgraphError
from atfgraph.replay.hooks import active, is_scheduled
from atfgraph.wire.ids import derived_id

P = ParamSpec("P")
T = TypeVar("T")

# Whatever inherits this was started by the program that serves, and so is outside every handler on purpose.
_is_outside: ContextVar[bool] = ContextVar("atfgraph_outside", default=False)
_serving_threads: Counter[threading.Thread] = Counter()


class ExecutionContext:
    """The attempt that a handler is running as."""

    def __init__(self, attempt: Attempt, within: Scope | None = None) -> None:
        task, self._attempt = attempt.task, attempt
        self.agent: Any = attempt.program.agent
        self.target, self.caller, self.attempt = task.target, task.caller, task.attempt
        self.step_id, self.root_id, self.parent_id = task.step_id, task.root_id, task.parent_id
        self.session_id = task.session_id
        while within and within.effect.kind != "once":
            within = within.effect.scope
        # The same in every attempt: pass it to whatever must not happen twice. Inside `once` it is that call's own.
        self.idempotency_key = derived_id(task.idempotency_key, within.effect.key) if within else task.idempotency_key

    @property
    def cancelled(self) -> bool:
        return self._attempt.is_cancelled

    @property
    def parking(self) -> bool:
        """Whether the handler is being unwound for a long wait, and will be replayed after it."""
        return self._attempt.is_parked

    def __repr__(self) -> str:
        return f"ExecutionContext({self.target}, step_id={self.step_id!r}, attempt={self.attempt})"


def current_attempt(needed_by: str) -> Attempt:
    attempt = attempt_if_any(needed_by)
    if attempt is None:
        raise AtfgraphError(f"{needed_by} works only inside a skill or traversal.", code="no_context")
    return attempt


def current_context() -> ExecutionContext:
    """Return the context of the handler that is running."""
    return ExecutionContext(current_attempt("current_context()"), scope.get())


def attempt_if_any(needed_by: str) -> Attempt | None:
    """Return the running attempt, or None outside handlers. A thread that may have lost its handler is refused."""
    attempt = running.get()
    if attempt is None and _serving_threads and not _is_outside.get():
        thread = threading.current_thread()
        if thread not in _serving_threads and thread is not threading.main_thread():
            raise AtfgraphError(
                f"{needed_by} was called on a thread that does not know which handler it works for. Start such a "
                "thread with asyncio.to_thread, or as pool.submit(contextvars.copy_context().run, function). "
                "To start a new run, use a Client.",
                code="no_context",
            )
    return attempt


def variables_for_handlers() -> Context:
    """Return this code's context variables, less any that say which handler it is part of."""
    context = copy_context()
    for variable in (running, scope, active):
        context.run(variable.set, None)
    return context


@contextmanager
def serving() -> Iterator[None]:
    """A worker runs on this thread."""
    _is_outside.set(True)
    _serving_threads[thread := threading.current_thread()] += 1
    try:
        yield
    finally:
        _serving_threads[thread] -= 1
        if not _serving_threads[thread]:
            del _serving_threads[thread]


def handlers_loop() -> asyncio.AbstractEventLoop | None:
    """Return the worker's loop to a sync handler, which is on a thread of its own, and None to everyone else."""
    attempt = running.get()
    return attempt.loop if attempt and attempt.loop is not asyncio._get_running_loop() else None


def on_handlers_loop(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Let a sync handler use the method from its thread, as in `asyncio.run(app.progress(…))`."""

    async def for_thread(work: Coroutine[Any, Any, T]) -> T:
        if is_scheduled() and (attempt := running.get()):
            attempt.scheduler.branches.share()
        return await work

    @functools.wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if (loop := handlers_loop()) is None:
            return await method(*args, **kwargs)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(for_thread(method(*args, **kwargs)), loop))

    return call


def from_handlers_loop(stream: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Let a sync handler read the stream on a loop of its own."""

    @on_handlers_loop
    async def following() -> T | None:
        return await anext(stream, None)

    @on_handlers_loop
    async def close() -> None:
        await stream.aclose()

    async def relayed() -> AsyncGenerator[T, None]:
        try:
            while (item := await following()) is not None:
                yield item
        finally:
            await close()

    return relayed() if handlers_loop() else stream


@asynccontextmanager
async def waiting() -> AsyncIterator[None]:
    """Free the handler's permit while the body of an effect waits for something that other steps must bring about.

    Leaving the block may itself wait, for a permit. Outside a handler it does nothing.
    """
    attempt = running.get()
    if attempt is None:
        yield
        return
    attempt.waits.begin()
    try:
        yield
    except asyncio.CancelledError:
        attempt.waits.end(at_once=True)
        raise
    except BaseException:
        await _permit_of(attempt)
        raise
    await _permit_of(attempt)


async def _permit_of(attempt: Attempt) -> None:
    if gate := attempt.waits.end():
        await asyncio.shield(gate)
