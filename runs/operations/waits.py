"""Begin and abandon durable waits, park their handlers, and send them signals."""

from collections.abc import Awaitable
from typing import Any

import msgspec

from atfgraph.errors import AccessDenied, APIError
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
from runs.engine.reading import SUMMARY_COLUMNS
from runs.engine.waiting import Abandon, NewWait, Park, SendSignal, parking_standstills
from runs.operations.leases import under_lease
from runs.operations.peer import Peer
from runs.operations.visibility import visible_step

_CHILDREN_A_PAGE = 5000


@under_lease()
def begin_wait(peer: Peer, grant: Grant, request: BeginWait) -> Awaitable[Step]:
    if request.kind == "sleep" and request.seconds is None:
        raise APIError("A sleep needs its length in seconds.")
    if request.kind == "signal" and not 0 < len(request.name) <= 255:
        raise APIError("A signal's name has from 1 to 255 characters.")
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
    return WaitState(
        stopped="moving" not in standings and not may_deadlock,
        parkable=standings.issubset(parking_standstills(grant, request)),
    )


@under_lease()
def park(peer: Peer, grant: Grant, request: CheckWait) -> Awaitable[Parked]:
    return peer.service.engine.apply(Park(peer.service, grant, request))


@under_lease()
async def list_children(peer: Peer, grant: Grant, request: ListChildren) -> Children:
    rows = await peer.service.reader.run(
        "read_children",
        step_id=grant.step_id,
        generation=grant.generation,
        cursor=request.cursor,
        limit=_CHILDREN_A_PAGE,
        most_bytes=FRAME_BYTES,
    )
    return Children(list(map(_child, rows)), rows[-1].number if len(rows) == _CHILDREN_A_PAGE else None)


def _child(row: Any) -> Child:
    child = Child(row.id, row.target, row.key, row.wait_key, row.prompt, row.expected)
    if row.body is not None and not is_reference(row.body):
        child.outcome = Step(*row[:SUMMARY_COLUMNS], result_json=msgspec.Raw(row.body))  # type: ignore[misc]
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
