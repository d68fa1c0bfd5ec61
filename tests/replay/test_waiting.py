"""A handler that waits fills no worker, keeps its lock, and costs only what is new."""

import asyncio
import gc
import secrets
import weakref

import pytest

from atfgraph import Agent, RetryableError, TraversalFailed
from atfgraph.testing import ScriptedModel
from tests.asking.fixtures import until_parked
from tests.support.waiting import forever, until, until_status, until_steps


async def behind_a_queue(app):
    results = asyncio.Queue()

    async def tool():
        results.put_nowait(await app.wait_for("go"))

    task = asyncio.create_task(tool())
    return (await results.get(), await task)[0]


SHAPES = {
    "plain": lambda app: app.wait_for("go"),
    "timeout": lambda app: asyncio.wait_for(app.wait_for("go"), 86_400),
    "queue": behind_a_queue,
    "child": lambda app: app.call("below"),
    "once": lambda app: app.once("asked", app.wait_for, "go"),
    "thread": lambda app: asyncio.to_thread(lambda: asyncio.run(app.wait_for("go"))),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_waiting_handlers_leave_room_and_only_so_many_stay_in_memory(app, client, serve, shape):
    app.traversal(name="below")(lambda: app.wait_for("go"))

    @app.traversal
    async def main():
        return await SHAPES[shape](app)

    worker = await serve(app, capacity=1, max_waiting=0, warm_seconds=600)
    worker.warm.most = 2 if shape != "child" else 22
    handles = [await client.submit(f"{app.name}.main") for _ in range(5 if shape == "thread" else 12)]
    for handle in handles:
        await until_steps(handle, 1, target="signal", waits=True)
    await until(lambda: len(worker._leases.held) <= (2 if shape != "child" else 22), "the rest to be parked")
    await asyncio.gather(*(handle.signal("go", n) for n, handle in enumerate(handles)))

    assert [await handle.result(timeout=20) for handle in handles] == list(range(len(handles)))


async def test_a_warm_handler_is_woken_without_a_replay_and_each_wait_restarts_its_timeout(app, client, serve, passes):
    @app.traversal(timeout_seconds=1)
    async def main():
        passes.enter()
        for _ in range(3):
            await asyncio.sleep(0.45)
            await app.sleep(1.1)

    await serve(app, warm_seconds=600)
    await client.traverse(f"{app.name}.main", timeout=20)

    assert passes.count == 1


async def test_losing_the_lease_of_a_warm_handler_costs_no_recovery(processes, label, served, client, server):
    module = processes.module(
        label,
        """
        @app.traversal(max_recoveries=0)
        async def below():
            return await app.wait_for("go")

        @app.traversal(max_recoveries=0)
        async def main():
            return await app.traverse("below")
        """,
    )
    worker = processes.worker(module, "--warm-seconds", "600")
    await served(f"{label}.main")
    handle = await client.submit(f"{label}.main")
    warm = "SELECT count(*) = 2 FROM runs_lease WHERE root_id = %s AND warm"
    await until(lambda: server.value(warm, handle.id), "both to be warm")
    worker.kill()
    processes.worker(module)
    await handle.signal("go", "done")

    assert await handle.result(timeout=30) == "done"


@pytest.mark.parametrize("is_given", [False, True])
async def test_only_a_timeout_that_was_given_counts_waits_for_children(app, client, serve, is_given):
    @app.skill
    async def child(n: int):
        await asyncio.sleep(0.1)

    @app.traversal(**{"timeout_seconds": 1} if is_given else {})
    async def main():
        await asyncio.gather(*(app.call("child", n=n) for n in range(35)))  # Past the server's deadline too.
        await app.progress("gathered")
        await forever()

    app.handlers["main"].options.timeout_seconds = 1
    await serve(app, capacity=1)
    handle = await client.submit(f"{app.name}.main")

    with pytest.raises(TraversalFailed, match="children included" if is_given else "not counting its waits"):
        await handle.result(timeout=30)
    assert any(event.type == "progress" for event in await handle.event_log()) != is_given


def test_the_queue_timeout_is_a_day_whatever_the_attempts(app):
    app.skill(name="quick", timeout_seconds=2)(lambda: None)

    assert app.definitions()[0].options.queue_timeout_seconds == 86_400


@pytest.mark.parametrize("pause", ["parked", "in backoff", "handed back", "its borrower is parked"])
async def test_a_lock_is_held_from_the_first_claim_to_the_end(app, server, client, serve, pause):
    story = []

    @app.traversal(concurrency=1, concurrency_key="account", max_attempts=2, backoff=(1.5, 1.5))
    async def post(account: str, name: str):
        story.append(name)
        if name == "first" and pause == "its borrower is parked":
            await app.call("post", account=account, name="borrower")
        elif name == "borrower" or (name == "first" and pause == "parked"):
            await app.wait_for("go")
        elif story == ["first"]:
            if pause == "in backoff":
                raise RetryableError
            await forever()
        story.append(f"{name} ends")

    worker = await serve(app, warm_seconds=0.05)
    first = await client.submit(f"{app.name}.post", {"account": "a", "name": "first"})
    await until(lambda: story, "the first to start")
    second = await client.submit(f"{app.name}.post", {"account": "a", "name": "second"}, priority=9)
    await client.traverse(f"{app.name}.post", {"account": "b", "name": "other"})
    if "parked" in pause:
        await until_parked(server, first)
        assert first.id in (await second.get()).waiting_on.step_ids
        await first.signal("go")
    elif pause == "handed back":
        await worker.__aexit__()
        await serve(app)
    await second.result(timeout=20)

    assert story[-3:] == ["first ends", "second", "second ends"]


async def test_cancelling_a_parked_holder_frees_its_lock(app, server, client, serve):
    app.traversal(name="post", concurrency=1)(lambda waits: app.wait_for("go") if waits else None)
    await serve(app, warm_seconds=0.05)
    holder = await client.submit(f"{app.name}.post", {"waits": True})
    await until_parked(server, holder)
    behind = await client.submit(f"{app.name}.post", {"waits": False})
    await holder.cancel()

    await until_status(behind, "completed")


@pytest.mark.parametrize("limit", [{"concurrency": 2}, {"concurrency": 1, "exclusive": False}], ids=str)
async def test_a_limit_that_is_no_lock_is_given_up_in_a_wait(app, client, serve, limit):
    @app.traversal(**limit)
    async def main(waits: bool):
        return await app.wait_for("go") if waits else "done"

    await serve(app, warm_seconds=600)
    for _ in range(2):
        await until_steps(await client.submit(f"{app.name}.main", {"waits": True}), 2, waits=True)

    assert await client.traverse(f"{app.name}.main", {"waits": False}, timeout=20) == "done"


def recorded_bytes(server, condition, *parameters):
    records = f"FROM runs_record JOIN runs_step AS step ON step.id = step_id WHERE {condition}"
    blobs = f"FROM runs_blob WHERE root_id IN (SELECT id FROM runs_step AS step WHERE {condition})"
    return sum(server.value(f"SELECT coalesce(sum(length(body)), 0) {each}", *parameters) for each in (records, blobs))


async def test_a_list_that_is_read_as_it_grows_is_stored_about_once(app, server, client, serve, passes):
    turns = [secrets.token_urlsafe(1500) for _ in range(60)]

    @app.traversal
    async def main():
        passes.enter()
        lengths = []
        for turn in turns:
            await app.memory.run.append("transcript", turn)
            lengths += [len("".join(await app.memory.run.get("transcript"))) for _ in range(2)]
        await app.wait_for("go")
        return lengths[::2]

    await serve(app, warm_seconds=0.05)
    handle = await client.submit(f"{app.name}.main")
    await until_parked(server, handle)
    assert recorded_bytes(server, "step.id = %s", handle.id) < 2 * 60 * 2000
    await handle.signal("go")

    assert (await handle.result(), passes.count) == ([2000 * n for n in range(1, 61)], 2)
    assert recorded_bytes(server, "step.id = %s", handle.id) < 5000


async def test_the_turns_of_a_session_keep_no_copy_of_its_history(label, server, client, serve):
    await serve(Agent(label, instructions="Chat.", model=ScriptedModel(lambda _: "a" * 1000, repeat=True)))
    for _ in range(30):
        await client.traverse(f"{label}.run", {"user_message": secrets.token_urlsafe(750)}, session_id=label)

    assert recorded_bytes(server, "step.session_id = %s", label) < 1.2 * 30 * 2000


async def test_a_task_that_outlives_its_handler_runs_on_and_keeps_nothing_of_it(app, client, serve):
    class Vector:
        pass

    vectors, ticks, background = weakref.WeakSet(), [], []

    async def embed():
        vectors.add(vector := Vector())
        return vector

    async def batcher():
        while True:
            await asyncio.sleep(0.005)
            ticks.append(await asyncio.create_task(embed()) and None)

    @app.skill
    async def main():
        vectors.add(own := Vector())
        background.append(asyncio.create_task(batcher()))
        await app.once("value", lambda: bool(own))

    await serve(app)
    await client.traverse(f"{app.name}.main")
    await until(lambda: len(ticks) > 20, "the task to go on")
    background[0].cancel()
    gc.collect()

    assert len(vectors) <= 1
