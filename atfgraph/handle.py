"""Follow one step: its result, its events and its path."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextvars import Context
from typing import Any, TypeVar, overload

import msgspec

from atfgraph import hints
from atfgraph.attempt.attempt import Attempt, running
from atfgraph.attempt.context import on_handlers_loop, waiting
from atfgraph.attempt.effect import Effect, perform
from atfgraph.attempt.reads import recorded, request_id
from atfgraph.errors import TraversalCancelled, TraversalFailed, TraversalTimedOut, WaitTimeout
from atfgraph.replay.content import content_of
from atfgraph.transport.channel import Channel, all_items
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.ids import new_id
from atfgraph.wire.steps import (
    TERMINAL,
    Cancel,
    Event,
    Events,
    GetPath,
    GetStep,
    ListEvents,
    Path,
    Retry,
    Status,
    Step,
    StepError,
    StepRequest,
)
from atfgraph.wire.usage import Usage
from atfgraph.wire.waits import Signal

T = TypeVar("T")

HOLD_SECONDS = 60.0  # How long one request waits at the server before it is made again.
_GRACE_SECONDS = 0.5  # Past a timeout, for the server to say which step it was and why it waits.
_ENDINGS = {"failed": TraversalFailed, "cancelled": TraversalCancelled, "timed_out": TraversalTimedOut}


def hold_for(timeout: float | None) -> float:
    return HOLD_SECONDS if timeout is None else max(0.0, min(timeout, HOLD_SECONDS))


def result_of(step: Step) -> Any:
    return payload.decode(result_json_of(step))


def result_json_of(step: Step) -> msgspec.Raw:
    """Return a finished step's result, or raise what it ended with."""
    if step.status == "completed":
        return step.result_json
    error = step.error or StepError(step.status)
    detail = f"failed with {error.code}" if step.status == "failed" else f"ended as {step.status}"
    raise _ENDINGS[step.status](
        f"{step.target} {detail}: {error.message}",
        code=error.code,
        step_id=step.id,
        target=step.target,
        retryable=error.retryable,
        traceback=error.traceback,
        details=error.details,
    )


async def until_finished(
    channel: Channel, first: asyncio.Future[Step], timeout: float | None, asked: dict[str, Any]
) -> Step:
    """Wait for the reply to a request that was held for `hold_for(timeout)`, and keep asking until the step ends.

    `asked` has the other fields of those requests.
    """
    if timeout is None:
        step = await first
        while step.status not in TERMINAL:
            step = await channel.request(ops.GET_STEP, GetStep(step.id, wait=HOLD_SECONDS, **asked))
        return step
    loop = asyncio.get_running_loop()
    deadline, seen = loop.time() + timeout, None
    try:
        async with asyncio.timeout_at(deadline + _GRACE_SECONDS):
            seen = await first
            while seen.status not in TERMINAL and (left := deadline - loop.time()) > 0.01:
                seen = await channel.request(ops.GET_STEP, GetStep(seen.id, wait=hold_for(left), **asked))
    except TimeoutError:
        pass
    if seen is None:
        raise WaitTimeout(f"The server did not answer within {timeout:g} s. The step may still be running.")
    if seen.status in TERMINAL:
        return seen
    raise still_running(seen, timeout)


def still_running(step: Step, timeout: float) -> WaitTimeout:
    message = f"{step.target} (step {step.id}) had not ended after {timeout:g} s, and carries on."
    return WaitTimeout(f"{message} {step.waiting_on}" if step.waiting_on else message, step_id=step.id)


class SentSignal(Effect):
    """A signal from a handler, which neither a replay nor a retry sends again."""

    def __init__(self, attempt: Attempt, channel: Channel, request: Signal, data: Any) -> None:
        super().__init__(
            attempt, "signal to", request.name, request.step_id.encode(), request.name.encode(), content_of(data)
        )
        self.similar = self.digest(request.step_id.encode(), request.name.encode())  # The data may hold the time.
        self.request, self._channel = request, channel

    def begin(self) -> None:
        if self.was_delivered:
            self.finish()
        else:
            self.request.key = self.attempt.task.idempotency_key + self.key
            self.run(self._send, Context())

    async def _send(self) -> None:
        await self.after_tape()
        await self._channel.request(ops.SIGNAL, self.request)


