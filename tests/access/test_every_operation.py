"""Every declared operation, against every kind of key."""

import asyncio
import json
import uuid

import aiohttp
import pytest

from atfgraph.wire import operations as ops
from atfgraph.wire.access import KeyRequest
from atfgraph.wire.bulk import BulkRequest, CountBulk
from atfgraph.wire.steps import RunFilter
from atfgraph.wire.waits import BeginWait

# The status for: an admin, an operator, a viewer, a caller that does not own the run, and a worker of another node.
# The run, its lease, its worker, its approval and the bulk action belong to keys that are none of these.
READ = (200, 200, 200, 404, 404)
LIST = (200, 200, 200, 200, 403)
ACT = (200, 200, 403, 404, 404)
OPERATE = (200, 200, 403, 403, 403)
ADMINISTER = (200, 403, 403, 403, 403)
AS_WORKER = (404, 403, 403, 403, 404)
UNDER_LEASE = (409, 403, 403, 403, 409)
ROLES = ("admin", "operator", "viewer", "caller", "worker")


def table(node, step, ended, token, worker, approval, bulk):
    lease, fresh = {"step_id": step, "lease_token": token}, f"x{uuid.uuid4().hex}"
    return {
        "hello": ((200,) * 5, {}),
        "submit": ((200, 200, 403, 200, 403), {"target": f"{node}.work", "delay": 9999}),
        "get_step": (READ, {"step_id": step}),
        "get_path": (READ, {"step_id": step}),
        "list_events": (READ, {"step_id": step}),
        "get_usage": (READ, {"step_id": step}),
        "cancel": (ACT, {"step_id": ended}),
        "signal": (ACT, {"step_id": step, "name": "s"}),
        "retry": ((200, 200, 403, 404, 403), {"step_id": ended}),
        "count_bulk": ((200, 200, 403, 200, 403), {"action": "cancel", "filter": {"node": fresh}}),
        "start_bulk": ((404, 404, 403, 404, 403), {"bulk_id": bulk}),
        "stop_bulk": ((200, 200, 403, 404, 403), {"bulk_id": bulk}),
        "get_bulk": ((200, 200, 200, 404, 403), {"bulk_id": bulk}),
        "list_bulk_runs": ((200, 200, 200, 404, 403), {"bulk_id": bulk}),
        "list_approvals": (LIST, {}),
        "decide": ((403, 403, 403, 404, 403), {"approval_id": approval, "approved": True}),
        "delete_session": ((200, 200, 403, 403, 403), {"session_id": fresh, "owner": "key:someone"}),
        "list_runs": (LIST, {}),
        "list_capabilities": ((200,) * 5, {}),
        "register_worker": (
            (200, 403, 403, 403, 403),
            {"worker_id": str(uuid.uuid4()), "node": fresh, "capabilities": []},
        ),
        "claim": (AS_WORKER, {"worker_id": worker}),
        "renew": (AS_WORKER, {"worker_id": worker}),
        "leave": (AS_WORKER, {"worker_id": worker}),
        "submit_child": (UNDER_LEASE, lease | {"key": "k", "target": f"{node}.work"}),
        "progress": (UNDER_LEASE, lease | {"data": 1}),
        "save_record": (UNDER_LEASE, lease | {"key": "k", "kind": "once", "value": 1}),
        "list_records": (UNDER_LEASE, lease),
        "record_usage": (UNDER_LEASE, lease | {"usage": {"model": "m"}}),
        "note_model_call": (UNDER_LEASE, lease | {"key": "k"}),
        "reserve_model_call": (UNDER_LEASE, lease | {"key": "k", "model": "m", "is_priced": True}),
        "use_memory": (UNDER_LEASE, lease | {"key": "k", "scope": "run", "item": "i", "action": "get"}),
        "list_memory": (UNDER_LEASE, lease | {"scope": "run"}),
        "begin_wait": (UNDER_LEASE, lease | {"key": "k", "kind": "sleep", "seconds": 1}),
        "abandon_wait": (UNDER_LEASE, lease | {"key": "k"}),
        "check_wait": (UNDER_LEASE, lease | {"keys": ["k"]}),
        "park": (UNDER_LEASE, lease | {"keys": ["k"]}),
        "list_children": (UNDER_LEASE, lease),
        "worker_suspend": (UNDER_LEASE, lease),
        "worker_resume": (UNDER_LEASE, lease),
        "complete": (UNDER_LEASE, lease),
        "fail": (UNDER_LEASE, lease | {"error": {"code": "x"}}),
        "hand_back": (UNDER_LEASE, lease),
        "pause": (OPERATE, {"target": f"{node}.work"}),
        "resume": (OPERATE, {"target": f"{node}.work"}),
        "move_steps": (OPERATE, {"node": node, "from_version": "0", "to_version": "1.0.0"}),
        "prune": (ADMINISTER, {"session_id": fresh}),
        "set_wake_url": (ADMINISTER, {"node": fresh}),
        "add_policy": (ADMINISTER, {"name": fresh, "effect": "allow", "caller": "*", "target": "none.none"}),
        "add_rate_policy": (ADMINISTER, {"name": f"{fresh}r", "rate": 1, "target": "none.none"}),
        "list_policies": (ADMINISTER, {}),
        "remove_policy": (ADMINISTER, {"name": fresh}),
        "check_policy": (ADMINISTER, {"caller": "key:a", "target": "a.b"}),
        "list_audit": (ADMINISTER, {}),
        "create_key": (ADMINISTER, {"name": fresh, "role": "viewer"}),
        "list_keys": (ADMINISTER, {}),
        "revoke_key": (ADMINISTER, {"name": fresh}),
        "create_sign_in_link": ((200, 200, 200, 403, 403), {}),
    }


