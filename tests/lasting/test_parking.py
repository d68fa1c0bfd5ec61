"""Handlers that wait for long leave their worker, and are replayed."""

import asyncio
import itertools
import signal
import time
import uuid

import pytest

from atfgraph import ResultCache, TraversalFailed, WaitTimeout, current_context
from tests.support.processes import atfg
from tests.support.waiting import event_types, until, until_status, until_steps


async def test_a_wait_parks_the_handler_and_its_ancestors_at_no_cost(app, serve, client, parked, transport):
    story = []
    app.skill(name="leaf")(lambda n: story.append(f"leaf {n}"))

    @app.traversal(timeout_seconds=3, max_recoveries=0)
    async def child():
        await app.traverse("leaf", n=1)
        await app.progress({"at": time.time()})
        try:
            data = await app.wait_for("go")
        finally:
            story.append(f"parking={current_context().parking}")
        await app.progress({"at": "the end"})
        return [data, current_context().attempt]

    @app.traversal(timeout_seconds=3, max_recoveries=0)
    async def parent():
        return await app.traverse("child")

    worker = await serve(app, capacity=1)
    root = await client.submit(f"{app.name}.parent")
    inner = client.handle((await until_steps(root, 2))[1].id)
    await parked(root.id, inner.id)
    await until(lambda: not worker._leases.held, "the worker to forget both")
    chain = await root.why()
    assert [(step.status, step.waiting_on.reason) for step in chain] == [("waiting", "children"), ("waiting", "signal")]
    await asyncio.sleep(2.5)  # With the second before parking, longer than either timeout.
    await root.signal("go", {"paid": 5})

    assert await root.result() == [{"paid": 5}, 1]
    assert story == ["leaf 1", "parking=True", "parking=False"]
    assert await event_types(inner) == ["queued", "started", "progress", "progress", "completed"]
    assert [len(step.attempts) for step in (await root.path()).items] == [1, 1, 1]


@pytest.mark.own_server
async def test_a_sleep_of_days_ends_on_time_and_keeps_its_deadline_when_its_length_is_worked_out_again(
    app, serve, client, server, parked
):
    lengths = itertools.count(3 * 86_400, 86_400)

    @app.traversal()
    async def nap():
        await app.sleep(next(lengths))
        return "rested"

    await serve(app)
    handle = await client.submit(f"{app.name}.nap")
    await parked(handle.id)
    step = await handle.get()
    assert round((step.waiting_on.until - step.created_at).total_seconds() / 86_400) == 3
    server.move_clock(3 * 86_400)

    assert await handle.result(timeout=20) == "rested"


async def test_a_short_sleep_stops_the_clock_without_parking(app, serve, client):
    runs = []

    @app.traversal(timeout_seconds=2)
    async def child():
        runs.append(None)
        await app.sleep(2.5)

    @app.traversal(timeout_seconds=2)
    async def parent():
        await app.traverse("child")
        await asyncio.Event().wait()

    await serve(app, warm_seconds=60)
    handle = await client.submit(f"{app.name}.parent")
    await until_status(handle, "failed")

    assert [step.error and step.error.code for step in (await handle.path()).items] == ["handler_timeout", None]
    assert len(runs) == 1


async def test_a_handler_parks_only_once_its_other_branches_have_nothing_to_do(
    app, serve, client, parked, pending, server
):
    own_work, childs_work, runs = asyncio.Event(), asyncio.Event(), []

    @app.skill()
    async def busy():
        await childs_work.wait()

    @app.traversal()
    async def gathering():
        runs.append(None)
        async with asyncio.TaskGroup() as group:
            group.create_task(own_work.wait())
            decision, _ = await asyncio.gather(app.approval("Go?"), app.traverse("busy"))
        return decision.approved

    @app.traversal()
    async def canary():
        await app.wait_for("never")

    await serve(app)
    handle = await client.submit(f"{app.name}.gathering")
    for release in (childs_work, own_work):
        await parked((await client.submit(f"{app.name}.canary")).id)
        assert server.sql("SELECT FROM runs_lease WHERE step_id = %s", handle.id)
        release.set()
    await parked(handle.id)
    await client.decide((await pending(handle))[0].id, True)

    assert (await handle.result(), len(runs)) == (True, 2)


