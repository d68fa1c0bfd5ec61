"""Begin and abandon durable waits, park their handlers, and send them signals."""

from collections.abc import Awaitable
from typing import Any

from atfgraph.errors import AccessDenied
from atfgraph.wire import waits
from atfgraph.wire.fields import Done
from atfgraph.wire.ids import derived_id
from atfgraph.wire.payload import FRAME_BYTES
from atfgraph.wire.steps import Step
from atfgraph.wire.waits import (
    AbandonWait,
    BeginWait,
    CheckWait,
    Child,
    Children,
    ListChildren,
    Parked,
    Signal,
    WaitState,
)
from runs.engine.change import Sequel
from runs.engine.grants import Grant
from runs.engine.payloads import is_reference
from runs.engine.waiting import Abandon, NewWait, Park, SendSignal
from runs.operations.leases import under_lease
from runs.operations.peer import Peer
from runs.operations.visibility import visible_step

_CHILDREN_A_PAGE = 10_000


@under_lease()
def begin_wait(peer: Peer, grant: Grant, request: BeginWait) -> Awaitable[Step]:
    request.check()
    wait = NewWait(peer.service, grant, request)
    return _begin_in_retry(wait) if grant.lineage.priors else peer.service.engine.apply(wait)


async def _begin_in_retry(wait: NewWait) -> Step:
    await wait.consult_priors()
    step: Step = await wait.service.engine.apply(wait)
    return step


@under_lease()
def abandon_wait(peer: Peer, grant: Grant, request: AbandonWait) -> Awaitable[Done]:
    return peer.service.engine.apply(Abandon(peer.service, grant, request.key))


@under_lease()
async def check_wait(peer: Peer, grant: Grant, request: CheckWait) -> WaitState:
    service, keys = peer.service, [derived_id(grant.key, key) for key in request.keys]
    (row,) = await service.reader.run("read_waits", step_id=grant.step_id, keys=f"{{{','.join(keys)}}}")
    standings = set(row.standings)
    # Steps that hold slots can wait for each other in a ring, which only their timeouts would end.
    may_deadlock = "limit" in standings and bool(grant.lineage.slots)
    if may_deadlock:
        service.engine.enqueue(Sequel(service, "lend_slot", parent_id=grant.step_id, keys=keys))
    # Short of a wait, only a full worker is worth a handler's leaving it, which may give up a slot too.
    lasting = {"wait", "hold", "limit"} if request.crowded and not grant.lineage.slots else {"wait"}
    return WaitState("moving" not in standings and not may_deadlock, standings <= lasting, may_deadlock)


@under_lease()
def park(peer: Peer, grant: Grant, request: waits.Park) -> Awaitable[Parked]:
    return peer.service.engine.apply(Park(peer.service, grant, request))


@under_lease()
async def list_children(peer: Peer, grant: Grant, request: ListChildren) -> Children:
    async def take(rows: list[Any]) -> list[Child]:
        return list(map(_child, rows))

    children, next_cursor = await peer.service.listings.page(
        "read_children",
        grant.token,
        take,
        cursor=request.cursor,
        limit=_CHILDREN_A_PAGE,
        step_id=grant.step_id,
        root_id=grant.root_id,
        generation=grant.generation,
        most_bytes=FRAME_BYTES,
    )
    return Children(children, next_cursor)


def _child(row: Any) -> Child:
    *columns, _, _, body = row
    child = Child(*columns)
    child.result = None if body is None or is_reference(body) else body.decode()
    return child


async def signal(peer: Peer, request: Signal) -> Done:
    service = peer.service
    step, sight = await visible_step(peer, request)
    if not sight.is_open(step):
        raise AccessDenied(f"{peer.principal.caller} may not call {step.target}, and so may not signal it.")
    done: Done = await service.engine.apply(
        SendSignal(service, step.id, step.root_id, request.name, request.data, request.key)
    )
    return done
