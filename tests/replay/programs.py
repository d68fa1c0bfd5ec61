"""Generate handlers that race in each of the ways that asyncio and anyio offer.

Whatever a handler decides, it then makes a call that names the decision, so another path shows as another effect.
"""

import asyncio
import itertools
import random
from typing import NamedTuple

import anyio


class Part(NamedTuple):
    kind: str
    site: int
    parts: tuple = ()
    seconds: float = 0


def program_for(seed):
    chance, sites = random.Random(seed), itertools.count()

    def grow(levels, is_top=False):
        if not is_top and (levels == 0 or chance.random() < 0.7):
            return Part(chance.choice(LEAVES), next(sites))
        kind, site = chance.choice(RACES), next(sites)
        parts = tuple(grow(levels - 1) for _ in range(chance.choice([2, 2, 3])))
        return Part(kind, site, parts, chance.uniform(0.002, 0.03))

    return grow(2, is_top=True)


def has_io(part):
    return part.kind in ("io_then_child", "library_then_child", "equal_call") or any(map(has_io, part.parts))


class Player:
    """`world` makes the calls. If `io_races`, plain I/O may stand anywhere; otherwise only just before a call."""

    def __init__(self, world, io_races):
        self.world, self.io_races = world, io_races

    async def play(self, part):
        await getattr(self, part.kind)(part)
        return part.site

    async def racing_io(self):
        if self.io_races:
            await self.world.plain_io()

    def decided(self, part, decision):
        return self.world.child(part.site, decision)

    def tasks(self, part):
        return [asyncio.create_task(self.play(each)) for each in part.parts]

    # Leaves.

    async def child(self, part):
        await self.world.child(part.site)

    async def once(self, part):
        await self.world.once(part.site)

    async def io_then_child(self, part):
        await self.world.plain_io()
        await self.world.child(part.site)

    async def library_then_child(self, part):
        await self.world.library_io()
        await self.world.child(part.site)

    async def equal_call(self, part):
        await self.world.plain_io()
        await self.decided(part, await self.world.once(None))

    async def io(self, part):
        await self.racing_io()

    async def sleep(self, part):
        await asyncio.sleep(0.001 + part.site % 7 * 0.003)

    async def turns(self, part):
        await self.world.child(part.site)
        for _ in range(part.site % 5 * 4):
            await asyncio.sleep(0)

    # Races.

    async def in_turn(self, part):
        for each in part.parts:
            await self.play(each)

    async def _noting(self, part, order):
        order.append(await self.play(part))

    async def gather(self, part):
        order = []
        await asyncio.gather(*(self._noting(each, order) for each in part.parts))
        await self.decided(part, tuple(order))

    async def task_group(self, part):
        order = []
        async with asyncio.TaskGroup() as group:
            for each in part.parts:
                group.create_task(self._noting(each, order))
        await self.decided(part, tuple(order))

    async def failing_group(self, part):
        unwound = []

        async def sibling(each):
            try:
                await self.play(each)
            finally:
                unwound.append(each.site)

        async def failing():
            await self.play(part.parts[0])
            raise LookupError

        async def in_group():
            async with asyncio.TaskGroup() as group:
                for each in part.parts[1:]:
                    group.create_task(sibling(each))
                group.create_task(failing())

        # In a task of its own, as a group that fails leaves its task marked as cancelled before Python 3.13.
        await asyncio.gather(in_group(), return_exceptions=True)
        # How many turns of the loop a task takes to unwind depends on where in its plain I/O it is.
        await self.decided(part, tuple(unwound if self.io_races or not has_io(part) else sorted(unwound)))

    async def _waiting(self, part, **options):
        tasks = self.tasks(part)
        try:
            done, _ = await asyncio.wait(tasks, **options)
            await self.decided(part, tuple(task.result() for task in done))  # In the order of a set.
            if part.site % 2:
                await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def first_completed(self, part):
        await self._waiting(part, return_when=asyncio.FIRST_COMPLETED)

    async def wait_with_timeout(self, part):
        await self._waiting(part, timeout=part.seconds)

    async def as_completed(self, part):
        one_at_a_time, started = asyncio.Semaphore(2), []

        async def limited(each):
            started.append(asyncio.current_task())
            async with one_at_a_time:
                return await self.play(each)

        try:
            order = [await each for each in asyncio.as_completed([limited(each) for each in part.parts])]
        finally:
            for task in started:
                task.cancel()
        await self.decided(part, tuple(order))

    async def timeout(self, part):
        try:
            async with asyncio.timeout(part.seconds):
                await self.in_turn(part)
        except TimeoutError:
            await self.decided(part, "late")
        else:
            await self.decided(part, "in time")

    async def wait_for(self, part):
        try:
            await asyncio.wait_for(self.in_turn(part), part.seconds)
        except TimeoutError:
            await self.decided(part, "late")
        else:
            await self.decided(part, "in time")

    async def shield(self, part):
        task = asyncio.create_task(self.in_turn(part))
        try:
            async with asyncio.timeout(part.seconds):
                await asyncio.shield(task)
        except TimeoutError:
            await self.decided(part, "late")
            await task
        else:
            await self.decided(part, "in time")
        finally:
            task.cancel()

    async def call_later(self, part):
        rung = []
        handle = asyncio.get_running_loop().call_later(part.seconds, rung.append, True)
        try:
            await self.in_turn(part)
        finally:
            handle.cancel()
        await self.decided(part, bool(rung))

    async def _taking_turns(self, part, lock):
        order = []

        async def locked(each):
            await self.racing_io()
            async with lock:
                await self._noting(each, order)

        await asyncio.gather(*map(locked, part.parts))
        await self.decided(part, tuple(order))

    async def semaphore(self, part):
        await self._taking_turns(part, asyncio.Semaphore(len(part.parts) - 1))

    async def lock(self, part):
        await self._taking_turns(part, asyncio.Lock())

    async def anyio_limiter(self, part):
        await self._taking_turns(part, anyio.CapacityLimiter(len(part.parts) - 1))

    async def queue(self, part):
        queue = asyncio.Queue()
        for each in (*part.parts, Part("child", -part.site - 1)):
            queue.put_nowait(each)

        async def clerk():
            while not queue.empty():
                await self.play(queue.get_nowait())
                await self.racing_io()

        await asyncio.gather(clerk(), clerk())

    async def event(self, part):
        event = asyncio.Event()

        async def setter():
            await self.play(part.parts[0])
            event.set()

        async def reader():
            await self.play(part.parts[1])
            await self.decided(part, event.is_set())
            await event.wait()

        await asyncio.gather(setter(), reader())

    async def condition(self, part):
        condition, order = asyncio.Condition(), []

        async def notify(each):
            await self._noting(each, order)
            async with condition:
                condition.notify_all()

        async def first():
            async with condition:
                await condition.wait_for(lambda: order)
            await self.decided(part, tuple(order))

        await asyncio.gather(first(), *map(notify, part.parts))

    async def anyio_race(self, part):
        order = []

        async def racer(each):
            await self._noting(each, order)
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            for each in part.parts:
                group.start_soon(racer, each)
        await self.decided(part, tuple(order))

    async def anyio_stream(self, part):
        sender, receiver = anyio.create_memory_object_stream(len(part.parts))

        async def send(each):
            await sender.send(await self.play(each))

        with sender, receiver:
            async with anyio.create_task_group() as group:
                for each in part.parts:
                    group.start_soon(send, each)
                await self.decided(part, await receiver.receive())

    async def move_on_after(self, part):
        with anyio.move_on_after(part.seconds) as scope:
            await self.in_turn(part)
        await self.decided(part, scope.cancelled_caught)

    async def clean_up(self, part):
        """anyio keeps cancelling, turn after turn of the loop, for as long as the call in `finally` takes."""

        async def tidy(each):
            try:
                await self.play(each)
            finally:
                with anyio.CancelScope(shield=True):
                    await self.world.child((part.site, each.site))

        with anyio.move_on_after(part.seconds) as scope:
            async with anyio.create_task_group() as group:
                for each in part.parts:
                    group.start_soon(tidy, each)
        await self.decided(part, scope.cancelled_caught)


LEAVES = ("child", "child", "once", "io_then_child", "library_then_child", "equal_call", "io", "sleep", "turns")
RACES = (
    *("in_turn", "gather", "task_group", "failing_group", "first_completed", "wait_with_timeout", "as_completed"),
    *("timeout", "wait_for", "shield", "call_later", "semaphore", "lock", "queue", "event", "condition"),
    *("anyio_limiter", "anyio_race", "anyio_stream", "move_on_after", "clean_up"),
)
