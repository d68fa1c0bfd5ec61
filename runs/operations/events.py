"""Read a step's log, or those of a whole subtree, waiting for more if asked."""

import asyncio
import contextlib
from typing import Any

import msgspec

from atfgraph.wire.payload import FRAME_BYTES
from atfgraph.wire.steps import TERMINAL, Event, Events, ListEvents, Step
from runs.engine.reading import decode_error
from runs.engine.service import Service
from runs.engine.watch import FALLBACK_SECONDS
from runs.operations.peer import Peer
from runs.operations.visibility import Sight, visible_step

_EVENTS_A_PAGE = 500
_SUBTREE_EVENTS_A_PAGE = 2000
_BODY_NAMES = {"queued": "input", "progress": "data", "token": "text", "completed": "result"}


async def list_events(peer: Peer, request: ListEvents) -> Events:
    service = peer.service
    deadline = service.loop.time() + request.wait
    step, sight = await visible_step(peer, request)
    # Before the log is read, or an event just after that would be missed.
    with service.watch.changes(step.root_id if request.subtree else step.id) as changed:
        while True:
            changed.clear()
            page = await _read_page(service, request, step, sight, deadline - service.loop.time())
            left = deadline - service.loop.time()
            if page.items or page.ended or left <= 0:
                return page
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), min(left, FALLBACK_SECONDS))


async def _read_page(service: Service, request: ListEvents, step: Step, sight: Sight, patience: float) -> Events:
    if request.subtree:
        rows, more = await service.trails.read(step, request.after, _SUBTREE_EVENTS_A_PAGE, patience)
    else:
        rows = await service.reader.run("read_events", step_id=step.id, after=request.after, limit=_EVENTS_A_PAGE)
        more = len(rows) == _EVENTS_A_PAGE
    page, size = Events([], request.after, more=more, ended=step.is_finished and not rows), 0
    for row in rows:
        is_own = row.step_id == step.id
        is_open = sight.is_open(step) if is_own else sight.could_call(row.target) and not request.parent_id
        target = step.target if is_own else row.target
        data = await _data(service, target, row, sight) if is_open else msgspec.Raw(b"{}")
        page.items.append(Event(row.step_id, target, row.sequence, row.type, row.attempt, row.at, data, row.position))
        page.next_cursor = row.position if request.subtree else row.sequence
        page.ended = is_own and row.type in TERMINAL
        size += max(len(data), len(row.body or b""))
        if page.ended or size > FRAME_BYTES:
            page.more = not page.ended
            break
    return page


async def _data(service: Service, target: str, row: Any, sight: Sight) -> msgspec.Raw:
    """A row holds only the payload, as it came. This puts it under the name that its type gives it."""
    data: dict[str, Any] = {"attempt": row.attempt} if row.type in ("started", "requeued", "token") else {}
    if name := _BODY_NAMES.get(row.type):
        data[name] = service.registry.secrets(target).of_event(row.type).shown(await service.payloads.load(row.body))
    elif row.body is not None:
        data["error"] = sight.error(decode_error(row.body))
    return msgspec.Raw(msgspec.json.encode(data))
