"""`python -m benchmarks.piles [--size N] [CASE…]`: what an operation costs beside N of something, and beside 10 N.

The cost is in database pages. All commits share one lock, so an operation that grows with a pile stalls every run.
"""

import argparse
import asyncio
import contextlib
import itertools
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import uvloop

from atfgraph import Agent, Budget, Client, Handle, RetryableError, WaitTimeout, current_context
from atfgraph.testing import LocalServer
from atfgraph.transport.channel import all_items
from atfgraph.transport.endpoint import Endpoint
from atfgraph.wire import operations as ops
from atfgraph.wire.fields import NULL
from atfgraph.wire.operations import Operation
from atfgraph.wire.workers import Task
from atfgraph.worker import Worker
from benchmarks.buffers import NAMES, Buffers, per_operation
from benchmarks.by_hand import ByHand
from benchmarks.rig import each

REPEATS = 20
Step = Callable[[int], Awaitable[Any]]
Case = Callable[["Bench", int], Awaitable[None]]
CASES: dict[str, Case] = {}


def case(function: Case) -> Case:
    """Its docstring gives the pile and the operation."""
    CASES[function.__name__] = function
    return function


async def forever() -> None:
    await asyncio.Event().wait()


async def in_turn(step: Step, count: int = REPEATS) -> None:
    for n in range(count):
        await step(n)


async def until(condition: Callable[[], Awaitable[Any]]) -> None:
    while not await condition():
        await asyncio.sleep(0.05)


class Bench:
    """A node in this process whose handlers are whatever a case gives it."""

    def __init__(self, client: Client, buffers: Buffers) -> None:
        self.client, self.buffers, self.counting = client, buffers, buffers.counting
        self.app = app = Agent("piles", capacity=50_000)
        self._scripts: list[Callable[[], Awaitable[Any]]] = []
        self._runs: list[Handle] = []
        self.names = map("name-{}".format, itertools.count())

        async def script(number: int, group: str = "") -> None:
            await self._scripts[number]()

        async def noop(n: int = 0) -> None:
            pass

        app.traversal(name="script", timeout_seconds=None, max_attempts=2)(script)
        app.traversal(name="limited", timeout_seconds=None, concurrency=1, concurrency_key="group")(script)
        app.skill(name="noop")(noop)
        self.by_hand = ByHand(client)

    def script(self, work: Callable[[], Awaitable[Any]]) -> dict[str, Any]:
        self._scripts.append(work)
        return {"number": len(self._scripts) - 1}

    async def submit(self, target: str, input: dict[str, Any] | None = None, **options: Any) -> Handle:
        full_name = target if "." in target else f"piles.{target}"
        self._runs.append(handle := await self.client.submit(full_name, input, **options))
        return handle

    async def start(self, work: Callable[[], Awaitable[Any]], **options: Any) -> Handle:
        return await self.submit("script", self.script(work), **options)

    async def claimed(self, **options: Any) -> Task:
        """Start a run of a new node, and claim it by hand."""
        await self.by_hand.serve(next(self.names), **options)
        await self.submit(self.by_hand.target, {"group": "first"})
        return (await self.by_hand.claim())[0]

    async def paused(
        self, pile: Step, size: int, then: Callable[[], Awaitable[Any]] = forever, **options: Any
    ) -> tuple[Handle, Callable[[], None]]:
        """Start a handler that makes a pile. Return its run, and how to let it go on."""
        piled, go = asyncio.Event(), asyncio.Event()

        async def work() -> None:
            if current_context().attempt == 1:
                await asyncio.gather(*map(pile, range(size)))
                piled.set()
                await go.wait()
                await then()

        handle = await self.start(work, **options)
        await piled.wait()
        return handle, go.set

    async def count_in_handler(self, pile: Step, size: int, step: Step, **options: Any) -> None:
        done = asyncio.Event()

        async def then() -> None:
            await in_turn(step)
            done.set()
            await forever()

        _, go = await self.paused(pile, size, then, **options)
        await self.count(done.wait, go)

    async def count(self, ended: Callable[[], Awaitable[Any]], go: Callable[[], None], times: int = REPEATS) -> None:
        async with self.counting(times):
            go()
            await ended()

    async def count_each(self, step: Step) -> None:
        async with self.counting(REPEATS):
            await in_turn(step)

    async def waiting(self, wait: Step, size: int, then: Callable[[], Awaitable[Any]] = forever) -> Handle:
        """Start a handler that keeps `size` waits open."""

        async def work() -> None:
            await asyncio.gather(then(), *map(wait, range(size)))

        async def are_open() -> bool:
            return len((await handle.path(waits=True)).items) > size

        handle = await self.start(work)
        await until(are_open)
        return handle

    def child(self, n: int) -> Awaitable[Any]:
        return self.app.traverse("noop", n=n)

    def record(self, n: int) -> Awaitable[Any]:
        return self.app.once("value", asyncio.sleep, 0, n)

    def bystander(self, n: int) -> Awaitable[Any]:
        return self.client.traverse("piles.noop", delay=0.001)  # The delay takes it through the queue.

    async def exchange(self, n: int) -> None:
        """A run signals itself, and takes that signal."""
        await self.client.handle(current_context().root_id).signal("message", n)
        await self.app.wait_for("message")

    async def measure(self, name: str, size: int) -> Counter[str]:
        await asyncio.to_thread(self.buffers.vacuum)  # Or it would be charged for what the case before it left.
        await CASES[name](self, size)
        runs, self._runs = self._runs[::-1], []
        await each(lambda n: runs[n].cancel(), len(runs))
        return self.buffers.counted


