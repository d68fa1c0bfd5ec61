"""What a button does: each asks for one operation."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect

from atfgraph.wire import operations as ops
from atfgraph.wire.memory import DeleteSession
from atfgraph.wire.nodes import Pause
from atfgraph.wire.steps import Cancel, Retry
from atfgraph.wire.waits import Decide
from runs.operations import Peer, perform
from runs.views.access import console_view
from runs.views.parameters import checked


def _done(message: str) -> HttpResponse:
    return HttpResponse(message, "text/plain; charset=utf-8")


@require_POST
@console_view
async def cancel(request: HttpRequest, peer: Peer, step_id: UUID) -> HttpResponse:
    step = await perform(peer, ops.CANCEL, Cancel(str(step_id)))
    return _done(f"Cancelled {step.target}." if step.status == "cancelled" else f"{step.target} had already ended.")


@require_POST
@console_view
async def retry(request: HttpRequest, peer: Peer, step_id: UUID) -> HttpResponse:
    asked = Retry(str(step_id), failed_descendants="descendants" in request.GET, once=True)
    return HttpResponseClientRedirect(reverse("runs:run", args=[(await perform(peer, ops.RETRY, asked)).id]))


@require_POST
@console_view
async def decide(request: HttpRequest, peer: Peer, approval_id: UUID) -> HttpResponse:
    fields = {name: request.POST.get(name) for name in ("approved", "comment")}
    approval = await perform(peer, ops.DECIDE, checked(Decide, fields | {"approval_id": str(approval_id)}))
    return _done(f"{approval.status.capitalize()}.")


@require_POST
@console_view
async def pause(request: HttpRequest, peer: Peer, is_paused: bool) -> HttpResponse:
    asked = checked(Pause, {"target": request.GET.get("target")})
    await perform(peer, ops.PAUSE if is_paused else ops.RESUME, asked)
    return _done(f"{'Paused' if is_paused else 'Resumed'} {asked.target}.")


@require_POST
@console_view
async def erase_session(request: HttpRequest, peer: Peer) -> HttpResponse:
    fields = {"session_id": request.GET.get("id"), "owner": request.GET.get("caller")}
    erased = await perform(peer, ops.DELETE_SESSION, checked(DeleteSession, fields))
    return HttpResponseClientRedirect(reverse("runs:sessions", query={"erased": erased.runs}))
