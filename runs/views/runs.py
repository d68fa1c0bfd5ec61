"""The list of runs."""

from typing import get_args

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_GET
from django_htmx.http import push_url

from atfgraph.errors import APIError
from atfgraph.wire.steps import Status
from policies.orm import on_page_thread
from runs.models import GuardrailFailure
from runs.operations import Peer
from runs.operations.inspection import runs_of
from runs.queries import matching_runs
from runs.retries import successors
from runs.views.access import console_view
from runs.views.bulk import worth_showing
from runs.views.causes import causes
from runs.views.charts import Chart, run_charts
from runs.views.costly import shared
from runs.views.drawing import Context, page
from runs.views.filters import PERIODS, Filters
from runs.views.holdups import holdups
from runs.views.parameters import held_ids, number_in

_A_PAGE = 50
_TUCKED_AWAY = {"session", "caller", "label", "guardrail", "until", "id"}


@require_GET
@console_view
async def runs(request: HttpRequest, peer: Peer) -> HttpResponse:
    filters, before, problem = Filters(request.GET), number_in(request.GET, "before"), None

    def find() -> tuple[list[tuple[str, int]], list[Chart]]:
        matching = matching_runs(peer.principal, filters.wanted())
        older = matching if before is None else matching.filter(number__lt=before)
        found = [(str(run_id), number) for run_id, number in older.values_list("id", "number")[: _A_PAGE + 1]]
        return found, shared(f"charts {filters.query}", lambda: run_charts(matching)) if found else []

    try:
        found, charts = await on_page_thread(find)
    except APIError as error:
        if error.status >= 500:
            raise
        found, charts, problem = [], [], error.message
    run_ids = list(dict.fromkeys([run_id for run_id, _ in found[:_A_PAGE]] + held_ids(request)[: 2 * _A_PAGE]))
    items = await runs_of(peer.service, await peer.service.steps.rows(run_ids))
    reasons = await holdups(peer.service, items) | await causes(peer.service, items)

    def context() -> Context:
        failures = GuardrailFailure.objects.filter(root_id__in=run_ids).order_by("root_id", "id").distinct("root_id")
        refusals = {str(each.root_id): each for each in failures}
        targets = sorted({route.target for route in peer.service.registry.routes("*")})
        retried = successors(run.id for run in items if run.is_finished)
        return {
            "rows": [(run, reasons.get(run.id, run), refusals.get(run.id), retried.get(run.id)) for run in items],
            # A live copy is shared between people, and the page keeps its own of these.
            "bulk_actions": [] if "X-Refresh" in request.headers else worth_showing(peer.principal),
            "older": found[_A_PAGE - 1][1] if len(found) > _A_PAGE else None,
            "before": before,
            "charts": charts,
            "filters": filters,
            "has_more_filters": bool(_TUCKED_AWAY & filters.given.keys()),
            "problem": problem,
            "states": get_args(Status),
            "periods": PERIODS,
            "targets": targets[:500],
            "labels": sorted({target.partition(".")[0] for target in targets})[:500],
        }

    response = await page(request, "runs/runs.html", context)
    # The form sends its empty fields too, which an address is better without.
    return push_url(response, f"{request.path}?{filters.query}".removesuffix("?"))
