"""Follow a step that failed with its child down to where the failure began."""

import re
from collections.abc import Iterable

from atfgraph.wire.fields import ID_PATTERN
from atfgraph.wire.steps import StepError, StepSummary
from runs.engine.service import Service


def cause_id(error: StepError | None) -> str | None:
    """A handler may put anything in its error's details."""
    cause = error and error.details and error.details.get("cause")
    step_id = cause.get("step_id") if isinstance(cause, dict) else None
    return step_id if isinstance(step_id, str) and re.match(ID_PATTERN, step_id) else None


async def causes(service: Service, runs: Iterable[StepSummary]) -> dict[str, StepSummary]:
    """Return, by the id of each run, the step of it whose error to show in place of its own."""
    wanted = {step_id: run.id for run in runs if (step_id := cause_id(run.error))}
    rows = await service.steps.rows(list(wanted))
    return {
        row.root_id: service.steps.shown(StepSummary, row)
        for row in rows
        if row.error and row.root_id == wanted[row.id]
    }
