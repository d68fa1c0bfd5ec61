"""A step that kills its worker fails alone."""

import asyncio

import pytest

from atfgraph import TraversalFailed
from atfgraph.wire import operations as ops
from tests.support.waiting import until, until_status


async def lose(worker, client, count):
    """Claim that many steps, and let their leases run out."""
    tasks = await worker.claim_all(count)
    assert len(tasks) == count

    async def are_lost():
        steps = await asyncio.gather(*(client.handle(task.step_id).get() for task in tasks))
        return all(step.status not in ("running", "waiting") for step in steps)

    await until(are_lost, "the leases to expire")


async def test_steps_are_recovered_together_and_then_tried_one_at_a_time(manual, client):
    worker = await manual(max_recoveries=1)
    handles = {each.id: each for each in [await client.submit(worker.target) for _ in range(3)]}
    await lose(worker, client, 3)
    await lose(worker, client, 3)

    (first,) = await until(lambda: worker.claim_all(3), "the first to be tried")
    others = [await each.get() for each in handles.values() if each.id != first.step_id]
    assert [step.waiting_on.reason for step in others] == ["apart"] * 2
    fresh = await client.submit(worker.target)
    assert [task.step_id for task in await worker.claim_all(3)] == [fresh.id]

    with pytest.raises(TraversalFailed, match="3 time"):
        await handles[first.step_id].result()
    for expected in ([fresh.id], *([step.id] for step in others)):
        tasks = await until(lambda: worker.claim_all(3), "the next to be tried")
        assert [task.step_id for task in tasks] == expected
        await worker.complete(tasks[0])


async def test_a_waiting_parent_outlives_the_child_that_kills_their_worker(manual, client):
    worker = await manual(max_recoveries=1)
    handle = await client.submit(worker.target)
    parent = await worker.claim()
    child = client.handle((await worker.child(parent, "poison")).id)
    await lose(worker, client, 1)
    await until_status(handle, "queued")
    _, parent = await worker.claim_all(2)
    await worker.under_lease(ops.WORKER_SUSPEND, parent)

    await until_status(child, "failed")
    await worker.complete(await worker.claim(), "went on")
    assert await handle.result() == "went on"


async def test_steps_that_may_not_be_recovered_are_not_tried_apart_either(manual, client, label):
    strict, other = await manual(max_recoveries=0), await manual(f"{label}-other", max_recoveries=1)
    await client.submit(other.target)
    await lose(other, client, 1)
    handle = await client.submit(strict.target)
    await asyncio.gather(strict.claim(), other.claim())

    with pytest.raises(TraversalFailed, match="max_recoveries is 0"):
        await handle.result()


async def test_an_input_that_kills_its_process_fails_alone(processes, label, served, client):
    module = processes.module(
        label,
        """
        @app.skill(max_recoveries=1)
        async def parse(n: int):
            attempt = current_context().attempt
            if n == 0:
                os._exit(9)
            if attempt < 3:
                await gate("never")
            return n
        """,
    )
    worker = processes.worker(module, "--drain")
    await asyncio.to_thread(worker.wait)
    handles = [await client.submit(f"{label}.parse", {"n": n}) for n in (1, 2, 0, 3)]
    results = asyncio.gather(*(handle.result() for handle in handles), return_exceptions=True)

    def supervise():
        nonlocal worker
        if worker.poll() is not None:
            worker = processes.worker(module)
        return results.done()

    await until(supervise, "every step to end", 100)
    assert [getattr(each, "code", each) for each in results.result()] == [1, 2, "lease_lost", 3]
