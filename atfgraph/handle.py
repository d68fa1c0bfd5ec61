"""Follow one step: its result, its events and its path."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec

from atfgraph.context import running, waiting
from atfgraph.errors import TraversalCancelled, TraversalFailed, TraversalTimedOut, WaitTimeout
from atfgraph.transport.channel import Channel, all_items
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.ids import new_id
from atfgraph.wire.steps import (
    TERMINAL,
    Cancel,
    Event,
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

HOLD_SECONDS = 60.0  # How long one request waits at the server before it is made again.
_GRACE_SECONDS = 0.5  # Past a timeout, for the server to say which step it was and why it waits.
_ENDINGS = {"failed": TraversalFailed, "cancelled": TraversalCancelled, "timed_out": TraversalTimedOut}


def hold_for(timeout: float | None) -> float:
    return HOLD_SECONDS if timeout is None else max(0.0, min(timeout, HOLD_SECONDS))


def result_of(step: Step) -> Any:
    """Return a finished step's result, or raise what it ended with."""
    if step.status == "completed":
        return payload.decode(step.result_json)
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
    channel: Channel, first: asyncio.Future[Step], timeout: float | None, authority: dict[str, Any]
) -> Step:
    """Wait for the reply to a request that was held for `hold_for(timeout)`, and keep asking until the step ends."""
    if timeout is None:
        step = await first
        while step.status not in TERMINAL:
            step = await channel.request(ops.GET_STEP, GetStep(step.id, wait=HOLD_SECONDS, **authority))
        return step
    loop = asyncio.get_running_loop()
    deadline, seen = loop.time() + timeout, None
    try:
        async with asyncio.timeout_at(deadline + _GRACE_SECONDS):
            seen = await first
            while seen.status not in TERMINAL and (left := deadline - loop.time()) > 0.01:
                seen = await channel.request(ops.GET_STEP, GetStep(seen.id, wait=hold_for(left), **authority))
    except TimeoutError:
        pass
    if seen is None:
        raise WaitTimeout(f"The server did not answer within {timeout:g} s. The step may still be running.")
    if seen.status in TERMINAL:
        return seen
    message = f"{seen.target} (step {seen.id}) had not ended after {timeout:g} s, and carries on."
    raise WaitTimeout(f"{message} {seen.waiting_on}" if seen.waiting_on else message, step_id=seen.id)


class Handle:
    """A step that has been accepted. Dropping the handle does not affect the step."""

    def __init__(self, channel: Callable[[], Channel], step_id: str, authority: dict[str, Any] | None = None) -> None:
        self.id = step_id
        self._channel = channel
        self._authority = authority or {}

    def __repr__(self) -> str:
        return f"Handle({self.id!r})"

    async def get(self) -> Step:
        """Return the step as it stands."""
        return await self._channel().request(ops.GET_STEP, GetStep(self.id, **self._authority))

    async def result(self, timeout: float | None = None) -> Any:
        """Wait for the result. At `timeout` this raises `WaitTimeout`, and the step carries on."""
        async with waiting():
            return result_of(await self._finished(timeout))

    async def _finished(self, timeout: float | None) -> Step:
        channel = self._channel()
        first = channel.request(ops.GET_STEP, GetStep(self.id, wait=hold_for(timeout), **self._authority))
        return await until_finished(channel, first, timeout, self._authority)

    def events(self, after: int = 0, *, subtree: bool = False) -> AsyncIterator[Event]:
        """Yield each event after the sequence number `after`, once, up to the terminal one.

        With `subtree`, those of the steps below come too, in the order of their commits, and `after` is a `cursor`.
        """
        return self._events(ListEvents(self.id, after=after, subtree=subtree, wait=HOLD_SECONDS, **self._authority))

    async def event_log(self, *, subtree: bool = False) -> list[Event]:
        """Return the events so far."""
        return [event async for event in self._events(ListEvents(self.id, subtree=subtree, **self._authority))]

    async def _events(self, request: ListEvents) -> AsyncIterator[Event]:
        while True:
            async with waiting():
                page = await self._channel().request(ops.LIST_EVENTS, request)
            for event in page.items:
                yield event
            if page.ended or not (request.wait or page.more):
                return
            request = msgspec.structs.replace(request, after=page.next_cursor)

    async def path(self, status: Status | None = None, target: str | None = None, *, waits: bool = False) -> Path:
        """Return the steps of the whole run, the root first. With `waits`, its sleeps, signals and approvals too."""
        request = GetPath(self.id, status=status, target=target, waits=waits, **self._authority)
        path = await self._channel().request(ops.GET_PATH, request)
        if path.next_cursor is not None:
            request.cursor, path.next_cursor = path.next_cursor, None
            path.items += await all_items(self._channel(), ops.GET_PATH, request)
        return path

    async def usage(self) -> Usage:
        """Total the model calls of the step and all below it."""
        return await self._channel().request(ops.GET_USAGE, StepRequest(self.id, **self._authority))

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

    async def signal(self, name: str, data: Any = None) -> None:
        """Send a signal, which is kept until `app.wait_for(name)` takes it."""
        request = Signal(self.id, name=name, data=payload.encode(data, "signal"), key=new_id(), **self._authority)
        if execution := running.get():  # So that a replay does not send it again.
            request.key = execution.task.idempotency_key + execution.journal.key(
                b"signal", self.id.encode(), name.encode()
            )
        await self._channel().request(ops.SIGNAL, request)

    async def retry(self, *, failed_descendants: bool = False) -> "Handle":
        """Start a new run, on today's code, that reuses every step which this one completed.

        With `failed_descendants`, completed steps that put up with failures below them run again too.
        """
        request = Retry(self.id, failed_descendants=failed_descendants, request_id=new_id())
        return Handle(self._channel, (await self._channel().request(ops.RETRY, request)).id)

    async def cancel(self, reason: str | None = None) -> Step:
        """Cancel the step and every unfinished step below it. A step that has ended keeps its outcome."""
        return await self._channel().request(ops.CANCEL, Cancel(self.id, reason=reason, **self._authority))
