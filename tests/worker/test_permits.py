"""Waiting parents never block their own children."""

import asyncio
import gc
import random
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from atfgraph.attempt.permits import Holder, Permits, Standing
from examples.python.nested_concurrency.agent import app as fanout
from tests.support.waiting import until, until_steps


async def test_five_fan_outs_and_a_deep_chain_complete_on_one_permit(app, serve, client, transport):
    @app.traversal()
    async def descend(left: int):
        return 1 + await app.traverse("descend", left=left - 1) if left else 0

    await serve(fanout, capacity=1)
    await serve(app, capacity=1)
    fans = (client.traverse("fanout.fan_out", {"count": 4, "batch": 2}) for _ in range(5))
    *sums, depth = await asyncio.gather(*fans, client.traverse(f"{app.name}.descend", {"left": 10}))

    assert ([each["sum"] for each in sums], depth) == ([14] * 5, 10)


async def test_bounded_waiting_keeps_permit_beyond_max_waiting(app, label, manual, serve, client, transport):
    remote = await manual(f"{label}-remote")

    @app.traversal()
    async def parent():
        return await asyncio.gather(app.traverse(remote.target), app.traverse(remote.target))

    await serve(app, capacity=1, max_waiting=2)
    handles = [await client.submit(f"{app.name}.parent") for _ in range(4)]
    await until_steps(handles[2], 3)

    async def settled():
        return [(await handle.get()).status for handle in handles] == ["waiting", "waiting", "running", "queued"]

    await until(settled, "two parents to give their permit back, and the third to keep it")
    for _ in range(8):
        await remote.complete(await remote.claim(), 1)
    assert [await handle.result() for handle in handles] == [[1, 1]] * 4


async def test_no_more_handlers_run_than_the_capacity(app, serve, client, transport):
    running, peak = set(), []

    @app.skill()
    async def leaf(n: int):
        running.add(n)
        peak.append(len(running))
        await asyncio.sleep(0.005)
        running.remove(n)

    @app.traversal()
    async def parent(base: int):
        await asyncio.gather(*(app.traverse("leaf", n=base + n) for n in range(10)))

    await serve(app, capacity=3)
    await asyncio.gather(*(client.traverse(f"{app.name}.parent", {"base": base}) for base in range(0, 60, 10)))

    assert (max(peak), len(peak)) == (3, 60)


async def test_waiting_handlers_survive_a_garbage_collection(app, serve, client):
    futures = weakref.WeakSet()

    @app.skill()
    async def wait():
        futures.add(future := asyncio.get_running_loop().create_future())
        return await future

    await serve(app, capacity=100)
    results = asyncio.gather(*(client.traverse(f"{app.name}.wait") for _ in range(100)))
    await until(lambda: len(futures) == 100, "a hundred handlers")
    gc.collect()
    for future in list(futures):
        future.set_result("alive")

    assert await results == ["alive"] * 100


class Simulated(Holder):
    """A step that calls its children in rounds, each round at once."""

    def __init__(self, rounds, parent=None):
        super().__init__(parent.depth + 1 if parent else 0)
        self.rounds, self.parent, self.unfinished, self.permits = list(rounds), parent, 0, None


trees = st.recursive(
    st.just([]), lambda inner: st.lists(st.lists(inner, min_size=1, max_size=3), max_size=2), max_leaves=25
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(trees, min_size=1, max_size=6),
    st.lists(st.tuples(st.integers(1, 3), st.integers(0, 2)), min_size=1, max_size=3),
    st.integers(),
)
def test_no_tree_sticks_on_any_workers_in_any_order(roots, sizes, seed):
    async def simulate():
        chance, workers = random.Random(seed), [Permits(*size) for size in sizes]
        queue, in_transit, held = [Simulated(tree) for tree in roots], [], []

        def claim(permits):
            count, deeper_than = permits.offer()
            fitting = [step for step in queue if deeper_than is None or step.depth > deeper_than]
            if count > sum(step.permits is permits for step in in_transit) and fitting:
                return lambda: (
                    queue.remove(step := chance.choice(fitting)),
                    setattr(step, "permits", permits),
                    in_transit.append(step),
                )
            return None

        def arrive(step):
            in_transit.remove(step)
            held.append(step)
            step.permits.admit(step)

        def act(step):
            if step.rounds:
                children = [Simulated(tree, step) for tree in step.rounds.pop()]
                step.unfinished = len(children)
                queue.extend(children)
                step.permits.suspend(step)
                return
            held.remove(step)
            step.permits.leave(step)
            if parent := step.parent:
                parent.unfinished -= 1
                if not parent.unfinished:
                    parent.permits.resume(parent)

        while moves := [
            *filter(None, map(claim, workers)),
            *(lambda step=step: arrive(step) for step in in_transit),
            *(lambda step=step: act(step) for step in held if step.standing is Standing.ACTIVE),
        ]:
            chance.choice(moves)()
            assert all(len(permits.released) <= permits.max_waiting for permits in workers)

        assert queue == held == []
        assert [permits.offer() for permits in workers] == [(capacity, None) for capacity, _ in sizes]

    asyncio.run(simulate())


@pytest.mark.parametrize("seed", range(3))
async def test_random_trees_complete_across_two_small_workers(app, serve, client, seed, transport):
    @app.traversal()
    async def grow(seed: int, left: int):
        widths = range(random.Random(seed).randint(1, 3) if left else 0)
        return 1 + sum(await asyncio.gather(*(app.traverse("grow", seed=seed * 4 + n, left=left - 1) for n in widths)))

    await serve(app, capacity=1, max_waiting=seed)
    await serve(app, capacity=2, max_waiting=0)
    inputs = [{"seed": seed * 10 + n, "left": 3} for n in range(4)]

    assert await asyncio.gather(*(client.traverse(f"{app.name}.grow", each) for each in inputs)) == [
        await app.call_local("grow", **each) for each in inputs
    ]
