"""Let a handler that has nothing to do for long leave its worker."""

import asyncio
import functools
import itertools
from typing import TYPE_CHECKING

from atfgraph.errors import ConflictError
from atfgraph.runtime.idleness import is_idle
from atfgraph.runtime.permits import Standing
from atfgraph.wire import operations as ops
from atfgraph.wire.waits import MOST_PARKED_ON, CheckWait, Parked

if TYPE_CHECKING:
    from atfgraph.runtime.execution import Execution

PARK_SECONDS = 1.0


def naming_waits(execution: "Execution", most: int) -> CheckWait:
    task, keys = execution.task, list(itertools.islice(execution.awaited.values(), most))
    return CheckWait(task.step_id, task.lease_token, keys, crowded=execution.standing is Standing.LENDING)


def park_if_idle(execution: "Execution") -> None:
    """The lease goes first and the handler is unwound after, so that its `finally` blocks can write nothing."""
    if execution.is_over or execution.parking or not 0 < len(execution.awaited) <= MOST_PARKED_ON:
        return
    is_quiet = execution.loop.time() - execution.stirred_at >= PARK_SECONDS - 0.01
    if is_quiet and not execution.before_leaving and is_idle(execution, execution.awaited):
        execution.mark_progress()
        execution.parking = execution.write(ops.PARK, naming_waits(execution, MOST_PARKED_ON))
        execution.parking.add_done_callback(functools.partial(_answered, execution))


def _answered(execution: "Execution", asked: asyncio.Future[Parked]) -> None:
    error = asked.exception()
    if isinstance(error, ConflictError) or (error is None and asked.result().parked):
        execution.revoke()
    execution.parking = None