async def fail() -> None:
    raise RetryableError("On purpose.")


async def nothing(n: int = 0) -> None:
    pass


@case
async def unread_signals(bench: Bench, size: int) -> None:
    """signals read, and as many unread | send one"""
    handle, _ = await bench.paused(bench.exchange, size)
    await each(lambda n: handle.signal("message"), size)
    await bench.count_each(lambda n: handle.signal("message"))


@case
async def others_signals(bench: Bench, size: int) -> None:
    """unread signals for a child | send its parent one, and take it"""
    idle = bench.script(forever)

    async def pile(_: int) -> None:
        child = await bench.app.submit("script", idle)
        await each(lambda n: child.signal("message", n), size)

    await bench.count_in_handler(pile, 1, bench.exchange)


@case
async def open_waits(bench: Bench, size: int) -> None:
    """open waits for a signal | answer one"""
    taken: asyncio.Queue[None] = asyncio.Queue()

    async def wait(n: int) -> None:
        taken.put_nowait(await bench.app.wait_for("message"))

    handle = await bench.waiting(wait, size)
    await bench.count_each(lambda n: asyncio.gather(handle.signal("message"), taken.get()))


@case
async def expired_waits(bench: Bench, size: int) -> None:
    """waits that timed out | send a signal, and take it"""

    async def expire(n: int) -> None:
        with contextlib.suppress(WaitTimeout):
            await bench.app.wait_for("message", timeout=0)

    await bench.count_in_handler(expire, size, bench.exchange)


@case
async def abandoned_waits(bench: Bench, size: int) -> None:
    """waits that were given up | give up another"""

    async def give_up(n: int) -> None:
        wait = asyncio.ensure_future(bench.app.wait_for("message"))
        await bench.child(n)
        wait.cancel()

    await bench.count_in_handler(give_up, size, give_up)


@case
async def approvals(bench: Bench, size: int) -> None:
    """open approvals | decide one"""
    handle = await bench.waiting(lambda n: bench.app.approval("Go on?", n), size)
    pending = [step.id for step in (await handle.path(waits=True)).items[1:]]
    await bench.count_each(lambda n: bench.client.decide(pending[n], True))


