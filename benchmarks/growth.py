"""Large sizes, beside small ones."""

import asyncio
import contextlib
import os
import random
from collections.abc import AsyncIterator, Iterator

import psutil

from atfgraph import Agent, Client
from atfgraph.wire import operations as ops
from atfgraph.wire.access import CreateKey
from atfgraph.worker import Worker
from benchmarks import node
from benchmarks.rig import Row, each, mebibytes, median_ms, one_round, per_second, rig, seconds_for


async def _nothing(n: int = 0) -> None:
    pass


async def trees(quick: bool) -> AsyncIterator[Row]:
    async with rig() as bench:
        client, rates, cancels = bench.client, [], []
        idle = Agent("idle")
        idle.skill(name="never", queue_timeout_seconds=None)(_nothing)
        async with Worker(idle):
            pass
        for width in (1000, 10_000) if quick else (1000, 10_000, 100_000):
            times = [
                await seconds_for(client.traverse("bench.fan_out", {"count": width}))
                for _ in range(1 + 4 * (width == 1000))
            ]
            rates.append(width / sorted(times)[len(times) // 2])
            yield Row(f"fan-out of {width:,}", rates[-1], "children/s", "1,000", rates[0])
            handle = await client.submit("bench.fan_out", {"count": width, "target": "idle.never"})
            await bench.until(f"SELECT step_count > {width} FROM runs_step WHERE id = '{handle.id}'")
            seconds = await seconds_for(handle.cancel()) + await seconds_for(
                bench.until("SELECT count(*) = 0 FROM runs_closing")
            )
            cancels.append(width / seconds)
            yield Row(f"cancelling {width:,}", cancels[-1], "steps/s", "1,000", cancels[0])
        shallow, deep = [
            await seconds_for(client.traverse("bench.descend", {"left": depth})) * 1000 / depth for depth in (100, 1000)
        ]
        yield Row("depth 1,000", deep, "ms a level", "depth 100", shallow)


async def backlog(quick: bool) -> AsyncIterator[Row]:
    count = 100_000 if quick else 1_000_000
    async with rig() as bench:
        client, alone = bench.client, await bench.throughput()
        await bench.stop_workers()
        submitted = await seconds_for(each(lambda n: client.submit("bench.noop"), count, 1000))
        yield Row(f"queueing a backlog of {count:,}", count / submitted, "runs/s")
        await bench.add_worker()
        left = "SELECT count(*) FROM runs_queueentry"
        before = bench.value(left)
        seconds = await seconds_for(asyncio.sleep(4))
        yield Row("draining it", (before - bench.value(left)) / seconds, "runs/s", "runs with no backlog", alone)
        key = await client.request(ops.CREATE_KEY, CreateKey("other", "caller"))
        async with Client(api_key=key.key) as other:
            yield Row(
                "another caller's run meanwhile", await median_ms(lambda n: other.traverse("bench.noop"), 10), "ms"
            )
        yield Row(
            "a run of higher priority meanwhile",
            await median_ms(lambda n: client.traverse("bench.noop", priority=1), 10),
            "ms",
        )


async def breadth(quick: bool) -> AsyncIterator[Row]:
    async with rig() as bench, contextlib.AsyncExitStack() as stack:
        client, alone = bench.client, await bench.throughput()
        wide = Agent("wide", capacity=1000)
        for n in range(1000):
            wide.skill(name=f"s{n}")(_nothing)
        async with Worker(wide):
            same = await per_second(lambda n: client.traverse("wide.s0"))
            yield Row(
                "calls spread over 1,000 capabilities",
                await per_second(lambda n: client.traverse(f"wide.s{n % 1000}")),
                "runs/s",
                "calls of one",
                same,
            )
        await asyncio.gather(*(stack.enter_async_context(Worker(node.app, capacity=2)) for _ in range(199)))
        await bench.stop_workers()
        await stack.enter_async_context(Worker(node.app, capacity=2))
        yield Row("200 workers, all in the client's process", await bench.throughput(), "runs/s", "one worker", alone)


async def payloads(quick: bool) -> AsyncIterator[Row]:
    words = [os.urandom(3).hex() for _ in range(2000)]
    text = " ".join(random.choices(words, k=1_200_000))
    async with rig() as bench:
        client, alone = bench.client, await median_ms(bench.noop)
        for size, name in ((100, "100 B"), (10_000, "10 kB"), (1 << 20, "1 MiB"), ((8 << 20) - 20, "8 MiB")):
            value = {"value": text[:size]}
            rate = await per_second(lambda n, value=value: client.traverse("bench.echo", value), 8, 1)
            yield Row(f"echo of {name}", rate * size * 2 / 2**20, f"MiB/s ({rate:,.0f} runs/s)")
        records = {"value": [{"id": n, "total": n / 7, "email": None, "name": words[n % 2000]} for n in range(4000)]}
        rate = await per_second(lambda n: client.traverse("bench.echo", records), 8, 1)
        yield Row("echo of 4,000 records with nulls, 256 KiB", rate, "runs/s")
        async with Client() as other:
            heavy = asyncio.ensure_future(
                one_round(lambda n: other.traverse("bench.echo", {"value": text[: 1 << 20]}), 2, 4)
            )
            yield Row("a small run while 1 MiB ones pass", await median_ms(bench.noop), "ms", "alone", alone)
            await heavy


async def soak(quick: bool, minutes: int = 20) -> AsyncIterator[Row]:
    """A long time at full load, which is also what fills the database.

    A run is the same work for a worker however much is stored, so its CPU time shows how the machine's speed drifts.
    """
    async with rig() as bench:
        worker, size = psutil.Process(bench.workers[0].pid), "SELECT pg_database_size(current_database())"

        async def minute(seconds: float) -> tuple[float, float]:
            """Return the runs in a second, and the share of a core that the worker took for them."""
            before = sum(worker.cpu_times()[:2])
            rate = await one_round(bench.noop, 64, seconds)
            return rate, (sum(worker.cpu_times()[:2]) - before) / seconds

        def rows(name: str, rate: float, share: float) -> Iterator[Row]:
            yield Row(name, rate, "runs/s", "the first minute", first)
            yield Row("that, corrected for drift", first * share / first_share, "runs/s", "the first minute", first)

        empty, stored = bench.value(size), 0
        measured = [await minute(6 if quick else 60)]
        (first, first_share), memory = measured[0], mebibytes(bench.process)
        for _ in range(minutes - 1):
            measured.append(await minute(1 if quick else 60))
            was, stored = stored, bench.value("SELECT last_value FROM runs_step_number")
            if was < 5_000_000 <= stored:
                for row in rows("with 5,000,000 steps stored", *measured[-1]):
                    yield row
        for row in (
            *rows(f"last minute, with {stored:,} steps stored", *measured[-1]),
            *rows("slowest minute", *min(measured)),
        ):
            yield row
        yield Row("server's memory at the end", mebibytes(bench.process), "MiB", "after the first minute", memory)
        yield Row("stored for a no-op run", (bench.value(size) - empty) / stored, "bytes")
