"""Erase finished runs: on request, with their session, or as they pass the retention."""

import asyncio
from collections import Counter
from datetime import timedelta

from django.db.models import Exists

from atfgraph.errors import AccessDenied, APIError, ConflictError
from atfgraph.wire.memory import DeleteSession
from atfgraph.wire.steps import Prune, Pruned, RunFilter
from nodes.registration import NOW
from policies.models import AuditEntry
from policies.orm import in_thread
from runs.engine.service import Service
from runs.models import Closing, Memory, MemoryFloor
from runs.operations.memory import session_scope
from runs.operations.peer import Peer
from runs.operations.submit import cancel_turns
from runs.queries import filtered_runs, matching_runs

_RUNS_A_BATCH = 200
_STEPS_A_BATCH = 5000  # One transaction erases whole runs, so a run larger than this is a batch by itself.
_ROUNDS = 3  # A session that still has turns after this many is being given new ones.


async def erase_batch(peer: Peer, request: Prune) -> Pruned:
    passed_ids: list[str] = []

    def find() -> list[tuple[str, int, int]]:
        roots = matching_runs(peer.principal, request)
        if request.older_than is not None:
            cutoff = NOW - timedelta(seconds=request.older_than)
            roots = roots.filter(created_at__lte=cutoff, finished_at__lte=cutoff)
        if request.dry_run and request.cursor:
            passed = roots.filter(number__gte=request.cursor, retry_of__isnull=False)
            passed_ids.extend(map(str, passed.values_list("id", flat=True)))
        page = roots.filter(number__lt=request.cursor or 2**62).values_list("id", "number", "step_count")[
            :_RUNS_A_BATCH
        ]
        return [(str(root_id), number, count) for root_id, number, count in page]

    root_ids, cursor, size = [], None, 0
    for root_id, cursor, step_count in await in_thread(find):  # noqa: B007
        root_ids.append(root_id)
        if (size := size + step_count) >= _STEPS_A_BATCH:
            break
    if not root_ids:
        return Pruned(0, 0)
    rows = await peer.service.chores.run(
        "erase_runs", root_ids=root_ids, dry_run=request.dry_run, passed_ids=passed_ids
    )
    peer.service.console_changed.set()
    sizes = [row.step_count for row in rows if not row.kept_by]
    return Pruned(len(sizes), sum(sizes), cursor, dict(Counter(row.kept_by for row in rows if row.kept_by)))


async def prune(peer: Peer, request: Prune) -> Pruned:
    if request == Prune(dry_run=request.dry_run, cursor=request.cursor):
        raise APIError("Say which runs to erase: by age, session or label. An age of 0 means all that have ended.")
    return await asyncio.shield(_prune(peer, request))  # What is erased is logged, even if nobody is left to hear.


async def _prune(peer: Peer, request: Prune) -> Pruned:
    pruned = await erase_batch(peer, request)
    if pruned.runs and not request.dry_run:
        age = None if request.older_than is None else f"an age of {request.older_than:,.0f} s or more"
        subject = f"runs with {', '.join(filter(None, [request.in_words(), age]))}"
        await in_thread(AuditEntry.write, peer.principal.caller, "runs.erased", subject, f"Erased {pruned.in_words()}")
    return pruned


async def delete_session(peer: Peer, request: DeleteSession) -> Pruned:
    caller = peer.principal.caller
    owner = request.owner or caller
    if owner != caller and not peer.principal.sees_all_runs:
        raise AccessDenied(f"{caller} may delete only its own sessions.")
    # Its turns are cancelled first, so it must not end with the page or the connection that asked.
    return await asyncio.shield(_erase_session(peer, owner, request.session_id))


async def _erase_session(peer: Peer, owner: str, session_id: str) -> Pruned:
    service, caller, total = peer.service, peer.principal.caller, Pruned(0, 0)
    turns = filtered_runs(RunFilter(session_id=session_id, owner=owner))
    ended = turns.filter(finished_at__isnull=False).values_list("id", flat=True)
    for _ in range(_ROUNDS):
        await cancel_turns(service, owner, session_id, None, f"Its session was deleted by {caller}.")
        total.left, request = {}, Prune(session_id=session_id, owner=owner)
        while (batch := await erase_batch(peer, request)).next_cursor:
            total.add(batch)
            request.cursor = batch.next_cursor
        if not total.left:
            break
        for root_id in await in_thread(lambda: list(ended.all())):
            await _end_all_below(service, str(root_id))
    # Two erasures side by side can each leave the memory to the other. The floor goes last, as a sweep can raise it.
    for model in (Memory, MemoryFloor):
        await in_thread(model.objects.filter(~Exists(turns), scope=session_scope(owner, session_id)).delete)
    if total.runs or total.left:
        await in_thread(
            AuditEntry.write, caller, "session.erased", session_id, f"Of {owner}. Erased {total.in_words()}"
        )
    if total.left:
        raise ConflictError(
            f"The session keeps being given new turns, so it and its memory are still there. Erased {total.in_words()} "
            "Stop what submits to it, and delete it again.",
            code="erasure_incomplete",
        )
    return total


async def _end_all_below(service: Service, root_id: str) -> None:
    """However many steps that takes. Children can outlive their turn, and a cancel does not wait for them all."""
    under_way = Closing.objects.filter(root_id=root_id).values_list("id", flat=True)
    for closing_id in await in_thread(lambda: list(under_way)):
        await asyncio.shield(service.closings.close(closing_id))
    for closing in await service.engine.run("open_closing", step_id=root_id):
        await asyncio.shield(service.closings.close(closing.id))
