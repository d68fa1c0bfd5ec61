"""How steps are stopped."""

import asyncio
import threading
import time

import pytest

from atfgraph import (
    Agent,
    ConflictError,
    RetryableError,
    TraversalCancelled,
    TraversalFailed,
    TraversalTimedOut,
    WaitTimeout,
)
from tests.support.waiting import event_types, forever, until, until_status, until_steps

pytestmark = pytest.mark.usefixtures("transport")


async def test_cancel_propagates_to_children(app, serve, client):
    unwound = []

    @app.traversal()
    async def descend(left: int):
        try:
            await (app.traverse("descend", left=left - 1) if left else forever())
        except asyncio.CancelledError:
            unwound.append(app.cancel_requested())
            raise

    await serve(app)
    handle = await client.submit(f"{app.name}.descend", {"left": 3})
    await until_steps(handle, 4)
    await until(lambda: _all_started(handle), "every handler to start")
    await handle.cancel()

    assert [step.status for step in (await handle.path()).items] == ["cancelled"] * 4
    with pytest.raises(TraversalCancelled):
        await handle.result()
    assert (await client.get(handle.id)).raw["cancel_requested"] is True
    await until(lambda: unwound == [True] * 4, "every handler to unwind")


async def _all_started(handle):
    return all(step.attempt for step in (await handle.path()).items)


async def test_cancel_reaches_the_children_of_completed_steps(app, serve, client):
    app.skill(name="stall")(forever)

    @app.traversal()
    async def launch():
        await app.submit("stall")

    @app.traversal()
    async def parent(stay: bool):
        await app.traverse("launch")
        if stay:
            await forever()

    await serve(app)
    for stay, outcome in ((True, "cancelled"), (False, "completed")):
        handle = await client.submit(f"{app.name}.parent", {"stay": stay})
        await until_steps(handle, 1 if stay else 2, status="completed")
        await handle.cancel()

        assert [step.status for step in (await handle.path()).items] == [outcome, "completed", "cancelled"]


async def test_cancelling_a_child_raises_in_its_parent_and_leaves_the_run_going(app, serve, client):
    app.skill(name="stall")(forever)

    @app.traversal()
    async def parent():
        with pytest.raises(TraversalCancelled):
            await app.traverse("stall")
        return "carried on"

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    await client.handle((await until_steps(handle, 2))[1].id).cancel()

    assert await handle.result() == "carried on"


async def test_a_failed_parent_takes_its_other_children_with_it(app, serve, client):
    app.skill(name="stall")(forever)
    app.skill(name="boom")(lambda: 1 / 0)

    @app.traversal()
    async def parent():
        await app.submit("stall")
        await asyncio.gather(app.traverse("stall"), app.traverse("boom"))

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    with pytest.raises(TraversalFailed):
        await handle.result()

    assert [step.status for step in (await handle.path()).items] == ["failed", "cancelled", "cancelled", "failed"]


async def test_a_cancelled_handler_can_write_nothing_and_a_threads_result_is_discarded(app, serve, client):
    started, noticed, refused = threading.Event(), threading.Event(), []

    @app.skill()
    def spin():
        started.set()
        while not app.cancel_requested():
            noticed.wait(0.01)
        noticed.set()
        return "too late"

    @app.skill(max_attempts=3)
    async def stubborn():
        await app.progress("begun")
        try:
            await forever()
        except asyncio.CancelledError:
            with pytest.raises(ConflictError) as refusal:
                await app.progress("too late")
            refused.append(refusal.value)
            raise RetryableError("revive me") from None

    await serve(app)
    thread, task = [await client.submit(f"{app.name}.{name}") for name in ("spin", "stubborn")]
    await until(started.is_set, "the thread")
    async for event in task.events():
        if event.type == "progress":
            await asyncio.gather(thread.cancel(), task.cancel())
    await until(lambda: noticed.is_set() and refused, "both handlers to notice")

    assert await event_types(thread) == ["queued", "started", "cancelled"]
    assert await event_types(task) == ["queued", "started", "progress", "cancelled"]