class Handle:
    """A step that has been accepted. Dropping the handle does not affect the step.

    In a handler, what it says is recorded, and a replay is told the same.
    """

    def __init__(self, channel: Callable[[], Channel], step_id: str, authority: dict[str, Any] | None = None) -> None:
        self.id = step_id
        self._channel = channel
        self._authority = authority or {}

    def __repr__(self) -> str:
        return f"Handle({self.id!r})"

    @recorded
    async def get(self) -> Step:
        """Return the step as it stands."""
        return await self._channel().request(ops.GET_STEP, GetStep(self.id, **self._authority))

    @overload
    async def result(self, timeout: float | None = None, *, returns: type[T]) -> T: ...

    @overload
    async def result(self, timeout: float | None = None, *, returns: Any = None) -> Any: ...

    async def result(self, timeout: float | None = None, *, returns: Any = None) -> Any:
        """Wait for the result. At `timeout` this raises `WaitTimeout`, and the step carries on.

        It is plain values or, given the type that the step `returns`, one of that, with its secrets whole.
        """
        read = hints.reader(returns, f"result of step {self.id}")
        return read(await self._result(timeout, read is not payload.decode))

    @recorded
    async def _result(self, timeout: float | None, whole: bool) -> msgspec.Raw:
        channel = self._channel()
        asked: dict[str, Any] = self._authority | {"whole": whole}
        async with waiting():
            first = channel.request(ops.GET_STEP, GetStep(self.id, wait=hold_for(timeout), **asked))
            return result_json_of(await until_finished(channel, first, timeout, asked))

    def events(self, after: int = 0, *, subtree: bool = False) -> AsyncIterator[Event]:
        """Yield each event after the sequence number `after`, once, up to the terminal one.

        With `subtree`, those of the steps below come too, in the order of their commits, and `after` is a `cursor`.
        """
        return self._events(after, subtree, HOLD_SECONDS)

    async def event_log(self, *, subtree: bool = False) -> list[Event]:
        """Return the events so far."""
        return [event async for event in self._events(0, subtree, 0)]

    async def _events(self, after: int, subtree: bool, wait: float) -> AsyncIterator[Event]:
        while True:
            page = await self._page_of_events(after, subtree, wait)
            for event in page.items:
                yield event
            if page.ended or not (wait or page.more):
                return
            after = page.next_cursor

    @recorded
    async def _page_of_events(self, after: int, subtree: bool, wait: float) -> Events:
        request = ListEvents(self.id, after=after, subtree=subtree, wait=wait, **self._authority)
        async with waiting():
            return await self._channel().request(ops.LIST_EVENTS, request)

    @recorded
    async def path(self, status: Status | None = None, target: str | None = None, *, waits: bool = False) -> Path:
        """Return the steps of the whole run, the root first. With `waits`, its sleeps, signals and approvals too."""
        request = GetPath(self.id, status=status, target=target, waits=waits, **self._authority)
        path = await self._channel().request(ops.GET_PATH, request)
        if path.next_cursor is not None:
            request.cursor, path.next_cursor = path.next_cursor, None
            path.items += await all_items(self._channel(), ops.GET_PATH, request)
        return path

    @recorded
    async def usage(self) -> Usage:
        """Total the model calls of the step and all below it."""
        return await self._channel().request(ops.GET_USAGE, StepRequest(self.id, **self._authority))

    @recorded
    async def why(self) -> list[Step]:
        """Follow what the step is waiting on, down to the step that is really holding it up."""
        chain = [await self.get()]
        while (reason := chain[-1].waiting_on) and reason.reason in ("children", "session", "concurrency"):
            seen = {step.id for step in chain}  # Steps that hold slots can wait for each other.
            below = await asyncio.gather(
                *(Handle(self._channel, each, self._authority).get() for each in reason.step_ids if each not in seen)
            )
            if not below:
                break
            # A step that is getting on with its work explains less than one that is not.
            chain.append(min(below, key=lambda step: (step.is_finished, step.status == "running")))
        return chain

    @on_handlers_loop
    async def signal(self, name: str, data: Any = None) -> None:
        """Send a signal, which is kept until `app.wait_for(name)` takes it."""
        request = Signal(self.id, name=name, data=payload.write(data, "signal"), key=new_id(), **self._authority)
        if (attempt := running.get()) and not attempt.is_over:
            await perform(SentSignal(attempt, self._channel(), request, data))
        else:
            await self._channel().request(ops.SIGNAL, request)

    async def retry(self, *, failed_descendants: bool = False) -> "Handle":
        """Start a new run, on today's code, that reuses every step which this one completed.

        With `failed_descendants`, completed steps that put up with failures below them run again too.
        """
        return Handle(self._channel, await self._retry(failed_descendants))

    @recorded
    async def _retry(self, failed_descendants: bool) -> str:
        request = Retry(self.id, failed_descendants=failed_descendants, request_id=request_id())
        return (await self._channel().request(ops.RETRY, request)).id

    @recorded
    async def cancel(self, reason: str | None = None) -> Step:
        """Cancel the step and every unfinished step below it. A step that has ended keeps its outcome."""
        return await self._channel().request(ops.CANCEL, Cancel(self.id, reason=reason, **self._authority))
