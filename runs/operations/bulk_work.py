"""Work through a bulk action's runs. Doing one twice changes nothing, so any server can take up where another died."""

import asyncio
import time
from collections import defaultdict
from typing import NamedTuple
from uuid import UUID

from atfgraph.errors import AccessDenied, APIError, NotFound
from atfgraph.wire import operations as ops
from atfgraph.wire.steps import Cancel, Retry
from policies.callers import principal_named
from policies.orm import in_thread
from policies.principal import Principal
from runs import bulk_actions
from runs.engine.service import Service
from runs.models import BulkAction, BulkRun, Step
from runs.operations.cancel import cancel
from runs.operations.peer import Peer
from runs.operations.refusals import wrong_role
from runs.operations.retry import retry

_A_BATCH = 100
_LONGEST_PAUSE = 10.0  # The rate policy that it waits for may be lifted.


class _Batch(NamedTuple):
    bulk: BulkAction
    principal: Principal
    runs: list[BulkRun]
    roots: dict[object, Step]


async def work_through(service: Service, bulk_id: str) -> None:
    while (pause := await _do_batch(service, bulk_id, bulk_actions.ATTENDED_SECONDS)) is not None:
        await asyncio.sleep(pause)


async def take_over(service: Service, seconds: float) -> None:
    """Spend about this long on the actions whose server has gone."""
    deadline = time.monotonic() + seconds
    for bulk_id in await in_thread(bulk_actions.due):
        await service.pulse.beat()
        while time.monotonic() < deadline and await _do_batch(service, bulk_id, 0) == 0:
            pass


def _next_batch(bulk_id: str) -> _Batch | None:
    bulk = BulkAction.objects.filter(id=bulk_id, state="running").first()
    if bulk is None:
        return None
    try:
        principal = principal_named(bulk.caller)
        if principal.role not in ops.START_BULK.roles:
            raise wrong_role(principal, ops.START_BULK)
    except (AccessDenied, NotFound) as error:
        bulk_actions.stop(BulkAction.objects.all(), bulk_id, f"Stopped: {error.message}")
        return None
    # A session's turns are retried in their order, and cancelled from the last so that none starts on the way.
    runs = list(bulk.runs.filter(outcome=None).order_by("number" if bulk.action == "retry" else "-number")[:_A_BATCH])
    roots = Step.objects.filter(id__in=[run.run_id for run in runs]).only("owner", "session_id", "state", "finished_at")
    return _Batch(bulk, principal, runs, {root.id: root for root in roots})


async def _do_batch(service: Service, bulk_id: str, attended_seconds: float) -> float | None:
    """Return the seconds to wait before the next, or None if there is none."""
    if (batch := await in_thread(_next_batch, bulk_id)) is None:
        return None
    peer, holdups = Peer(service, batch.principal), list[APIError]()

    async def one_by_one(runs: list[BulkRun]) -> None:
        for run in runs:
            try:
                await _act(peer, batch.bulk, run, batch.roots.get(run.run_id))
            except APIError as error:
                if error.status in (429, 503):  # It passes, so the run keeps its place.
                    holdups.append(error)
                    return
                run.outcome, run.reason = "skipped" if error.code == "already_retried" else "refused", error.message

    lines: defaultdict[object, list[BulkRun]] = defaultdict(list)
    for run in batch.runs:
        root = batch.roots.get(run.run_id)
        lines[(root.owner, root.session_id) if root and root.session_id else run.run_id].append(run)
    await asyncio.gather(*map(one_by_one, lines.values()))
    pause = min((max(error.retry_after or 1, 0.1) for error in holdups), default=0)
    pause, holdup = min(pause, _LONGEST_PAUSE), f"Waiting: {holdups[0].message}" if holdups else None
    has_more = await in_thread(bulk_actions.note_outcomes, bulk_id, batch.runs, holdup, pause + attended_seconds)
    return pause if has_more else None


async def _act(peer: Peer, bulk: BulkAction, run: BulkRun, root: Step | None) -> None:
    run_id = str(run.run_id)
    if root is None:
        run.outcome, run.reason = "skipped", "It has been erased."
    elif bulk.action == "retry":
        asked = Retry(run_id, failed_descendants=bulk.failed_descendants or root.state == "completed", once=True)
        run.retry_id, run.outcome = UUID((await retry(peer, asked)).id), "done"
    else:
        state = root.state if root.finished_at else (await cancel(peer, Cancel(run_id))).status
        run.outcome, run.reason = ("done", None) if state == "cancelled" else ("skipped", f"It had ended as {state}.")