async def test_cancel_is_final_and_needs_no_worker(manual, client):
    worker = await manual(max_attempts=5)
    running, backing_off, racing = [await client.submit(worker.target) for _ in range(3)]
    tasks = await worker.claim_all(3)
    await worker.fail(tasks[1], retryable=True, retry_after=3600)

    await asyncio.gather(running.cancel(), backing_off.cancel())
    await asyncio.gather(racing.cancel(), worker.fail(tasks[2], retryable=True, retry_after=0), return_exceptions=True)

    assert await worker.claim_all(3) == []
    for handle in (running, backing_off, racing):
        types = await event_types(handle)
        assert (types.count("started"), types[-1]) == (1, "cancelled")


async def test_the_handlers_timeout_covers_its_waits_and_is_not_retried(app, serve, client):
    app.skill(name="stall", timeout_seconds=None)(forever)

    @app.traversal(timeout_seconds=1.5, max_attempts=3)
    async def parent():
        await app.traverse("stall")

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    with pytest.raises(TraversalFailed, match="set it to None") as failure:
        await handle.result()

    assert failure.value.code == "handler_timeout"
    assert [(step.status, step.attempt) for step in (await handle.path()).items] == [("failed", 1), ("cancelled", 1)]


async def test_a_handler_that_blocks_the_loop_between_its_writes_still_times_out(app, serve, client):
    @app.skill(timeout_seconds=1.5)
    async def work():
        for turn in range(10):
            time.sleep(1.1)
            await app.progress(turn)

    await serve(app)

    with pytest.raises(TraversalFailed, match="handler_timeout"):
        await client.traverse(f"{app.name}.work")


async def test_a_clients_timeout_says_why_and_leaves_the_run_alone(manual, client, monkeypatch):
    monkeypatch.setattr("atfgraph.handle._GRACE_SECONDS", 20)
    worker = await manual()
    with pytest.raises(WaitTimeout, match="busy") as expired:
        await client.traverse(worker.target, timeout=0.1)
    await worker.complete(await worker.claim(), "late")

    assert await client.handle(expired.value.step_id).result() == "late"


async def test_a_step_that_nobody_serves_says_so_and_then_times_out(label, manual, client):
    await (await manual(version="1.0.0", timeout_seconds=1.5, queue_timeout_seconds=1.5)).leave()
    await manual(version="1.1.0")
    handle = await client.submit(f"{label}.work", version="1.0.0")

    assert str((await handle.get()).waiting_on).startswith(f"No worker is serving {label}.work at version 1.0.0")
    with pytest.raises(TraversalTimedOut, match=r"No worker served .* 1\.0\.0") as ended:
        await handle.result()
    assert ended.value.code == "timed_out"


async def test_a_child_that_the_sweep_ends_wakes_its_parent(app, label, manual, serve, client):
    absent = await manual(f"{label}-absent", queue_timeout_seconds=0.2)
    await absent.leave()
    silent = await manual(f"{label}-silent", max_recoveries=0)

    @app.traversal()
    async def parent():
        endings = await asyncio.gather(app.traverse(absent.target), app.traverse(silent.target), return_exceptions=True)
        return [[type(each).__name__, each.code] for each in endings]

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    await silent.claim()

    assert await handle.result() == [["TraversalTimedOut", "timed_out"], ["TraversalFailed", "lease_lost"]]


async def test_a_backlog_is_not_a_timeout_and_nor_is_waiting_for_a_worker_after_a_start(label, serve, client, manual):
    app, release = Agent(label, capacity=1), asyncio.Event()

    @app.skill(queue_timeout_seconds=0.1)
    async def work():
        await release.wait()

    worker = await serve(app)
    started, behind = await client.submit(f"{label}.work"), await client.submit(f"{label}.work")
    canary = await manual(f"{label}-canary", queue_timeout_seconds=0.5)
    await canary.leave()
    await until_status(await client.submit(canary.target), "timed_out")
    assert (await behind.get()).waiting_on.reason == "workers_busy"

    await worker.__aexit__()
    await until_status(behind, "timed_out")
    assert (await started.get()).waiting_on.reason == "no_worker"


async def test_the_server_ends_a_step_whose_worker_renews_but_keeps_no_time(manual, client):
    worker = await manual(timeout_seconds=0.1)
    handle = await client.submit(worker.target)
    await worker.claim()

    async def lease_is_gone():
        return not (await worker.renew()).held

    await until(lease_is_gone, "the deadline")
    with pytest.raises(TraversalTimedOut, match="did not stop it"):
        await handle.result()
