"""Sessions: the list, and one session's turns and memory."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_GET

from atfgraph.errors import NotFound
from atfgraph.wire import operations as ops
from atfgraph.wire.steps import ListRuns
from runs.models import Step
from runs.operations import Peer, perform
from runs.operations.memory import session_scope
from runs.views.access import console_view
from runs.views.drawing import Context, page
from runs.views.memory import items_in
from runs.views.parameters import checked, number_in
from runs.views.payloads import inputs_and_results, payload_of

_MOST_TURNS_READ, _MOST_SESSIONS, _TURNS_A_PAGE = 1000, 50, 20


@require_GET
@console_view
async def sessions(request: HttpRequest, peer: Peer) -> HttpResponse:
    wanted = request.GET.get("id", "").strip()

    def context() -> Context:
        turns = Step.objects.filter(parent=None, session_id__isnull=False).order_by("-number")
        turns = turns.filter(session_id=wanted) if wanted else turns
        recent = turns.values("owner", "session_id", "target", "state", "created_at")[:_MOST_TURNS_READ]
        found: dict[Any, Any] = {}
        for turn in recent:
            found.setdefault((turn["owner"], turn["session_id"]), {**turn, "turns": 0})["turns"] += 1
        is_cut = len(recent) == _MOST_TURNS_READ or len(found) > _MOST_SESSIONS
        shown, erased = list(found.values())[:_MOST_SESSIONS], number_in(request.GET, "erased")
        return {"sessions": shown, "wanted": wanted, "is_cut": is_cut, "erased": erased}

    return await page(request, "runs/sessions.html", context)


@require_GET
@console_view
async def session(request: HttpRequest, peer: Peer) -> HttpResponse:
    session_id, owner = request.GET.get("id", ""), request.GET.get("caller", "")
    fields = {"session_id": session_id, "owner": owner, "cursor": request.GET.get("before"), "limit": _TURNS_A_PAGE}
    found = await perform(peer, ops.LIST_RUNS, checked(ListRuns, fields))
    if not (session_id and owner and found.items):
        raise NotFound("There is no such session.")

    def context() -> Context:
        ends = inputs_and_results([run.id for run in found.items])
        secrets = {run.id: peer.service.registry.secrets(run.target) for run in found.items}
        said = {(str(event.step_id), event.type): payload_of(event, secrets[str(event.step_id)]) for event in ends}
        return {
            "session_id": session_id,
            "owner": owner,
            "turns": [
                (run, said.get((run.id, "queued")), said.get((run.id, "completed"))) for run in found.items[::-1]
            ],
            "earlier": found.next_cursor,
            "memory": items_in(session_scope(owner, session_id)),
        }

    return await page(request, "runs/session.html", context)
