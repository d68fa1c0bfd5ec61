"""What a waiting run is sent."""

import asyncio

import pytest

from atfgraph import AccessDenied, ConflictError, NotFound, RetryableError, current_context
from atfgraph.wire import operations as ops
from atfgraph.wire.waits import ListApprovals
from tests.support.waiting import until


async def test_signals_are_kept_and_delivered_in_order_each_once(app, serve, client, transport):
    @app.traversal(max_attempts=2)
    async def collect():
        taken = [await app.wait_for("item") for _ in range(3)]
        if current_context().attempt == 1:
            raise RetryableError("again")
        return [
            *taken,
            *await asyncio.gather(app.wait_for("item"), app.wait_for("item")),
            await app.wait_for("other", timeout=0),
        ]

    worker = await serve(app)
    await worker.__aexit__()
    handle = await client.submit(f"{app.name}.collect")
    await handle.signal("other", "x" * 50_000)
    await asyncio.gather(*(handle.signal("item", n) for n in range(5)))
    await serve(app)

    assert await handle.result() == [0, 1, 2, 3, 4, "x" * 50_000]
    with pytest.raises(ConflictError, match="has ended"):
        await handle.signal("item")


async def test_a_wait_that_loses_a_race_swallows_no_signal(app, serve, client, parked):
    @app.traversal()
    async def listen():
        waits = [asyncio.create_task(app.wait_for(name)) for name in ("pay", "quit")]
        (first,), (loser,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await app.wait_for("later")
        return [first.result(), await app.wait_for("quit")]

    await serve(app)
    handle = await client.submit(f"{app.name}.listen")
    await handle.signal("pay", "paid")
    await parked(handle.id)
    await handle.signal("quit", "bye")
    await handle.signal("later")

    assert await handle.result() == ["paid", "bye"]


async def test_parallel_approvals_have_their_own_ids_and_the_first_decision_stands(
    app, serve, client, client_for, pending, http
):
    @app.traversal()
    async def ask():
        decisions = await asyncio.gather(*(app.approval("Pay?", data=amount) for amount in (10, 9000)))
        return [[each.approved, each.by] for each in decisions]

    await serve(app)
    handle, operator = await client.submit(f"{app.name}.ask"), await client_for("operator")
    small, large = await pending(handle, 2)
    assert [(each.data, each.target, each.status) for each in (small, large)] == [
        (n, f"{app.name}.ask", "pending") for n in (10, 9000)
    ]

    await operator.decide(large.id, False, "too much")
    await operator.decide(large.id, False, "too much")
    with pytest.raises(ConflictError, match=f"already refused by key:{operator.key.name}"):
        await client.decide(large.id, True)
    assert (await http.post(f"/api/v1/approvals/{small.id}/decision", json={"approved": True})).status == 200

    assert await handle.result() == [[True, "key:admin"], [False, f"key:{operator.key.name}"]]
    decided = await client.request(ops.LIST_APPROVALS, ListApprovals(handle.id, decided=True))
    assert [each.status for each in decided.items] == ["refused", "approved"]


async def test_an_approval_names_who_may_decide_and_whom_to_tell(app, serve, client, client_for, pending):
    asker, boss, stranger = [await client_for("caller") for _ in range(3)]
    told = []
    app.skill(name="tell")(lambda **news: told.append(news))

    @app.traversal()
    async def ask():
        decision = await app.approval("Refund?", data=5, approvers=[f"key:{boss.key.name}"], notify="tell")
        return decision.by

    await serve(app)
    handle = await asker.submit(f"{app.name}.ask")
    (approval,) = await pending(handle)
    await until(lambda: told, "the notice")

    assert told == [{"approval_id": approval.id, "prompt": "Refund?", "data": 5}]
    assert (await boss.approvals(), await stranger.approvals()) == ([approval], [])
    for who, refusal in ((asker, AccessDenied), (client, AccessDenied), (stranger, NotFound)):
        with pytest.raises(refusal):
            await who.decide(approval.id, True)
    await boss.decide(approval.id, True)
    assert (await handle.result(), len(told)) == (f"key:{boss.key.name}", 1)


@pytest.mark.own_server
async def test_a_caller_cannot_approve_its_own_run_and_the_deadline_refuses(
    app, server, serve, client_for, client, pending
):
    @app.traversal()
    async def ask():
        decision = await app.approval("Refund?", timeout=3600)
        return [bool(decision), decision.by]

    await serve(app)
    asker = await client_for("caller")
    handle = await asker.submit(f"{app.name}.ask")
    (approval,) = await pending(handle)
    with pytest.raises(AccessDenied, match="an operator"):
        await asker.decide(approval.id, True)
    assert round((approval.deadline_at - approval.created_at).total_seconds()) == 3600
    server.move_clock(3600)

    assert await handle.result() == [False, None]
    with pytest.raises(ConflictError, match="deadline"):
        await client.decide(approval.id, True)
