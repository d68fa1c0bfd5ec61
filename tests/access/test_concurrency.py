"""Concurrency limits, across all workers and servers."""

import asyncio
import itertools
from collections import Counter

from atfgraph import Agent, current_context
from atfgraph.transport.endpoint import Endpoint
from tests.support.waiting import until, until_status, until_steps


async def test_concurrency_holds_for_each_key_across_workers_and_servers(app, serve, client, elsewhere, server):
    running, peaks = Counter(), Counter()

    @app.skill(concurrency=2, concurrency_key="customer", max_attempts=2, retry_on=ValueError, backoff=(0.01, 0.01))
    async def sync(n: int, customer: int = 0):
        running[customer] += 1
        peaks[customer] = max(peaks[customer], running[customer])
        await until(lambda: peaks[customer] >= 2, "a second to run beside it")
        await asyncio.sleep(0.01)
        running[customer] -= 1
        if n % 5 == 0 and current_context().attempt == 1:
            raise ValueError

    await serve(app)
    await serve(app, endpoint=Endpoint(elsewhere.url, server.api_key))
    inputs = [
        {"n": n} | who
        for n, who in zip(range(48), itertools.cycle([{}, *({"customer": each} for each in (0, 7, "007", 7.0))]))
    ]
    await asyncio.gather(
        *((client, elsewhere)[n % 3 > 0].traverse(f"{app.name}.sync", input) for n, input in enumerate(inputs))
    )

    assert peaks == {0: 2, 7: 2}


async def test_a_waiting_parent_holds_no_slot_that_its_own_children_need(app, serve, client):
    story = []

    @app.traversal()
    async def between(root: int, left: int):
        await app.traverse("descend", root=root, left=left)

    @app.traversal(concurrency=1)
    async def descend(root: int, left: int):
        story.append(root)
        if left:
            await asyncio.gather(
                app.traverse("descend", root=root, left=left - 1), app.traverse("between", root=root, left=0)
            )

    await serve(app)
    await asyncio.gather(*(client.traverse(f"{app.name}.descend", {"root": root, "left": 2}) for root in range(3)))

    assert story == [0] * 5 + [1] * 5 + [2] * 5


async def test_a_slot_is_freed_by_a_cancel_and_by_parking(app, serve, client):
    @app.traversal(concurrency=1, exclusive=False)
    async def work(parks: bool):
        await (app.wait_for("never") if parks else asyncio.Event().wait())

    await serve(app)
    first, second, third = [await client.submit(f"{app.name}.work", {"parks": parks}) for parks in (False, True, False)]
    await until_status(first, "running")
    assert (await second.get()).waiting_on.reason == "concurrency"
    await first.cancel()

    await until_status(third, "running")
    assert (await second.get()).status == "waiting"


async def test_a_queued_root_holds_no_slot_against_a_child_that_a_full_worker_needs(label, serve, client):
    app, gate = Agent(label, capacity=1, max_waiting=0), asyncio.Event()
    story = []
    app.skill(name="one", concurrency=1)(lambda who: story.append(who))

    @app.traversal()
    async def parent():
        await gate.wait()
        await app.traverse("one", who="child")

    await serve(app)
    first = await client.submit(f"{label}.parent")
    await until_status(first, "running")
    second = await client.submit(f"{label}.one", {"who": "root"}, priority=5)
    gate.set()
    await asyncio.gather(first.result(), second.result())

    assert story == ["child", "root"]


async def test_a_step_of_a_retired_version_holds_no_slot(label, serve, client):
    old, new = Agent(label, version="1.0.0"), Agent(label, version="1.1.0")
    for app in (old, new):
        app.skill(name="job", concurrency=1)(lambda: "done")
    await (await serve(old)).__aexit__()
    await serve(new)
    await client.submit(f"{label}.job", version="1.0.0")

    assert await client.traverse(f"{label}.job") == "done"


async def test_callers_take_turns_under_a_concurrency_limit(app, serve, client, client_for):
    story, gate = [], asyncio.Event()

    @app.skill(concurrency=1)
    async def job(who: str):
        await gate.wait()
        story.append(who)

    await serve(app)
    handles = [await client.submit(f"{app.name}.job", {"who": "busy"}, priority=9) for _ in range(20)]
    handles.append(await (await client_for("caller")).submit(f"{app.name}.job", {"who": "single"}))
    gate.set()
    await asyncio.gather(*(each.result() for each in handles))

    assert story.index("single") == 1


async def test_a_full_group_hides_no_other_from_a_claim(label, serve, client):
    app = Agent(label, capacity=2)

    @app.skill(concurrency=1, concurrency_key="key")
    async def job(key: str, blocks: bool):
        if blocks:
            await asyncio.Event().wait()

    await (await serve(app)).__aexit__()
    for priority in (3, 2, 1):
        await client.submit(f"{label}.job", {"key": "a", "blocks": True}, priority=priority)
    other = await client.submit(f"{label}.job", {"key": "b", "blocks": False})
    await serve(app)

    await until_status(other, "completed")


async def test_a_detached_child_shares_its_parents_slot_only_once_it_is_awaited(app, serve, client):
    gate, story = asyncio.Event(), []

    @app.traversal(concurrency=1)
    async def job(is_child: bool = False):
        if not is_child:
            child = await app.submit("job", {"is_child": True})
            await gate.wait()
            story.append("awaited")
            await child.result()
        story.append(is_child)

    await serve(app)
    handle = await client.submit(f"{app.name}.job")
    await until_steps(handle, 2)
    assert (await handle.why())[-1].waiting_on.reason == "concurrency"
    gate.set()
    await handle.result()

    assert story == ["awaited", True, False]


async def start_ring(app, serve, client, **options):
    """Two runs, each of which holds the one slot that the other's child needs."""
    both = asyncio.Barrier(2)

    async def cross(other: str | None = None):
        if other:
            await both.wait()
            await app.traverse(other)

    for name in "xy":
        app.traversal(name=name, concurrency=1, **options)(cross)
    await serve(app)
    return [await client.submit(f"{app.name}.{name}", {"other": other}) for name, other in ("xy", "yx")]


async def test_timeouts_end_a_ring_of_limited_steps(app, serve, client):
    handles = await start_ring(app, serve, client, timeout_seconds=1)
    outcomes = await asyncio.gather(*(each.result() for each in handles), return_exceptions=True)

    assert {each.code for each in outcomes if each} == {"handler_timeout"}


async def test_why_follows_a_limit_to_its_holder_for_those_who_see_all_runs(app, serve, client, client_for):
    x, y = await start_ring(app, serve, client)
    below_x, below_y = [(await until_steps(each, 2))[1].id for each in (x, y)]
    stranger = await (await client_for("caller")).submit(f"{app.name}.x")

    assert [step.id for step in await x.why()] == [x.id, below_x, y.id, below_y]
    assert [(step.waiting_on.reason, step.waiting_on.step_ids) for step in await stranger.why()] == [
        ("concurrency", [])
    ]
    await asyncio.gather(x.cancel(), y.cancel())
