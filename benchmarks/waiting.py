"""What waiting and replaying cost, on a worker with the default settings."""

import asyncio
import secrets
import statistics
import time
from collections.abc import AsyncIterator

import psutil

from atfgraph import Handle
from benchmarks.rig import Rig, Row, each, mebibytes, rig, seconds_for

_DEFAULT = "--capacity", "8"
_SHAPES = ("sleep", "timeout", "semaphore", "queue", "child")
_TABLES = ("step", "event", "record", "memory", "blob", "attempt", "modelcall")


async def _take_in(bench: Rig, count: int, shapes: tuple[str, ...]) -> None:
    before = bench.value("SELECT count(*) FROM runs_wait")
    await each(lambda n: bench.client.submit("bench.idle", {"shape": shapes[n % len(shapes)]}), count)
    await bench.until(f"SELECT count(*) >= {before + count} FROM runs_wait")


async def intake(quick: bool) -> AsyncIterator[Row]:
    count = 10_000 if quick else 100_000
    async with rig(worker=False) as bench:
        worker = await bench.add_worker(*_DEFAULT)
        plain = await bench.throughput()
        for shape, what in (("sleep", "a day's sleep"), ("child", "a child's day of sleep")):
            seconds = await seconds_for(_take_in(bench, 10_000, (shape,)))
            yield Row(f"taking in 10,000 runs that start with {what}", 10_000 / seconds, "runs/s", "no-op runs", plain)
        await _take_in(bench, count, _SHAPES)
        yield Row(f"worker's memory with {count:,} more waiting, in five shapes", mebibytes(worker), "MiB")


async def _wake_ms(bench: Rig, listener: Handle, turn: int) -> float:
    """From the signal until the handler has it."""
    sent = time.time()
    await listener.signal("go", "timed")
    while not (events := [each for each in await listener.event_log() if each.type == "progress"][turn:]):
        await asyncio.sleep(0.1)
    return 1000 * (events[0].data["data"] - sent)


async def wakes(quick: bool) -> AsyncIterator[Row]:
    async with rig(worker=False) as bench:
        figures = {}
        for count in (500, 5000):
            await bench.add_worker(*_DEFAULT)
            listener = await bench.client.submit("bench.listen")
            for sent in range(0, count, 50):
                await each(lambda n, listener=listener: listener.signal("go"), 50)
                await bench.until(f"SELECT count(*) > {sent + 50} FROM runs_wait WHERE root_id = '{listener.id}'")
            warm = statistics.median([await _wake_ms(bench, listener, turn) for turn in range(9)])
            cold = []
            for turn in range(9, 14):
                await bench.stop_workers()
                await bench.add_worker(*_DEFAULT)
                await bench.noop(0)
                cold.append(await _wake_ms(bench, listener, turn))
            await bench.stop_workers()
            figures[count] = warm, statistics.median(cold)
        for place, state in enumerate(("warm", "cold")):
            yield Row(
                f"a {state} wake after 5,000 earlier ones", figures[5000][place], "ms", "after 500", figures[500][place]
            )


async def endings(quick: bool) -> AsyncIterator[Row]:
    async with rig(worker=False) as bench:
        processes, costs = [await bench.add_worker(*_DEFAULT), bench.process], []
        for width in (300, 3000):
            parent = await bench.client.submit("bench.fan_out", {"count": width, "target": "wait"})
            await bench.until(f"SELECT count(*) = {width} FROM runs_wait WHERE root_id = '{parent.id}'")
            children = (await parent.path(target="bench.wait")).items
            await asyncio.sleep(2)
            before = _cpu_seconds([*processes, *bench.process.children(recursive=True)])
            for child in children[:250]:
                await bench.client.handle(child.id).signal("go")
                await bench.client.handle(child.id).result()
            costs.append((_cpu_seconds([*processes, *bench.process.children(recursive=True)]) - before) / 250 * 1000)
            await parent.cancel()
        yield Row("CPU for each ending among 3,000 waiting children", costs[1], "ms", "among 300", costs[0])


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


async def transcripts(quick: bool) -> AsyncIterator[Row]:
    """Rows as PostgreSQL keeps them, with text that does not compress. The model answers at the same length."""
    sizes = " + ".join(f"(SELECT coalesce(sum(pg_column_size(row.*)), 0) FROM runs_{each} AS row)" for each in _TABLES)
    async with rig(worker=False) as bench:
        await bench.add_worker(*_DEFAULT, "--module", "benchmarks.node:chat")
        for length in (1000, 4000):
            before = bench.value(f"SELECT {sizes}")
            for _ in range(200):
                message = {"user_message": secrets.token_urlsafe(length * 3 // 4)}
                await bench.client.traverse("chat.run", message, session_id=f"of {length}")
            stored = (bench.value(f"SELECT {sizes}") - before) / 1000
            yield Row(f"200 turns of {length:,} characters each way", stored, "kB stored", "their text", 0.4 * length)
