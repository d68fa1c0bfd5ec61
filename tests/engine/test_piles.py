"""What one run piles up does not make its operations, or anyone else's, cost more."""

import asyncio
import itertools

import pytest

from atfgraph.wire import operations as ops
from atfgraph.wire.steps import ListEvents
from atfgraph.wire.workers import SaveRecord
from benchmarks.piles import bench_on
from benchmarks.rig import each
from tests.support.manual import raw
from tests.support.waiting import forever, until, until_status, until_steps

FLAT = {
    "unread_signals": ["send_signal", "read_steps"],
    "others_signals": ["send_signal", "take_signal"],
    "open_waits": ["send_signal"],
    "expired_waits": ["send_signal", "take_signal"],
    "abandoned_waits": ["abandon_wait"],
    "approvals": ["decide_approval"],
    "children_at_a_retry": ["requeue_steps"],
    "records_at_a_retry": ["note_failures"],
    "records_at_the_end": ["erase_tapes"],
    "priorities": ["advance_slots", "claim_steps"],
    "ready_priorities": ["claim_steps"],
    "rising_priorities": ["claim_steps"],
    "closing_run": ["claim_steps"],
    "parked_children": ["park_step"],
    "parked_lock_holders": ["park_step", "advance_slots", "claim_steps"],
    "turns": ["advance_sessions"],
    "interrupting_turns": ["finish_steps"],
    "followed_children": ["read_trail", "read_steps"],
    "followed_events": ["read_trail"],
    "subtree_log": ["read_trail", "read_listed_events"],
}


@pytest.mark.own_server(LEASE_SECONDS=60)
async def test_beside_ten_times_the_pile_a_statement_touches_about_as_many_pages(server):
    async with bench_on(server) as bench:
        for case, statements in FLAT.items():
            few, many = [await bench.measure(case, size) for size in (100, 1000)]
            for name in statements:
                assert 0 < many[name] < 3 * few[name], (case, name)


@pytest.mark.own_server(LEASE_SECONDS=60)
async def test_reading_a_long_history_for_a_replay_is_linear(server):
    async with bench_on(server) as bench:
        few, many = [(await bench.measure("replayed_records", size))["read_records"] for size in (500, 3000)]

    assert 0 < many < 2 * few


async def test_pages_of_records_and_children_are_whole_and_in_order_from_any_server(manual, client, elsewhere, server):
    worker = await manual()
    handle = await client.submit(worker.target)
    task = await worker.claim()
    lease = task.step_id, task.lease_token

    async def keep_lease():
        await worker.renew()
        return filling.done()

    def save(n):
        return client.request(ops.SAVE_RECORD, SaveRecord(*lease, str(n), "once", raw(n)))

    async def fill():
        await each(lambda n: asyncio.gather(save(n), worker.child(task, str(n), delay=3600)), 20_500, 200)

    filling = asyncio.ensure_future(fill())
    await until(keep_lease, "the records and children", 100)

    async def read(operation, meanwhile):
        items, cursor = [], 0
        for turn, through in enumerate(itertools.cycle([client, client, elsewhere])):
            await worker.renew()
            page = await through.request(operation, operation.request(*lease, cursor))
            items += page.items
            if (cursor := page.next_cursor) is None:
                break
            if not turn:
                await meanwhile()
        return items

    records = await read(ops.LIST_RECORDS, lambda: save("late"))
    children = await read(ops.LIST_CHILDREN, lambda: worker.child(task, "late", delay=3600))

    saved = server.sql("SELECT key FROM runs_record WHERE step_id = %s ORDER BY id", handle.id)
    made = server.sql("SELECT id::text FROM runs_step WHERE parent_id = %s ORDER BY number", handle.id)
    assert len(saved) == len(made) == 20_501
    assert ([(each.key,) for each in records], [(each.id,) for each in children]) == (saved, made)
    await handle.cancel()


async def test_a_parent_of_very_many_cancels_only_its_attached_children_as_it_completes(manual, client):
    worker = await manual()
    handle = await client.submit(worker.target)
    parent = await worker.claim()
    await asyncio.gather(*(worker.child(parent, str(n), attached=False) for n in range(1100)))
    attached = await worker.child(parent, "last", attached=True)

    await worker.complete(parent)

    await until_status(client.handle(attached.id), "cancelled")
    assert len((await handle.path(status="queued")).items) == 1100
    await handle.cancel()


async def test_changes_that_take_a_commit_each_hold_up_no_other_run(client, manual):
    other = await manual()
    rejected = [
        asyncio.ensure_future(client.submit(other.target, session_id=other.id, if_busy="reject")) for _ in range(2000)
    ]
    await asyncio.sleep(0)

    await client.submit(other.target)

    assert sum(each.done() for each in rejected) < 1000
    outcomes = await asyncio.gather(*rejected, return_exceptions=True)
    assert [each.code for each in outcomes[1:]] == ["session_busy"] * 1999


async def test_of_a_burst_of_interrupting_turns_only_the_last_is_left(manual, client):
    worker = await manual()

    turns = await asyncio.gather(
        *(client.submit(worker.target, session_id=worker.id, if_busy="cancel") for _ in range(300))
    )

    steps = await asyncio.gather(*(turn.get() for turn in turns))
    assert [step.status for step in steps] == ["cancelled"] * 299 + ["queued"]


async def test_a_signal_goes_to_the_step_that_it_names_or_else_to_the_oldest_wait(app, serve, client):
    @app.traversal()
    async def listen(name: str):
        return [await app.wait_for("word"), await app.wait_for("word")]

    @app.traversal()
    async def both():
        first = await app.submit("listen", {"name": "first"})
        await app.wait_for("second")
        return await asyncio.gather(first.result(), app.traverse("listen", name="second"))

    await serve(app)
    handle = await client.submit(f"{app.name}.both")
    await until_steps(handle, 2, target="signal", waits=True)
    await handle.signal("second")
    await until_steps(handle, 3, target="signal", waits=True)
    first, second = [client.handle(step.id) for step in (await handle.path()).items[1:]]

    for receiver, word in (second, "a"), (second, "b"), (handle, "c"), (first, "d"):
        await receiver.signal("word", word)

    assert await handle.result() == [["c", "d"], ["a", "b"]]


async def test_followers_of_a_branch_get_its_log_whenever_they_join(app, serve, client, elsewhere):
    go = asyncio.Event()

    @app.traversal()
    async def branch(depth: int, side: int = 0):
        await go.wait()
        await app.progress(depth)
        await asyncio.gather(*(app.traverse("branch", depth=depth - 1, side=n) for n in range(3 if depth else 0)))

    @app.traversal()
    async def root():
        await asyncio.gather(*(app.traverse("branch", depth=3, side=n) for n in range(2)))
        await forever()

    async def follow(through, after=0):
        return [event async for event in through.handle(step.id).events(after, subtree=True)]

    await serve(app)
    handle = await client.submit(f"{app.name}.root")
    step = (await until_steps(handle, 2, status="running", target=f"{app.name}.branch"))[0]
    so_far = await client.request(ops.LIST_EVENTS, ListEvents(step.id, subtree=True))
    following = asyncio.gather(follow(client), follow(client, so_far.next_cursor))
    go.set()
    whole, rest = await following

    assert len(whole) == 4 * (1 + 3 + 9 + 27)
    assert whole == so_far.items + rest == await follow(elsewhere)
    await handle.cancel()
