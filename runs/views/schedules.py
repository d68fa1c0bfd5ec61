"""The list of schedules, which the admin edits."""

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_GET

from nodes.models import Schedule
from runs.models import Step
from runs.operations import Peer
from runs.views.access import console_view
from runs.views.drawing import Context, page

_MOST = 200


@require_GET
@console_view
async def schedules(request: HttpRequest, peer: Peer) -> HttpResponse:
    def context() -> Context:
        found = list(Schedule.objects.defer("input").order_by("next_at", "name")[:_MOST])
        runs = Step.objects.filter(id__in=[each.last_run_id for each in found if each.last_run_id])
        states: dict[object, str] = dict(runs.values_list("id", "state"))
        return {"rows": [(each, states.get(each.last_run_id)) for each in found]}

    return await page(request, "runs/schedules.html", context)
