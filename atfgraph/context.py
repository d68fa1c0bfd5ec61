"""Tell code which step it runs in."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from atfgraph.errors import AtfgraphError

if TYPE_CHECKING:
    from atfgraph.agent import Agent
    from atfgraph.runtime.execution import Execution

P = ParamSpec("P")
T = TypeVar("T")

running: ContextVar["Execution | None"] = ContextVar("atfgraph_execution", default=None)
# Names a stretch of a handler that a replay may skip. Its calls are counted apart, so that the others keep their keys.
_skippable: ContextVar[str] = ContextVar("atfgraph_skippable", default="")
skippable_stretch = _skippable.get


@dataclass(slots=True)
class ExecutionContext:
    """The attempt that a handler is running as."""

    agent: "Agent"
    target: str
    step_id: str
    root_id: str
    parent_id: str | None
    session_id: str | None
    attempt: int
    caller: str
    idempotency_key: str  # The same in every attempt: pass it to whatever must not happen twice.
    cancelled: bool = False
    parking: bool = False  # The handler is being unwound for a long wait, and will be replayed after it.


def current_execution(needed_by: str) -> "Execution":
    execution = running.get()
    if execution is None:
        raise AtfgraphError(f"{needed_by} works only inside a skill or traversal.", code="no_context")
    return execution


def current_context() -> ExecutionContext:
    """Return the context of the handler that is running."""
    return current_execution("current_context()").context


def handlers_loop() -> asyncio.AbstractEventLoop | None:
    """Return the worker's loop to a sync handler, which is on a thread of its own, and None to everyone else."""
    execution = running.get()
    return execution.loop if execution and execution.loop is not asyncio._get_running_loop() else None


def on_handlers_loop(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Let a sync handler use the method from its thread, as in `asyncio.run(app.progress(…))`."""

    @functools.wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if (loop := handlers_loop()) is None:
            return await method(*args, **kwargs)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(method(*args, **kwargs), loop))

    return call


@contextmanager
def skippable(name: str) -> Iterator[None]:
    token = _skippable.set(_skippable.get() + name)
    try:
        yield
    finally:
        with suppress(ValueError):  # A task that is collected unfinished unwinds in another's context.
            _skippable.reset(token)


@asynccontextmanager
async def waiting() -> AsyncIterator[None]:
    """Free the handler's permit while it waits for something that other steps must bring about.

    Leaving the block may itself wait, for a permit. Outside a handler it does nothing.
    """
    execution = running.get()
    if execution is None:
        yield
        return
    execution.begin_wait()
    try:
        yield
    finally:
        await execution.end_wait()
