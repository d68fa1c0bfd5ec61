"""Cancel or retry many runs: count them, start, and ask how far it has got."""

from typing import cast

from atfgraph.wire import bulk as wire
from policies.orm import in_thread, on_page_thread
from runs import bulk_actions
from runs.operations.bulk_work import work_through
from runs.operations.peer import Peer


async def count(peer: Peer, request: wire.CountBulk) -> wire.BulkAction:
    return await on_page_thread(bulk_actions.count, peer.principal, request)  # It may read all of history.


async def start(peer: Peer, request: wire.BulkRequest) -> wire.BulkAction:
    bulk, is_new = await in_thread(bulk_actions.start, peer.principal, request.bulk_id)
    if is_new:
        peer.service.spawn(work_through(peer.service, bulk.id))
    return bulk


async def stop(peer: Peer, request: wire.BulkRequest) -> wire.BulkAction:
    why = f"Stopped by {peer.principal.caller}."
    return await in_thread(bulk_actions.stop, bulk_actions.visible(peer.principal), request.bulk_id, why)


async def get(peer: Peer, request: wire.BulkRequest) -> wire.BulkAction:
    def read() -> wire.BulkAction:
        actions = bulk_actions.visible(peer.principal)
        bulk = bulk_actions.shown(bulk_actions.find(actions, request.bulk_id))
        if bulk.has_ended and bulk.caller == peer.principal.caller:
            actions.filter(id=bulk.id).update(is_reported=True)
        return bulk

    return await in_thread(read)


async def list_runs(peer: Peer, request: wire.ListBulkRuns) -> wire.BulkRuns:
    def read() -> wire.BulkRuns:
        bulk = bulk_actions.find(bulk_actions.visible(peer.principal), request.bulk_id)
        found = list(bulk.runs.filter(number__gt=request.cursor).order_by("number")[: request.limit + 1])
        items = [
            wire.BulkRun(
                str(run.run_id),
                cast(wire.Outcome | None, run.outcome),
                str(run.retry_id) if run.retry_id else None,
                run.reason,
            )
            for run in found[: request.limit]
        ]
        return wire.BulkRuns(items, found[-2].number if len(found) > request.limit else None)

    return await in_thread(read)
