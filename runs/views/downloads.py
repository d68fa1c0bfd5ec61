"""Serve a stored value or a whole run as JSON."""

from collections.abc import AsyncIterator
from typing import Any
from uuid import UUID

import msgspec
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.views.decorators.http import require_GET

from atfgraph.errors import NotFound
from atfgraph.wire import operations as ops
from atfgraph.wire.secrets import NOWHERE, Places
from atfgraph.wire.steps import GetPath, Path, StepError
from atfgraph.wording import first_line
from policies.orm import on_page_thread
from runs.models import Event
from runs.operations import Peer, perform
from runs.views.access import console_view
from runs.views.causes import cause_id
from runs.views.drawing import page
from runs.views.memory import current_items
from runs.views.panel import model_replies
from runs.views.payloads import Payload, inputs_and_results

_STEPS_A_READ = 200


def _as_file(name: str) -> dict[str, str]:
    return {"Content-Type": "application/json", "Content-Disposition": f'attachment; filename="{name}.json"'}


async def _shown(peer: Peer, stored: bytes, secrets: Places) -> msgspec.Raw:
    return secrets.shown(await peer.service.payloads.load(stored))


async def _serve(
    request: HttpRequest, peer: Peer, found: QuerySet[Any], column: str, name: str, secrets: Places = NOWHERE
) -> HttpResponse:
    """htmx gets a preview, and a link gets the file."""
    stored = await on_page_thread(found.values_list(column, flat=True).first)
    if stored is None:
        raise NotFound("There is no such value.")
    body = bytes(await _shown(peer, bytes(stored), secrets))
    if "HX-Request" in request.headers:
        return await page(request, "partials/payload.html", {"payload": Payload(body, request.get_full_path())})
    return HttpResponse(body, headers=_as_file(name))


@require_GET
@console_view
async def event(request: HttpRequest, peer: Peer, step_id: UUID, sequence: int) -> HttpResponse:
    found = Event.objects.filter(step_id=step_id, sequence=sequence)
    about = await on_page_thread(found.values_list("step__target", "type").first)
    target, type = about or ("", "")
    secrets = peer.service.registry.secrets(target).of_event(type)
    return await _serve(request, peer, found, "body", f"{step_id}-{sequence}", secrets)


@require_GET
@console_view
async def reply(request: HttpRequest, peer: Peer, step_id: UUID, record_id: int) -> HttpResponse:
    return await _serve(request, peer, model_replies(step_id).filter(id=record_id), "body", f"{step_id}-reply")


@require_GET
@console_view
async def memory(request: HttpRequest, peer: Peer) -> HttpResponse:
    items = await on_page_thread(current_items, request.GET.get("scope", ""))
    return await _serve(request, peer, items.filter(key=request.GET.get("key", "")), "value", "memory")


@require_GET
@console_view
async def run(request: HttpRequest, peer: Peer, step_id: UUID) -> StreamingHttpResponse:
    async def read(cursor: int) -> Path:
        return await perform(peer, ops.GET_PATH, GetPath(str(step_id), waits=True, cursor=cursor, limit=_STEPS_A_READ))

    async def pieces(path: Path) -> AsyncIterator[bytes]:
        before = b'{"root_id":"%s","steps":[\n' % path.root_id.encode()
        while True:
            for fields, bodies in await on_page_thread(_with_bodies, path):
                secrets = peer.service.registry.secrets(fields["target"])._asdict()
                payloads = {name: await _shown(peer, body, secrets[name]) for name, body in bodies.items()}
                yield before + msgspec.json.encode(fields | payloads)
                before = b",\n"
            if path.next_cursor is None:
                break
            path = await read(path.next_cursor)
        yield b"\n]}\n"

    first = await read(0)
    return StreamingHttpResponse(pieces(first), headers=_as_file(f"run-{first.root_id}"))


def _with_bodies(path: Path) -> list[tuple[dict[str, Any], dict[str, bytes]]]:
    bodies: dict[str, dict[str, bytes]] = {step.id: {} for step in path.items}
    for step_id, sequence, body in inputs_and_results(list(bodies)).values_list("step_id", "sequence", "body"):
        bodies[str(step_id)]["input" if sequence == 1 else "result"] = bytes(body or b"null")
    for step in path.items:
        for error in filter(None, (step.error, *(attempt.error for attempt in step.attempts))):
            _drop_what_repeats(error)
    return [(msgspec.structs.asdict(step), bodies[step.id]) for step in path.items]


def _drop_what_repeats(error: StepError) -> None:
    """A step that failed with its child quotes the child's whole error, which the file has already."""
    if cause_id(error) and error.message:
        quoted_from = error.message[:80]
        error.message = first_line(error.message)
        if error.traceback and quoted_from in error.traceback:
            error.traceback = error.traceback.partition(quoted_from)[0] + error.message
