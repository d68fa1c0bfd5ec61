"""Start a new run from where an old one failed."""

from collections.abc import Sequence

from atfgraph.errors import APIError, ConflictError
from atfgraph.wire.ids import derived_id
from atfgraph.wire.steps import Retry, Step, Submit
from atfgraph.wire.usage import Budget
from policies.orm import in_thread
from runs import models
from runs.engine.change import Sequel
from runs.engine.creating import NewRoot
from runs.engine.grants import Lineage, lineage_from
from runs.engine.reading import no_such_step
from runs.operations.admission import admit, permitted_route
from runs.operations.peer import Peer
from runs.operations.submit import as_seen_by
from runs.operations.visibility import visible_step
from runs.retries import successors


class _NewRetry(NewRoot):
    def prepare(self) -> Sequence[Sequel]:
        signals = Sequel(self.service, "copy_signals", step_id=self.id, retry_of=self.extras["retry_of"])
        return [*super().prepare(), signals]


def _leavings(root_id: str) -> tuple[models.Step, Budget | None]:
    limits = (
        models.Budget.objects.filter(step_id=root_id)
        .values_list("max_tokens", "max_cost", "max_model_calls", "max_steps")
        .first()
    )
    if (root := models.Step.objects.filter(id=root_id).first()) is None:
        raise no_such_step(root_id)  # It has just been erased.
    return root, Budget(*limits) if limits else None


def _refuse_if_retried(root_id: str) -> None:
    if successor := successors([root_id]).get(root_id):
        as_run = (
            f"as run {successor['id']}, which is {successor['state']}" if successor["id"] else "by a run since erased"
        )
        raise ConflictError(f"Run {root_id} has been retried already, {as_run}.", code="already_retried")


async def retry(peer: Peer, request: Retry) -> Step:
    """The new run has the old one's owner, so it keeps its session. Both that owner and whoever asks need the right."""
    service, asker = peer.service, peer.principal.caller
    step, _ = await visible_step(peer, request)
    if step.parent_id:
        raise APIError(f"Only a whole run can be retried. This step belongs to run {step.root_id}.")
    if not step.is_finished:
        raise ConflictError(f"Run {step.id} has not ended. Cancel it first.", code="run_unfinished")
    if request.once:
        await in_thread(_refuse_if_retried, step.id)
    old, budget = await in_thread(_leavings, step.id)
    input = await service.steps.input_of(step.id)
    if asker != step.owner:
        await permitted_route(service, asker, step.target, None, input)
    asked = Submit(
        step.target, input, session_id=step.session_id, priority=step.priority, labels=step.labels, budget=budget
    )
    # Two that both found no retry name the same new run, and so make one.
    asked.request_id = derived_id("retry", step.id, near=step.id) if request.once else request.request_id
    root = _NewRetry(service, step.owner, asked)
    root.key, root.extras["retry_of"] = str(old.key), step.id
    root.lineage = Lineage(
        priors=[step.id, *lineage_from(old.lineage).priors], redo_failures=request.failed_descendants
    )
    return await admit(as_seen_by(peer, root), None)
