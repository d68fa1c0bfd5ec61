"""Call other targets from a handler, as children of its step."""

import asyncio
from typing import Any, TypeVar

import msgspec

from atfgraph import tracing
from atfgraph.context import on_handlers_loop
from atfgraph.errors import AccessDenied, APIError, NotFound, WaitTimeout
from atfgraph.handle import HOLD_SECONDS, Handle, hold_for, result_of, until_finished
from atfgraph.runtime.execution import Execution
from atfgraph.runtime.journal import SKIPPABLE
from atfgraph.runtime.refusals import recall_refusal, record_refusal
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.likeness import likeness
from atfgraph.wire.operations import Operation
from atfgraph.wire.steps import ENDED_ABOVE, GetStep, Step
from atfgraph.wire.waits import BeginWait
from atfgraph.wire.workers import SubmitChild

Q = TypeVar("Q", SubmitChild, BeginWait)


def child_request(
    execution: Execution, target: str, input: Any, version: str | None = None, key: str | None = None
) -> SubmitChild:
    input = {} if input is None else input
    body = payload.encode(input, "input")
    if key is None:
        key = execution.journal.key(b"call", target.encode(), (version or "").encode(), likeness(input))
        expected = not key.startswith(SKIPPABLE)
    else:
        key, expected = f"named:{key}", False
    task = execution.task
    trace = tracing.traceparent() if tracing.is_on() else task.trace  # A node that does not trace leaves no gap.
    return SubmitChild(task.step_id, task.lease_token, key, target, body, version, expected=expected, trace=trace)


async def call_child(execution: Execution, request: SubmitChild) -> Step:
    """Start an attached child, or find the one that an earlier run of the handler started, and return it once ended."""
    request.wait = HOLD_SECONDS
    if execution.expectations and request.expected:
        await execution.expectations.meet(request.target, request.key, bytes(request.input).decode())
    if request.key in execution.journal.given_up:
        await execution.give_up_again(request.key)
    try:
        return await outcome(execution, request.key, request.key, _send(execution, request))
    except asyncio.CancelledError:
        if not request.join:  # A join records what became of its calls.
            execution.give_up(request.key)
        raise
    except (AccessDenied, NotFound) as refusal:
        await record_refusal(execution, request.key, refusal)
        raise


async def submit_child(execution: Execution, request: SubmitChild) -> "ChildHandle":
    if execution.expectations and request.expected:
        await execution.expectations.meet(request.target, request.key, bytes(request.input).decode())
    try:
        step = await _send(execution, request)
    except (AccessDenied, NotFound) as refusal:
        await record_refusal(execution, request.key, refusal)
        raise
    return ChildHandle(execution, step.id, request.key)


def _send(execution: Execution, request: SubmitChild) -> asyncio.Future[Step]:
    if (refusal := recall_refusal(execution, request.key)) is None:
        return ask_for_child(execution, ops.SUBMIT_CHILD, request)
    refused: asyncio.Future[Step] = execution.loop.create_future()
    refused.set_exception(refusal)
    return refused


def ask_for_child(execution: Execution, operation: Operation[Q, Step], request: Q) -> asyncio.Future[Step]:
    known = None if execution.is_over or not execution.expectations else execution.expectations.recall(request.key)
    return known or execution.write(operation, request)


async def outcome(
    execution: Execution, key: str, child_key: str, first: asyncio.Future[Step], timeout: float | None = None
) -> Step:
    """Wait, without a permit, for the child that `first` is about to end, and for its turn in a replay."""
    journal = execution.journal
    journal.ask()
    execution.begin_wait(child_key)
    try:
        step = await until_finished(execution.host.channel, first, timeout, execution.authority)
        if step.error and step.status == "cancelled" and ENDED_ABOVE in (step.error.details or ()):
            execution.revoke()  # This step has ended too, and that news is still on its way.
            await asyncio.sleep(0)
        if execution.parking:  # If it has been parked, this outcome is for the replay.
            await asyncio.wait([execution.parking])
        if turn := journal.turn(key):
            await turn
        return step
    except APIError:
        if execution.parking:
            await asyncio.wait([execution.parking])
        raise
    finally:
        journal.withdraw()
        await execution.end_wait()


class ChildHandle(Handle):
    """A handle that is good for as long as the attempt that made it."""

    def __init__(self, execution: Execution, step_id: str, key: str) -> None:
        super().__init__(lambda: execution.host.channel, step_id, execution.authority)
        self._execution = execution
        self._key = key

    @on_handlers_loop
    async def result(self, timeout: float | None = None) -> Any:
        execution = self._execution
        key = execution.journal.key(b"result", self._key.encode())
        if key in execution.journal.given_up:
            await execution.give_up_again(key)
        if key not in execution.journal.records:
            first = self._channel().request(ops.GET_STEP, GetStep(self.id, wait=hold_for(timeout), **self._authority))
            try:
                return result_of(await outcome(execution, key, self._key, first, timeout))
            except asyncio.CancelledError:
                execution.give_up(key)
                raise
            except WaitTimeout as expired:
                reason = expired.message

        async def expiry() -> msgspec.Raw:
            return payload.encode(reason, "reason")

        # By a replay the child may have ended, but the handler acted on the wait's having run out.
        raise WaitTimeout(payload.decode(await execution.recorded(key, "outcome", expiry)), step_id=self.id)
