"""Fencing, recovery and repeated requests."""

import asyncio

import pytest

from atfgraph import APIError, Client, ConflictError, TraversalFailed
from atfgraph.wire import operations as ops
from atfgraph.wire.memory import UseMemory
from atfgraph.wire.workers import SaveRecord
from tests.support.manual import raw
from tests.support.waiting import event_types, until, until_status

pytestmark = pytest.mark.usefixtures("transport")


async def test_lease_expiry_requeues_and_stale_result_is_discarded(manual, client):
    worker = await manual()
    handle = await client.submit(worker.target)
    first = await worker.claim()

    await until_status(handle, "queued")
    second = await worker.claim()

    assert (second.step_id, second.attempt, second.replay) == (handle.id, 2, True)
    for stale in (
        worker.progress(first, 1),
        worker.child(first, "a"),
        client.request(ops.SAVE_RECORD, SaveRecord(first.step_id, first.lease_token, "k", "once", raw(1))),
        client.request(ops.USE_MEMORY, UseMemory(first.step_id, first.lease_token, "m", "run", "k", "set")),
        worker.under_lease(ops.WORKER_SUSPEND, first),
        worker.under_lease(ops.HAND_BACK, first),
        worker.fail(first),
        worker.complete(first, "stale"),
    ):
        with pytest.raises(ConflictError, match="expired") as refusal:
            await stale
        assert (refusal.value.status, refusal.value.code) == (409, "lease_lost")
    await worker.complete(second, "fresh")
    assert await handle.result() == "fresh"
    (step,) = (await handle.path()).items
    assert [attempt.outcome for attempt in step.attempts] == ["lease_lost", "completed"]


async def test_a_lease_that_the_server_still_remembers_is_fenced_by_the_database(manual, client, server):
    worker = await manual()
    await client.submit(worker.target)
    task = await worker.claim()
    server.sql("UPDATE runs_lease SET token = gen_random_uuid() WHERE step_id = %s", task.step_id)
    writes = [worker.progress(task, 1), worker.child(task, "a"), worker.complete(task)]

    assert [type(each) for each in await asyncio.gather(*writes, return_exceptions=True)] == [ConflictError] * 3


async def test_no_recoveries_means_at_most_once(manual, client):
    worker = await manual(max_recoveries=0, max_attempts=5)
    handle = await client.submit(worker.target)
    await worker.claim()

    with pytest.raises(TraversalFailed, match="max_recoveries is 0"):
        await handle.result()
    assert await event_types(handle) == ["queued", "started", "failed"]


async def test_a_hand_back_costs_neither_budget(manual, client):
    worker = await manual(max_recoveries=0)
    handle = await client.submit(worker.target)
    for _ in range(5):
        await worker.under_lease(ops.HAND_BACK, await worker.claim())
    await worker.complete(task := await worker.claim(), "done")

    assert (await handle.result(), task.attempt) == ("done", 6)


async def test_a_request_whose_reply_was_lost_is_repeated_and_gets_the_first_answer(
    manual, client, relay, server, stack
):
    flaky = await stack.enter_async_context(Client(relay.url, server.api_key))
    worker = await manual(client=flaky, max_attempts=2)

    async def with_reply_lost(request, containing=b'"status":200'):
        before = relay.dropped
        relay.drop_reply(containing)
        answer = await request
        assert relay.dropped == before + 1
        return answer

    handle = await with_reply_lost(flaky.submit(worker.target))
    await with_reply_lost(worker.fail(await worker.claim(), retryable=True, retry_after=0))
    task = await worker.claim()
    assert (await with_reply_lost(worker.progress(task, "once", key="a"))).sequence == 5
    child = await with_reply_lost(worker.child(task, "a", attached=False))
    await with_reply_lost(worker.complete(task, "first"))
    await worker.complete(task, "second")
    await with_reply_lost(flaky.handle(child.id).cancel())

    assert await handle.result() == "first"
    assert [run.id for run in await client.runs(target=worker.target)] == [handle.id]
    assert [step.id for step in (await handle.path()).items] == [handle.id, child.id]
    assert await event_types(handle) == ["queued", "started", "requeued", "started", "progress", "completed"]
    assert await event_types(client.handle(child.id)) == ["queued", "cancelled"]


async def test_requests_on_one_step_apply_in_the_order_of_their_arrival(manual, client):
    worker = await manual()
    handle = await client.submit(worker.target)
    task = await worker.claim()

    answers = await asyncio.gather(
        worker.progress(task, "x" * 100_000),
        worker.under_lease(ops.WORKER_SUSPEND, task),
        worker.progress(task, "small"),
        worker.complete(task, "first"),
        worker.progress(task, "after the end"),
        worker.fail(task),
        return_exceptions=True,
    )

    assert [isinstance(answer, ConflictError) for answer in answers] == [False] * 4 + [True] * 2
    assert [len(event.data["data"]) for event in await handle.event_log() if event.type == "progress"] == [100_000, 5]


async def test_a_refused_large_payload_leaves_nothing_stored(manual, client, server):
    worker = await manual()
    handle = await client.submit(worker.target)
    task = await worker.claim()
    server.sql("UPDATE runs_lease SET token = gen_random_uuid() WHERE step_id = %s", task.step_id)

    with pytest.raises(ConflictError):
        await worker.complete(task, "x" * 100_000)
    await until(lambda: not server.sql("SELECT FROM runs_blob WHERE root_id = %s", handle.id), "the blob to go")


async def test_resuming_is_refused_while_the_worker_is_at_capacity(manual, client):
    worker = await manual(capacity=1)
    handle = await client.submit(worker.target)
    parent = await worker.claim()
    await worker.child(parent, "a")
    await worker.under_lease(ops.WORKER_SUSPEND, parent)
    child = await worker.claim()
    step = await handle.get()

    assert (step.status, step.waiting_on.reason, step.waiting_on.step_ids) == ("waiting", "children", [child.step_id])
    with pytest.raises(APIError) as refusal:
        await worker.under_lease(ops.WORKER_RESUME, parent)
    assert (refusal.value.status, refusal.value.code) == (429, "capacity_exhausted")
    await worker.complete(child)
    await worker.under_lease(ops.WORKER_RESUME, parent)
    assert (await handle.get()).status == "running"
