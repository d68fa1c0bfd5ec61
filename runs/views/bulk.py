"""Cancel or retry many runs, a batch to a request, so that the page can show progress and stop."""

import asyncio
from typing import Literal

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.views.decorators.http import require_POST

from atfgraph.errors import APIError
from atfgraph.wire import operations as ops
from atfgraph.wire.fields import Count, Id, Position, Prose, Request
from atfgraph.wire.ids import derived_id, new_id
from atfgraph.wire.steps import Cancel, Retry
from policies.orm import on_page_thread
from policies.principal import Principal
from runs.models import Step
from runs.operations import Peer, perform
from runs.operations.table import check_role
from runs.queries import unfinished_ids
from runs.views.access import console_view
from runs.views.drawing import page
from runs.views.filters import Filters
from runs.views.parameters import checked

_A_BATCH = 100


class Job(Request):
    """All that there is to know of it travels with each request. It has a `token` once it has been counted."""

    action: Literal["cancel", "retry"]
    scope: Literal["selected", "matching"]
    run: list[Id] = []
    filters: Prose = ""
    token: Id | None = None
    before: Position = 2**62
    total: Count = 0
    done: Count = 0
    refused: Count = 0
    reason: Prose = ""


def _remaining(job: Job, principal: Principal) -> QuerySet[Step]:
    filters = Filters(QueryDict(job.filters if job.scope == "matching" else ""))
    runs = filters.runs(principal).filter(number__lt=job.before)
    if job.scope == "selected":
        runs = runs.filter(id__in=job.run)
    if job.action == "cancel":
        return runs.filter(id__in=unfinished_ids())
    if job.scope == "selected" or filters.given.get("status") == "completed":
        return runs.filter(finished_at__isnull=False)
    return runs.filter(finished_at__isnull=False, error__isnull=False)


def _count(job: Job, principal: Principal) -> None:
    """Runs that start after this, retries among them, are not part of the job."""
    job.before = (_remaining(job, principal).values_list("number", flat=True).first() or 0) + 1
    job.total, job.token = _remaining(job, principal).count(), new_id()


async def _do_batch(job: Job, peer: Peer) -> bool:
    """Return whether there is more to do."""

    async def act(run_id: str) -> None:
        try:
            if job.action == "cancel":
                await perform(peer, ops.CANCEL, Cancel(run_id))
            else:
                request_id = derived_id("retry", str(job.token), run_id, near=job.token)
                await perform(peer, ops.RETRY, Retry(run_id, failed_descendants=run_id in whole, request_id=request_id))
            job.done += 1
        except APIError as error:
            job.refused, job.reason = job.refused + 1, job.reason or error.message

    batch = await on_page_thread(
        lambda: list(_remaining(job, peer.principal).values_list("id", "number", "state")[: _A_BATCH + 1])
    )
    whole = {str(run_id) for run_id, _, state in batch if state == "completed"}
    await asyncio.gather(*(act(str(run_id)) for run_id, _, _ in batch[:_A_BATCH]))
    if len(batch) > _A_BATCH:
        job.before = batch[_A_BATCH - 1][1]
    return len(batch) > _A_BATCH


@require_POST
@console_view
async def bulk(request: HttpRequest, peer: Peer) -> HttpResponse:
    fields = {name: request.POST.get(name) for name in Job.__struct_fields__} | {"run": request.POST.getlist("run")}
    job = checked(Job, fields)
    check_role(peer.principal, ops.CANCEL if job.action == "cancel" else ops.RETRY)
    if job.token is None:
        await on_page_thread(_count, job, peer.principal)
        stage = "asking" if job.total else "nothing"
    else:
        stage = "going" if await _do_batch(job, peer) else "ended"
    carried = [(name, getattr(job, name)) for name in Job.__struct_fields__ if name != "run"]
    context = {"job": job, "stage": stage, "carried": carried + [("run", each) for each in job.run]}
    return await page(request, "runs/partials/bulk.html", context)
