"""What a worker asks for as a whole."""

import asyncio
from collections.abc import Awaitable

import msgspec
from django.conf import settings

from atfgraph.errors import APIError, NotFound
from atfgraph.wire.fields import Done
from atfgraph.wire.workers import Claim, LeaseRequest, Leases, Renew, Tasks, WorkerRequest
from nodes.registry import WorkerFacts, load_workers
from policies.orm import in_thread
from runs.engine.change import DONE
from runs.engine.seats import PollingSeat, StandingSeat
from runs.operations.attempts import hand_back
from runs.operations.peer import Peer

_NO_TASKS = Tasks([])


def _unknown(worker_id: str) -> NotFound:
    return NotFound(f"This key has no worker {worker_id}. Register it first.", code="unknown_worker")


async def _own_worker(peer: Peer, worker_id: str) -> WorkerFacts:
    worker = peer.service.registry.workers.get(worker_id) or (await in_thread(load_workers, [worker_id])).get(worker_id)
    if worker is None or worker.caller != peer.principal.caller or not peer.principal.may_serve(worker.node):
        raise _unknown(worker_id)
    return worker


async def _extend(peer: Peer, request: Renew, seconds: float) -> Leases:
    worker_id = request.worker_id
    for row in await peer.service.engine.run_first(
        "renew_leases", worker_id=worker_id, seconds=seconds, stopped=request.stopped, extended=request.extended
    ):
        return Leases(msgspec.json.decode(row.held))
    raise _unknown(worker_id)


async def renew(peer: Peer, request: Renew) -> Leases:
    await _own_worker(peer, request.worker_id)
    leases = await _extend(peer, request, settings.LEASE_SECONDS)
    if request.worker_id not in peer.service.registry.live_ids:
        await peer.service.pulse.beat()
    # A worker hands back what is listed and has not arrived, so tasks that still wait to be sent are left out.
    for token in peer.seat.unsent if peer.seat else ():
        leases.held.pop(token, None)
    return leases


async def leave(peer: Peer, request: WorkerRequest) -> Done:
    await _own_worker(peer, request.worker_id)
    peer.service.dispatcher.withdraw_worker(request.worker_id)
    await peer.service.engine.next_tick()  # Outcomes that it sent ahead of this are recorded, not handed back.
    leases = await _extend(peer, Renew(request.worker_id), settings.LEASE_SECONDS)
    returns = (hand_back(peer, LeaseRequest(step_id, token)) for token, step_id in leases.held.items())
    await asyncio.gather(*returns, return_exceptions=True)
    await _extend(peer, Renew(request.worker_id), 0)
    await peer.service.pulse.beat()
    return DONE


def claim(peer: Peer, request: Claim) -> Awaitable[Tasks]:
    if request.received is None:
        return _poll(peer, request)
    if peer.push is None:
        raise APIError("Only on the link can a claim stand. Leave out `received`, and give `wait`.")
    if peer.seat is None or peer.seat.worker.id != request.worker_id:
        return _take_seat(peer, request)
    peer.seat.update(request)
    peer.service.dispatcher.offer(peer.seat)
    answered: asyncio.Future[Tasks] = peer.service.loop.create_future()
    answered.set_result(_NO_TASKS)
    return answered


async def _live_worker(peer: Peer, worker_id: str) -> WorkerFacts:
    """The sweep would take a step straight back from a worker that has expired, so a claim renews such a one."""
    worker = await _own_worker(peer, worker_id)
    if worker_id not in peer.service.registry.live_ids:
        await renew(peer, Renew(worker_id))
    return worker


async def _take_seat(peer: Peer, request: Claim) -> Tasks:
    worker = await _live_worker(peer, request.worker_id)
    if peer.push and peer.seat is None:
        peer.seat = StandingSeat(peer.service, worker, peer.push)
    if peer.seat is None or peer.seat.worker.id != worker.id:
        raise APIError("A link carries the standing claim of one worker only.")
    return await claim(peer, request)


async def _poll(peer: Peer, request: Claim) -> Tasks:
    return await PollingSeat(peer.service, await _live_worker(peer, request.worker_id)).poll(request)
