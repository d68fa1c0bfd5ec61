"""Wait durably, from a handler: for a time, a signal or an approval."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec.structs import replace

from atfgraph.errors import AtfgraphError
from atfgraph.handle import HOLD_SECONDS
from atfgraph.runtime.children import ask_for_child, outcome
from atfgraph.runtime.execution import Execution
from atfgraph.runtime.journal import SKIPPABLE
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.likeness import likeness
from atfgraph.wire.steps import Step
from atfgraph.wire.waits import AbandonWait, BeginWait, WaitKind


def wait_request(
    execution: Execution,
    kind: WaitKind,
    seconds: float | None,
    name: str = "",
    data: Any = None,
    approvers: Sequence[str] = (),
) -> BeginWait:
    if seconds is not None and math.isnan(seconds):
        raise AtfgraphError("A length of time cannot be NaN.", code="bad_option")
    body = payload.encode(data, "data")
    asked = str(seconds).encode() if kind == "sleep" else likeness(data)
    key = execution.journal.key(kind.encode(), name.encode(), asked, *map(str.encode, approvers))
    seconds = None if seconds is None else min(max(seconds, 0), 1e9)
    task, expected = execution.task, kind != "signal" and not key.startswith(SKIPPABLE)
    return BeginWait(
        task.step_id, task.lease_token, key, kind, name, seconds, body, list(approvers), HOLD_SECONDS, expected
    )


async def wait(
    execution: Execution,
    request: BeginWait,
    *,
    stops_clock: bool = True,
    begun: Callable[[Step], Awaitable[object]] | None = None,
) -> Step:
    """Return the wait's step once it has ended. `begun` is given that step as soon as it exists."""
    if request.key in execution.journal.given_up:
        await execution.give_up_again(request.key)
    if execution.expectations and request.expected:
        asked = f"{request.name!r} {bytes(request.data).decode()}"
        request.key = await execution.expectations.meet(request.kind, request.key, asked)
    if stops_clock:
        execution.clock.stop()
    try:
        if begun:
            await begun(await execution.write(ops.BEGIN_WAIT, replace(request, wait=0)))
        return await outcome(execution, request.key, request.key, ask_for_child(execution, ops.BEGIN_WAIT, request))
    except asyncio.CancelledError:
        execution.give_up(request.key, lambda: _abandon(execution, request))
        raise
    finally:
        if stops_clock:
            execution.clock.start()


def _abandon(execution: Execution, request: BeginWait) -> None:
    """Left open, it would take a signal that nobody then receives, or sit in the approvals inbox."""
    abandoned = execution.write(ops.ABANDON_WAIT, AbandonWait(request.step_id, request.lease_token, request.key))
    abandoned.add_done_callback(asyncio.Future.exception)  # If the lease has gone, the next write says so.
