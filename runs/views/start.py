"""Start a run from a form, or from the input of an earlier step."""

import msgspec
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_http_methods

from atfgraph.errors import APIError
from atfgraph.wire import operations as ops
from atfgraph.wire.ids import new_id
from atfgraph.wire.marks import RETYPE, is_masked
from atfgraph.wire.steps import StepRequest, Submit
from policies.orm import on_page_thread
from runs.operations import Peer, perform
from runs.operations.refusals import check_role
from runs.operations.visibility import visible_step
from runs.views.access import console_view
from runs.views.drawing import page
from runs.views.input_form import StartForm
from runs.views.parameters import checked

_MOST_BYTES_INDENTED = 50_000


@require_http_methods(["GET", "POST"])
@console_view
async def start(request: HttpRequest, peer: Peer, target: str) -> HttpResponse:
    check_role(peer, ops.SUBMIT)
    registry, version = peer.service.registry, request.GET.get("version")
    if (route := registry.find(target, version)) is None:
        raise registry.unknown(target, version)
    earlier = b""
    if "from" in request.GET and request.method == "GET":
        step, _ = await visible_step(peer, checked(StepRequest, {"step_id": request.GET["from"]}))
        earlier = bytes(registry.secrets(step.target).input.shown(await peer.service.steps.input_of(step.id)))

    def read() -> tuple[StartForm, Submit | None]:
        # An earlier input stays JSON: fields could not tell a null, an empty text and a missing key apart.
        schema = None if request.GET.keys() & {"from", "json"} else route.definition.input_schema
        text = msgspec.json.format(earlier) if 0 < len(earlier) < _MOST_BYTES_INDENTED else earlier
        form = StartForm(schema, request.POST or None, {"json": text.decode(errors="replace") or "{}"})
        if not form.is_valid():
            return form, None
        fields = {"session_id": form.cleaned_data["session"], "request_id": request.POST.get("request_id")}
        asked = checked(Submit, fields | {"target": target, "version": version})
        asked.input = form.input()
        if "from" in request.GET and is_masked(bytes(asked.input)):
            form.add_error(None, RETYPE)
            return form, None
        return form, asked

    form, asked = await on_page_thread(read)
    if asked:
        try:
            return redirect("runs:run", (await perform(peer, ops.SUBMIT, asked)).id)
        except APIError as error:
            form.add_error(None, error.message)
    workers = registry.live_workers(target, route.version)
    context = {"form": form, "route": route, "workers": workers, "request_id": new_id(), "live_url": ""}
    return await page(request, "runs/start.html", context)
