"""What a worker asks for under a lease."""

import asyncio
import random
from collections.abc import Awaitable
from typing import Any

import msgspec

from atfgraph.wire import workers
from atfgraph.wire.fields import Done
from atfgraph.wire.nodes import Options
from atfgraph.wire.payload import FRAME_BYTES, Limits
from atfgraph.wire.secrets import Places
from atfgraph.wire.workers import (
    Complete,
    Fail,
    LeaseRequest,
    ListRecords,
    NoteModelCall,
    Progress,
    Record,
    Records,
    RecordUsage,
    ReserveModelCall,
    SaveRecord,
    Sequence,
)
from runs.engine.ending import Finish, HandBack, Retry
from runs.engine.grants import Grant
from runs.engine.noting import AppendEvent, CountModelCall, KeepRecord, OpenModelCall, Resume, Suspend
from runs.engine.service import Service
from runs.engine.spending import Spend
from runs.operations.leases import under_lease
from runs.operations.peer import Peer

_RECORDS_A_PAGE = 5000
_ERROR_LIMITS = Limits(payload_bytes=256 << 10, nesting=50)


@under_lease()
def progress(peer: Peer, grant: Grant, request: Progress) -> Awaitable[Sequence]:
    return peer.service.engine.apply(AppendEvent(peer.service, grant, request.type, request.data, request.key))


@under_lease()
def record_usage(peer: Peer, grant: Grant, request: RecordUsage) -> Awaitable[Sequence]:
    return peer.service.engine.apply(CountModelCall(peer.service, grant, request))


@under_lease()
def note_model_call(peer: Peer, grant: Grant, request: NoteModelCall) -> Awaitable[Done]:
    return peer.service.engine.apply(OpenModelCall(peer.service, grant, request))


@under_lease()
def reserve_model_call(peer: Peer, grant: Grant, request: ReserveModelCall) -> Awaitable[Done]:
    spend = Spend(peer.service, grant, request.key, request.model, is_model_call=True, is_priced=request.is_priced)
    return peer.service.engine.apply(spend)


@under_lease()
def save_record(peer: Peer, grant: Grant, request: SaveRecord) -> Awaitable[Done]:
    apply = peer.service.engine.apply
    kept = apply(KeepRecord(peer.service, grant, request))
    if not request.usage:
        return kept
    return _done(asyncio.gather(kept, *(apply(CountModelCall(peer.service, grant, each)) for each in request.counts())))


async def _done(changes: Awaitable[object]) -> Done:
    await changes
    return Done()


@under_lease()
async def list_records(peer: Peer, grant: Grant, request: ListRecords) -> Records:
    service = peer.service

    async def take(rows: list[Any]) -> list[Record]:
        records, size = [], 0
        for row in rows:
            records.append(Record(row.key, row.kind, await service.payloads.load(row.body), row.item, row.is_earlier))
            size += len(records[-1].value)
            if size > FRAME_BYTES:
                break
        return records

    oldest = service.reader.run("read_format", step_ids=[grant.step_id, *grant.lineage.priors])
    reading = service.listings.page(
        "read_records",
        grant.token,
        take,
        cursor=request.cursor,
        limit=_RECORDS_A_PAGE,
        step_id=grant.step_id,
        generation=grant.generation,
        priors=grant.lineage.priors,
        keeps_joins=not grant.lineage.redo_failures,
    )
    (records, next_cursor), (stored,) = await asyncio.gather(reading, oldest)
    return Records(records, next_cursor, stored.format)


@under_lease()
def suspend(peer: Peer, grant: Grant, request: workers.Suspend) -> Awaitable[Done]:
    return peer.service.engine.apply(Suspend(peer.service, grant, is_warm=request.warm))


@under_lease()
def resume(peer: Peer, grant: Grant, request: LeaseRequest) -> Awaitable[Done]:
    return peer.service.engine.apply(Resume(peer.service, grant))


@under_lease(repeats="completed")
def complete(peer: Peer, grant: Grant, request: Complete) -> Awaitable[Done]:
    return peer.service.engine.apply(
        Finish(peer.service, grant).completing(request.result, erases_tape=request.erases_tape)
    )


@under_lease(repeats="failed")
def fail(peer: Peer, grant: Grant, request: Fail) -> Awaitable[Done]:
    _ERROR_LIMITS.check(msgspec.Raw(msgspec.json.encode(request.error)), "error")
    if secrets := peer.service.registry.secrets(grant.target).input:
        return _fail_without_secrets(peer.service, grant, request, secrets)
    return _fail(peer.service, grant, request)


async def _fail_without_secrets(service: Service, grant: Grant, request: Fail, secrets: Places) -> Done:
    """A worker masks what the input itself marks. Only the server knows the schemas of every version."""
    input = await service.steps.input_of(grant.step_id)
    request.error = await asyncio.to_thread(secrets.scrubbed, request.error, input)
    return await _fail(service, grant, request)


def _fail(service: Service, grant: Grant, request: Fail) -> Awaitable[Done]:
    if not request.error.retryable or grant.generation + 1 >= grant.max_attempts:
        return service.engine.apply(Finish(service, grant).failing(request.error))
    delay = request.retry_after
    if delay is None:
        route = service.registry.find(grant.target, grant.version)
        first, longest = (route.definition.options if route else Options()).backoff
        delay = min(longest, first * 2 ** min(grant.generation, 40) * random.uniform(1, 1.25))
    return service.engine.apply(Retry(service, grant, request.error, delay))


@under_lease(repeats="handed_back")
def hand_back(peer: Peer, grant: Grant, request: LeaseRequest) -> Awaitable[Done]:
    return peer.service.engine.apply(HandBack(peer.service, grant))