@pytest.mark.parametrize("style", ["timeout", "wait_for"])
async def test_a_timer_of_the_handlers_own_wakes_it_from_parking(app, serve, client, style):
    @app.traversal()
    async def impatient():
        with pytest.raises(TimeoutError):  # noqa: PT012
            if style == "wait_for":
                await asyncio.wait_for(app.wait_for("never"), 2.2)
            async with asyncio.timeout(2.2):
                await app.wait_for("never")
        return "gave up"

    await serve(app)

    assert await client.traverse(f"{app.name}.impatient", timeout=20) == "gave up"


async def test_a_join_parks_with_its_timeout_and_sees_the_same_winners_after(app, serve, client, parked):
    @app.traversal()
    async def voter(name: str):
        return await app.wait_for(name)

    @app.traversal()
    async def vote():
        joined = await app.join(
            [("voter", {"name": name}) for name in "abc"], {"type": "quorum", "min_success": 2}, timeout=3600
        )
        await app.wait_for("close")
        return joined.results

    await serve(app)
    handle = await client.submit(f"{app.name}.vote")
    await parked(handle.id)
    await asyncio.gather(handle.signal("c", 3), handle.signal("a", 1))
    await until_steps(handle, 1, status="cancelled")
    await parked(handle.id)
    await handle.signal("close")

    assert await handle.result() == [1, 3]
    assert [step.status for step in (await handle.path(waits=True)).items if step.kind == "sleep"] == ["cancelled"]


@pytest.mark.parametrize("changing", ["call", "approval"])
async def test_a_woken_handler_that_asks_for_something_else_fails_naming_both(
    app, serve, client, parked, pending, changing
):
    ids, charged = iter(["first-id", "second-id"]), []
    app.skill(name="charge")(lambda order: charged.append(order))

    @app.traversal(max_attempts=3)
    async def pay():
        order = next(ids)
        await app.traverse("charge", order=order if changing == "call" else "steady")
        await app.approval("Ship?", data=order if changing == "approval" else None)

    await serve(app)
    handle = await client.submit(f"{app.name}.pay")
    await parked(handle.id)
    await client.decide((await pending(handle))[0].id, True)

    with pytest.raises(TraversalFailed, match=r"second-id.*first-id.*app\.once") as failure:
        await handle.result()
    assert (failure.value.code, len(charged)) == ("replay_diverged", 1)


async def test_once_and_a_warm_cache_are_not_divergence(app, serve, client, parked):
    cache, priced = ResultCache(), []
    app.skill(name="price")(lambda leg: priced.append(leg) or leg)

    async def make_id():
        return [str(uuid.uuid4()), await app.traverse("price", leg="in once")]

    @app.traversal()
    async def quote():
        order = await app.once("order", make_id)
        await cache.get_or_compute("a", lambda: app.traverse("price", leg="cached"))
        await app.traverse("price", leg=order[0])
        await app.wait_for("go")
        await app.traverse("price", leg="after")
        return order[0]

    await serve(app)
    handle = await client.submit(f"{app.name}.quote")
    await parked(handle.id)
    await handle.signal("go")

    assert ["in once", "cached", await handle.result(), "after"] == priced


async def test_cancelling_a_parked_run_withdraws_its_approval(app, serve, client, parked, pending):
    @app.traversal()
    async def asking():
        await app.approval("Go?")

    await serve(app)
    handle = await client.submit(f"{app.name}.asking")
    await parked(handle.id)
    await handle.cancel()

    assert await client.approvals(handle.id) == []
    assert [(each.number, each.outcome) for each in (await handle.path()).items[0].attempts] == [(1, "cancelled")]


async def test_a_wait_that_expired_expires_again_in_the_replay(app, serve, client, parked):
    @app.traversal()
    async def patient():
        with pytest.raises(WaitTimeout):
            await app.wait_for("paid", timeout=0.05)
        await app.wait_for("go")
        return await app.wait_for("paid")

    await serve(app)
    handle = await client.submit(f"{app.name}.patient")
    await parked(handle.id)
    await handle.signal("paid", "late")
    await handle.signal("go")

    assert await handle.result() == "late"