async def over_rest(session, name, request):
    operation = ops.OPERATIONS[name]
    rest = {field: value for field, value in request.items() if f"{{{field}}}" not in operation.path}
    carried = {"params": rest} if operation.method == "GET" else {"json": rest}
    return (
        await session.request(operation.method, ops.API_PREFIX + operation.path.format(**request), **carried)
    ).status


async def over_link(session, name, request):
    try:
        async with session.ws_connect("/api/v1/link") as link:
            await link.send_json([{"id": 1, "op": name, "request": request}])
            while not (answers := json.loads((await link.receive()).data)):
                pass
            return answers[0]["status"]
    except aiohttp.WSServerHandshakeError:
        return 401


@pytest.mark.parametrize("ask", [over_rest, over_link])
async def test_each_role_gets_exactly_the_answers_in_the_table(
    ask, server, client, client_for, key_for, manual, label, stack
):
    owner, holder = await client_for("caller"), await client_for("worker", [label])
    worker = await manual(client=holder)
    await (ended := await owner.submit(worker.target)).cancel()
    run = await owner.submit(worker.target)
    task = await worker.claim()
    approval = await holder.request(
        ops.BEGIN_WAIT, BeginWait(run.id, task.lease_token, "a", "approval", approvers=["key:boss"])
    )
    counted = CountBulk("retry", RunFilter(), [])
    bulk = await owner.request(ops.COUNT_BULK, counted)
    await owner.request(ops.START_BULK, BulkRequest(bulk.id))
    revoked = await key_for("admin")
    await client.request(ops.REVOKE_KEY, KeyRequest(revoked.name))
    keys = [(await key_for(role, ["elsewhere"] * (role == "worker"))).key for role in ROLES] + [revoked.key, None]

    async def keep_the_lease():
        while await worker.renew():
            await asyncio.sleep(server.lease / 6)

    stack.callback(asyncio.ensure_future(keep_the_lease()).cancel)
    for column, key in enumerate(keys):
        rows = table(label, run.id, ended.id, task.lease_token, worker.id, approval.id, bulk.id)
        assert rows.keys() == ops.OPERATIONS.keys()
        async with aiohttp.ClientSession(
            server.url, headers={"Authorization": f"Bearer {key}"} if key else {}
        ) as session:
            got = {name: await ask(session, name, request) for name, (_, request) in rows.items()}
        assert got == {name: (*statuses, 401, 401)[column] for name, (statuses, _) in rows.items()}, (
            *ROLES,
            "revoked",
            "no key",
        )[column]
    await worker.complete(task, "unharmed")
    assert await run.result() == "unharmed"
