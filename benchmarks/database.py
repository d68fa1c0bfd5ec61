"""What others do to the engine's database: an old snapshot, and more servers."""

import contextlib
import functools
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import psycopg

from atfgraph import Client
from atfgraph.testing import LocalServer
from benchmarks.rig import Row, one_round, per_second, rate_of, rig

IN_FLIGHT, CAPACITY = 400, 100  # More callers than permits, so that steps pass through the queue.


async def snapshot(quick: bool) -> AsyncIterator[Row]:
    count = 2_000 if quick else 20_000
    async with rig(worker=False) as bench:
        await bench.add_worker("--capacity", str(CAPACITY))
        rate = functools.partial(rate_of, bench.noop, count, IN_FLIGHT)
        _, before = await rate(), await rate()
        with psycopg.connect(bench.database_url) as old:
            old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            old.execute("SELECT 1")
            held = [await rate() for _ in range(10)]
        _, after = await rate(), await rate()
    yield Row(f"after {10 * count:,} runs under an old snapshot", held[-1], "runs/s", "before it", before)
    yield Row(f"{count:,} runs after its release", after, "runs/s", "before it", before)


async def servers(quick: bool) -> AsyncIterator[Row]:
    one, four = await _rate_through(1), await _rate_through(4)
    yield Row("four servers on one database, each with a client and a worker", four, "runs/s", "all on one", one)


async def _rate_through(count: int) -> float:
    """Four clients and four workers, dealt out among `count` servers."""
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = await stack.enter_async_context(rig(worker=False))
        key, settings = bench.server.api_key, {"ATFGRAPH_DATABASE_URL": bench.database_url}
        others = [stack.enter_context(LocalServer(folder / str(n), settings)) for n in range(count - 1)]
        stack.push_async_callback(bench.stop_workers)
        clients = []
        for n in range(4):
            url = [bench.server, *others][n % count].url
            await bench.add_worker("--capacity", str(CAPACITY), ATFGRAPH_SERVER=url, ATFGRAPH_API_KEY=key)
            clients.append(await stack.enter_async_context(Client(url, key)))

        async def call(n: int) -> None:
            await clients[n % 4].traverse("bench.noop", {"n": n})

        await one_round(call, IN_FLIGHT, 1)
        return await per_second(call, IN_FLIGHT)