@case
async def sleeps(bench: Bench, size: int) -> None:
    """sleeps | another run"""
    await bench.waiting(lambda n: bench.app.sleep(3600), size)
    await bench.count_each(bench.bystander)


@case
async def children(bench: Bench, size: int) -> None:
    """finished children, under a budget | call another"""
    await bench.count_in_handler(bench.child, size, bench.child, budget=Budget(steps=1_000_000))


@case
async def children_at_the_end(bench: Bench, size: int) -> None:
    """finished children | complete their parent"""
    handle, go = await bench.paused(bench.child, size, nothing)
    await bench.count(handle.result, go, 1)


@case
async def children_at_a_retry(bench: Bench, size: int) -> None:
    """finished children | fail an attempt of their parent"""
    handle, go = await bench.paused(bench.child, size, fail)
    await bench.count(handle.result, go, 1)


@case
async def cancelled_children(bench: Bench, size: int) -> None:
    """children queued under a limit | cancel each, beside other runs"""
    asked = bench.script(forever) | {"group": next(bench.names)}
    handle, _ = await bench.paused(lambda n: bench.app.submit("limited", asked), size)
    async with bench.counting(size):
        await asyncio.gather(handle.cancel(), in_turn(bench.bystander, size // 50))


@case
async def records(bench: Bench, size: int) -> None:
    """records | save another"""
    await bench.count_in_handler(bench.record, size, lambda n: bench.record(size + n))


@case
async def records_at_a_retry(bench: Bench, size: int) -> None:
    """records | fail an attempt of their step"""
    handle, go = await bench.paused(bench.record, size, fail)
    await bench.count(handle.result, go, 1)


@case
async def records_at_the_end(bench: Bench, size: int) -> None:
    """records | complete their step, and erase its tape"""
    hand, task = bench.by_hand, await bench.claimed()
    await each(lambda n: hand.under(task, ops.SAVE_RECORD, str(n), "once" if n else "tape", NULL), size)
    async with bench.counting(1):
        await hand.under(task, ops.COMPLETE, erases_tape=True)


async def _count_listing(bench: Bench, task: Task, operation: Operation[Any, Any], size: int) -> None:
    async with bench.counting(size // 1000):
        await all_items(bench.client, operation, operation.request(task.step_id, task.lease_token))


@case
async def replayed_records(bench: Bench, size: int) -> None:
    """records, 20 times as many | read 1,000 of them for a replay"""
    hand, task = bench.by_hand, await bench.claimed()
    await each(lambda n: hand.under(task, ops.SAVE_RECORD, str(n), "once", NULL), 20 * size, 1000)
    await _count_listing(bench, task, ops.LIST_RECORDS, 20 * size)


@case
async def replayed_children(bench: Bench, size: int) -> None:
    """children, 40 times as many | read 1,000 of them for a replay"""
    hand, task = bench.by_hand, await bench.claimed()
    await each(lambda n: hand.under(task, ops.SUBMIT_CHILD, str(n), hand.target), 40 * size, 1000)
    await _count_listing(bench, task, ops.LIST_CHILDREN, 40 * size)


@case
async def parked_children(bench: Bench, size: int) -> None:
    """unfinished children | park their parent, and wake it"""
    hand, task = bench.by_hand, await bench.claimed()
    await each(lambda n: hand.under(task, ops.SUBMIT_CHILD, str(n), hand.target, delay=3600), size)
    async with bench.counting(REPEATS):
        await hand.park_and_wake(task, REPEATS)


@case
async def parked_lock_holders(bench: Bench, size: int) -> None:
    """parked runs that each hold a lock | park another, and wake it"""
    hand, task = bench.by_hand, await bench.claimed(concurrency=1, concurrency_key="group")
    await each(lambda n: bench.submit(hand.target, {"group": n}), size)
    left = size
    while left:
        left -= len(await asyncio.gather(*(hand.park(holder, "rest") for holder in await hand.claim(left))))
    async with bench.counting(REPEATS):
        await hand.park_and_wake(task, REPEATS)


@case
async def queued_behind_a_holder(bench: Bench, size: int) -> None:
    """runs queued for a lock | park its holder, and wake it"""
    hand, task = bench.by_hand, await bench.claimed(concurrency=1)
    await each(lambda n: bench.submit(hand.target, priority=n), size)
    async with bench.counting(REPEATS):
        await hand.park_and_wake(task, REPEATS)


@case
async def memory(bench: Bench, size: int) -> None:
    """items of memory | write one"""

    def write(n: int) -> Awaitable[Any]:
        return bench.app.memory.run.set(f"item-{n}", n)

    await bench.count_in_handler(write, size, write)


@case
async def events(bench: Bench, size: int) -> None:
    """events of a step | log another"""
    await bench.count_in_handler(bench.app.progress, size, lambda n: bench.app.progress(size + n))


@case
async def retried_run(bench: Bench, size: int) -> None:
    """unread signals and items of memory | copy each to a retry of the run"""
    handle, _ = await bench.paused(lambda n: bench.app.memory.run.set(f"item-{n}", n), size)
    await each(lambda n: handle.signal("message"), size)
    await handle.cancel()
    async with bench.counting(size):
        retry = await handle.retry()
    await retry.cancel()


@case
async def turns(bench: Bench, size: int) -> None:
    """turns queued in a session | end the first"""
    idle, session = bench.script(forever), next(bench.names)
    first = [await bench.submit("script", idle, session_id=session) for _ in range(REPEATS)]
    await each(lambda n: bench.submit("script", idle, session_id=session), size)
    await bench.count_each(lambda n: first[n].cancel())


@case
async def interrupting_turns(bench: Bench, size: int) -> None:
    """turns sent at once, each cancelling those before it | send each"""
    idle, session = bench.script(forever), next(bench.names)
    async with bench.counting(size):
        await each(lambda n: bench.submit("script", idle, session_id=session, if_busy="cancel"), size, size)


@case
async def labels(bench: Bench, size: int) -> None:
    """runs with 32 labels | start each"""
    name = next(bench.names)

    def run(n: int) -> Awaitable[Any]:
        return bench.client.traverse("piles.noop", labels={f"key-{k}": f"{name}-{n}-{k}" for k in range(32)})

    async with bench.counting(size):
        await each(run, size)


@case
async def queued_under_a_limit(bench: Bench, size: int) -> None:
    """runs queued under a concurrency limit | another run"""
    asked = bench.script(forever) | {"group": next(bench.names)}
    await each(lambda n: bench.submit("limited", asked), size)
    await bench.count_each(bench.bystander)


@case
async def priorities(bench: Bench, size: int) -> None:
    """the same, each with a priority of its own | end the one that runs"""
    asked = bench.script(forever) | {"group": next(bench.names)}
    running = await bench.submit("limited", asked)
    await each(lambda n: bench.submit("limited", asked, priority=n), size)
    async with bench.counting(1):
        await running.cancel()
        await bench.bystander(0)


@case
async def ready_priorities(bench: Bench, size: int) -> None:
    """runs ready, each with a priority of its own | claim one"""
    await bench.claimed()
    await each(lambda n: bench.submit(bench.by_hand.target, priority=n), size)
    await bench.count_each(lambda n: bench.by_hand.claim())


@case
async def rising_priorities(bench: Bench, size: int) -> None:
    """runs that overtook one another for a free slot | claim, once it is taken"""
    hand = bench.by_hand
    await bench.claimed(concurrency=2)
    await in_turn(lambda n: bench.submit(hand.target, priority=n), size)
    await until(hand.claim)
    await asyncio.to_thread(bench.buffers.vacuum)
    await bench.count_each(lambda n: hand.claim())


@case
async def closing_run(bench: Bench, size: int) -> None:
    """children ready in a run that is being closed | claim"""
    hand, task = bench.by_hand, await bench.claimed()
    await each(lambda n: hand.under(task, ops.SUBMIT_CHILD, str(n), hand.target), size)
    with bench.buffers.closing(task.root_id):
        await bench.count_each(lambda n: hand.claim())


@case
async def slots(bench: Bench, size: int) -> None:
    """running steps that each hold a slot | another such step"""
    idle, quick, name = bench.script(forever), bench.script(nothing), next(bench.names)
    await each(lambda n: bench.submit("limited", idle | {"group": f"{name}-{n}"}), size)
    await bench.bystander(0)
    await bench.count_each(lambda n: bench.client.traverse("piles.limited", quick))


async def _count_following(bench: Bench, pile: Step, size: int, followers: int = 1) -> None:
    turn = asyncio.Barrier(followers + 1)

    async def log(n: int) -> None:
        await bench.app.progress({"followed": n})
        await turn.wait()

    async def follow(cursor: int) -> None:
        async for event in handle.events(cursor, subtree=True):
            if event.data.get("data") == {"followed": REPEATS}:
                return
            if event.type == "progress":
                await turn.wait()

    async def then() -> None:
        await in_turn(log)
        await bench.app.progress({"followed": REPEATS})
        await forever()

    handle, go = await bench.paused(pile, size, then)
    last = (await handle.event_log(subtree=True))[-1].cursor
    await bench.count(lambda: asyncio.gather(*(follow(last) for _ in range(followers))), go, REPEATS * followers)


@case
async def followed_children(bench: Bench, size: int) -> None:
    """finished children | follow the subtree for one more event"""
    await _count_following(bench, bench.child, size)


@case
async def followed_events(bench: Bench, size: int) -> None:
    """events of a step | follow the subtree for one more"""
    await _count_following(bench, bench.app.progress, size)


@case
async def followed_unfinished(bench: Bench, size: int) -> None:
    """unfinished children | follow the subtree for one more event"""
    await _count_following(bench, lambda n: bench.app.submit("noop", {"n": n}, delay=3600), size)


@case
async def followers(bench: Bench, size: int) -> None:
    """children, and a follower for every 20 | give one follower one event"""
    await _count_following(bench, bench.child, size, size // 20)


@case
async def subtree_log(bench: Bench, size: int) -> None:
    """finished children | read the subtree's log, for each"""
    handle, _ = await bench.paused(bench.child, size)
    async with bench.counting(size):
        await handle.event_log(subtree=True)


@contextlib.asynccontextmanager
async def bench_on(server: LocalServer) -> AsyncIterator[Bench]:
    buffers = await asyncio.to_thread(Buffers, server)
    async with Client(server.url, server.api_key) as client:
        bench = Bench(client, buffers)
        async with Worker(bench.app, endpoint=Endpoint(server.url, server.api_key), grace_seconds=0):
            yield bench


async def main(names: list[str], size: int) -> None:
    print(f"| pile | operation | pages at {size:,} | at {10 * size:,} | ratio | statements that more than doubled |")
    print("|---|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder)) as server:
        async with bench_on(server) as bench:
            for name in names:
                few, many = [await bench.measure(name, each) for each in (size, 10 * size)]
                grown = [f"`{each}`" for each, pages in many.most_common() if pages > 2 * few[each] + 50]
                small, large = per_operation(few), per_operation(many)
                figures = f"{small:,.0f} | {large:,.0f} | {large / small:.1f}"
                print(f"| {CASES[name].__doc__} | {figures} | {', '.join(grown)} |", flush=True)
    print(f"\nNot run by these cases: {', '.join(sorted(NAMES - bench.buffers.seen))}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.piles")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--size", type=int, default=500, help="N")
    given = parser.parse_args()
    if unknown := set(given.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    uvloop.run(main(given.cases or list(CASES), given.size))
