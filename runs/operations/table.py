"""Join each declared operation to the function that performs it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

from atfgraph.wire import operations as ops
from atfgraph.wire.operations import A, Operation, Q
from nodes import pauses, registration, waking
from policies import editing, keys, sign_in
from policies.orm import in_thread
from policies.principal import Principal
from runs.operations import (
    approvals,
    attempts,
    bulk,
    cancel,
    discovery,
    erasure,
    events,
    inspection,
    memory,
    moving,
    retry,
    submit,
    trying,
    waits,
    workers,
)
from runs.operations.load import MOST_WAITS, overloaded
from runs.operations.peer import Peer
from runs.operations.refusals import audited, check_role


def _stored(function: Callable[[Principal, Q], A]) -> Callable[[Peer, Q], Awaitable[A]]:
    """For an operation on the ORM. What it changes has reached this server's caches by the time it answers."""

    async def run(peer: Peer, request: Q) -> A:
        reply = await in_thread(function, peer.principal, request)
        await peer.service.pulse.beat()
        return reply

    return run


# Those on the hot path are plain functions that return a future: they need no task, and keep their order of arrival.
_FUNCTIONS: dict[Operation[Any, Any], Callable[[Peer, Any], Awaitable[Any]]] = {
    ops.HELLO: discovery.hello,
    ops.SUBMIT: submit.submit,
    ops.GET_STEP: inspection.get_step,
    ops.GET_PATH: inspection.get_path,
    ops.LIST_EVENTS: events.list_events,
    ops.CANCEL: audited(ops.CANCEL, cancel.cancel),
    ops.GET_USAGE: inspection.get_usage,
    ops.SIGNAL: audited(ops.SIGNAL, waits.signal),
    ops.RETRY: retry.retry,
    ops.COUNT_BULK: bulk.count,
    ops.START_BULK: bulk.start,
    ops.STOP_BULK: bulk.stop,
    ops.GET_BULK: bulk.get,
    ops.LIST_BULK_RUNS: bulk.list_runs,
    ops.LIST_APPROVALS: approvals.list_approvals,
    ops.DECIDE: audited(ops.DECIDE, approvals.decide),
    ops.DELETE_SESSION: audited(ops.DELETE_SESSION, erasure.delete_session),
    ops.LIST_RUNS: inspection.list_runs,
    ops.LIST_CAPABILITIES: discovery.list_capabilities,
    ops.REGISTER_WORKER: audited(ops.REGISTER_WORKER, _stored(registration.register_worker)),
    ops.CLAIM: workers.claim,
    ops.RENEW: workers.renew,
    ops.LEAVE: workers.leave,
    ops.SUBMIT_CHILD: submit.submit_child,
    ops.PROGRESS: attempts.progress,
    ops.SAVE_RECORD: attempts.save_record,
    ops.LIST_RECORDS: attempts.list_records,
    ops.RECORD_USAGE: attempts.record_usage,
    ops.NOTE_MODEL_CALL: attempts.note_model_call,
    ops.RESERVE_MODEL_CALL: attempts.reserve_model_call,
    ops.USE_MEMORY: memory.use_memory,
    ops.LIST_MEMORY: memory.list_memory,
    ops.BEGIN_WAIT: waits.begin_wait,
    ops.ABANDON_WAIT: waits.abandon_wait,
    ops.CHECK_WAIT: waits.check_wait,
    ops.PARK: waits.park,
    ops.LIST_CHILDREN: waits.list_children,
    ops.WORKER_SUSPEND: attempts.suspend,
    ops.WORKER_RESUME: attempts.resume,
    ops.COMPLETE: attempts.complete,
    ops.FAIL: attempts.fail,
    ops.HAND_BACK: attempts.hand_back,
    ops.PAUSE: _stored(pauses.pause),
    ops.RESUME: _stored(pauses.resume),
    ops.MOVE_STEPS: moving.move_steps,
    ops.PRUNE: erasure.prune,
    ops.SET_WAKE_URL: _stored(waking.set_wake_url),
    ops.ADD_POLICY: _stored(editing.add_policy),
    ops.ADD_RATE_POLICY: _stored(editing.add_policy),
    ops.LIST_POLICIES: _stored(editing.list_policies),
    ops.REMOVE_POLICY: _stored(editing.remove_policy),
    ops.CHECK_POLICY: trying.check_policy,
    ops.LIST_AUDIT: _stored(editing.list_audit),
    ops.CREATE_KEY: _stored(keys.create_key),
    ops.LIST_KEYS: _stored(keys.list_keys),
    ops.REVOKE_KEY: _stored(keys.revoke_key),
    ops.CREATE_SIGN_IN_LINK: _stored(sign_in.create_sign_in_link),
}


def perform(peer: Peer, operation: Operation[Q, A], request: Q) -> asyncio.Future[A]:
    """Raises `APIError`, at once or through the future."""
    check_role(peer, operation)
    if len(peer.service.watch) >= MOST_WAITS and bool(getattr(request, "wait", None)) and operation is not ops.CLAIM:
        raise overloaded()
    if field := operation.payload_field:
        settings.LIMITS.check(getattr(request, field), field)
    return asyncio.ensure_future(_FUNCTIONS[operation](peer, request), loop=peer.service.loop)
