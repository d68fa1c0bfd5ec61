"""Ask about cancelling or retrying many runs, and show how far the server has got with them."""

from uuid import UUID

from django.db.models import Q
from django.http import HttpRequest, HttpResponse, QueryDict
from django.views.decorators.http import require_GET, require_POST
from django_htmx.http import HTMX_STOP_POLLING

from atfgraph.wire import operations as ops
from atfgraph.wire.bulk import BulkAction, BulkRequest, CountBulk
from policies.orm import on_page_thread
from policies.principal import Principal
from runs import bulk_actions
from runs.operations import Peer, perform
from runs.views.access import console_view
from runs.views.drawing import page
from runs.views.filters import Filters
from runs.views.parameters import checked

_MOST_SHOWN = 5


@require_POST
@console_view
async def count(request: HttpRequest, peer: Peer) -> HttpResponse:
    """The filters are those in the form, which the list may not have caught up with."""
    is_selection = request.POST.get("scope") != "matching"
    fields = {
        "action": request.POST.get("action"),
        "filter": await on_page_thread(Filters(QueryDict() if is_selection else request.POST).wanted),
        "run_ids": request.POST.getlist("run") if is_selection else None,
    }
    bulk = await perform(peer, ops.COUNT_BULK, checked(CountBulk, fields))
    return await page(request, "runs/partials/bulk_question.html", {"bulk": bulk})


@require_POST
@console_view
async def start(request: HttpRequest, peer: Peer, bulk_id: UUID) -> HttpResponse:
    bulk = await perform(peer, ops.START_BULK, BulkRequest(str(bulk_id)))
    return await page(request, "runs/partials/bulk_action.html", {"bulk": bulk})


@require_POST
@console_view
async def stop(request: HttpRequest, peer: Peer, bulk_id: UUID) -> HttpResponse:
    await perform(peer, ops.STOP_BULK, BulkRequest(str(bulk_id)))
    return HttpResponse(status=204)


@require_GET
@console_view
async def progress(request: HttpRequest, peer: Peer, bulk_id: UUID) -> HttpResponse:
    bulk = await perform(peer, ops.GET_BULK, BulkRequest(str(bulk_id)))
    status = HTMX_STOP_POLLING if bulk.has_ended else 200
    return await page(request, "runs/partials/bulk_progress.html", {"bulk": bulk}, status)


def worth_showing(principal: Principal) -> list[BulkAction]:
    """Those under way, and this person's own that ended while no page was watching."""
    unheard_of = Q(state__in=("finished", "stopped"), caller=principal.caller, is_reported=False)
    found = bulk_actions.visible(principal).filter(Q(state="running") | unheard_of).order_by("-created_at")
    return [bulk_actions.shown(bulk) for bulk in found[:_MOST_SHOWN]]