@pytest.mark.own_server
async def test_an_approval_survives_a_killed_worker_and_a_server_restart(
    processes, label, served, client, server, parked
):
    module = processes.module(
        label,
        """
        app.skill(name="leaf")(lambda name: mark(name))

        @app.traversal(max_recoveries=0)
        async def book():
            await app.traverse("leaf", name="search")
            decision = await app.approval("Hold this fare?", data={"total": 388})
            await app.traverse("leaf", name="hold")
            return [decision.approved, decision.by, decision.comment]
        """,
    )
    worker = processes.worker(module)
    await served(f"{label}.book")
    handle = await client.submit(f"{label}.book")
    await parked(handle.id)
    worker.kill()
    await server.restart(signal.SIGKILL)
    why, listed = await asyncio.gather(atfg("why", handle.id), atfg("approvals"))
    assert "Hold this fare?" in why.stdout
    assert '{"total":388}' in listed.stdout
    advised = await atfg(*why.stdout.partition("Next: atfg")[2].split(), "--comment", "fine")
    assert advised.stdout == "Approved.\n"
    processes.worker(module)

    assert await handle.result() == [True, "key:admin", "fine"]
    assert processes.marks() == ["search", "hold"]


async def test_the_winner_of_a_race_before_a_park_is_its_winner_after(app, serve, client, parked):
    @app.traversal()
    async def racer(waits: bool):
        return await app.wait_for("late") if waits else "quick"

    @app.traversal()
    async def race():
        await app.sleep(0)
        racers = [asyncio.create_task(app.traverse("racer", waits=waits)) for waits in (True, False)]
        done, _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(racers)
        return [task.result() for task in done]

    await serve(app)
    handle = await client.submit(f"{app.name}.race")
    await parked(handle.id)
    await handle.signal("late", "late")

    assert await handle.result() == ["quick"]


@pytest.mark.parametrize("call", ["traverse", "result", "join", "once"])
@pytest.mark.parametrize("timer", ["wait_for", "timeout"])
async def test_a_replay_times_out_where_an_asyncio_timer_cancelled_a_call(app, serve, client, parked, call, timer):
    released, branches = asyncio.Event(), []

    @app.skill()
    async def slow():
        await released.wait()

    async def result():
        await (await app.submit("slow")).result()

    calls = {
        "traverse": lambda: app.traverse("slow"),
        "result": result,
        "join": lambda: app.join(["slow"]),
        "once": lambda: app.once("slow", released.wait),
    }

    @app.traversal()
    async def impatient():
        try:
            async with asyncio.timeout(0.3 if timer == "timeout" else None):
                await asyncio.wait_for(calls[call](), 0.3 if timer == "wait_for" else None)
            branches.append("primary")
        except TimeoutError:
            branches.append("fallback")
        released.set()
        await app.wait_for("go")

    await serve(app)
    handle = await client.submit(f"{app.name}.impatient")
    await parked(handle.id)
    await handle.signal("go")
    await handle.result()

    assert branches == ["fallback", "fallback"]


async def test_a_handler_that_is_cancelled_from_outside_has_not_given_up_its_child(app, serve, client):
    released, runners = asyncio.Event(), []

    @app.skill()
    async def slow():
        runners[0].cancel()
        return await released.wait()

    @app.traversal()
    async def parent():
        runners.append(asyncio.current_task())
        if len(runners) > 1:
            released.set()
        return await app.traverse("slow")

    await serve(app)

    assert await client.traverse(f"{app.name}.parent", timeout=20) is True


async def test_a_woken_handler_asks_only_for_what_did_not_complete_with_a_small_result(
    app, serve, client, parked, monkeypatch
):
    @app.skill()
    async def leaf(size: int):
        return "x" * (size or 1 // 0)

    @app.traversal()
    async def collect():
        got = [await app.wait_for("note") for _ in range(3)]
        for size in (1, 2, 100_000, 0):
            try:
                got.append(len(await app.traverse("leaf", size=size)))
            except TraversalFailed as failure:
                got.append(failure.code)
        return [*got, await app.wait_for("go")]

    worker = await serve(app)
    handle = await client.submit(f"{app.name}.collect")
    for note in "abc":
        await handle.signal("note", note)
    await until_steps(handle, 1, status="failed")
    await parked(handle.id)
    asked, request = [], worker.channel.request
    monkeypatch.setattr(worker.channel, "request", lambda op, body: asked.append(op.name) or request(op, body))
    await handle.signal("go", "end")

    assert await handle.result() == ["a", "b", "c", 1, 2, 100_000, "ZeroDivisionError", "end"]
    assert (asked.count("submit_child"), asked.count("begin_wait")) == (2, 0)
