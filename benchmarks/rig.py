"""A server with its default settings, a worker and a client, and ways to time them."""

import asyncio
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import psycopg

from atfgraph import Client
from atfgraph.testing import LocalServer

ROUND_SECONDS = 1.5


@dataclass(frozen=True)
class Row:
    """A figure, beside another that was taken in the same run."""

    name: str
    value: float
    unit: str
    beside: str = ""
    other: float | None = None

    def __str__(self) -> str:
        figure = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        ratio = f"{self.value / self.other:.3g} of {self.beside}" if self.other else ""
        return f"| {self.name} | {figure} {self.unit} | {ratio} |"


class Rig:
    def __init__(self, server: LocalServer, client: Client) -> None:
        self.server, self.client = server, client
        self.workers: list[subprocess.Popen[bytes]] = []

    async def add_worker(self, *arguments: str, **settings: str) -> psutil.Process:
        command = [sys.executable, "-m", "atfgraph.worker", "--module", "benchmarks.node:app", *arguments]
        self.workers.append(subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.DEVNULL))
        while sum(each.live_workers for each in await self.client.discover("bench.noop")) < len(self.workers):
            await asyncio.sleep(0.05)
        return psutil.Process(self.workers[-1].pid)

    async def stop_workers(self) -> None:
        while self.workers:
            worker = self.workers.pop()
            worker.terminate()
            await asyncio.to_thread(worker.wait)

    @property
    def database_url(self) -> str:
        return (self.server.home.path / "postgres.url").read_text()

    @property
    def process(self) -> psutil.Process:
        assert self.server.process
        return psutil.Process(self.server.process.pid)

    def value(self, query: str) -> Any:
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            return connection.execute(query).fetchone()[0]

    async def until(self, query: str) -> None:
        while not await asyncio.to_thread(self.value, query):
            await asyncio.sleep(0.05)

    def noop(self, n: int) -> Awaitable[Any]:
        return self.client.traverse("bench.noop", {"n": n})

    def throughput(self) -> Awaitable[float]:
        return per_second(self.noop)


@contextlib.asynccontextmanager
async def rig(*, worker: bool = True) -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder)) as server:
        os.environ.update(server.environment)
        async with Client() as client:
            made = Rig(server, client)
            try:
                if worker:
                    await made.add_worker()
                    await one_round(made.noop, 64, 0.5)
                yield made
            finally:
                await made.stop_workers()


async def one_round(call: Callable[[int], Awaitable[Any]], in_flight: int, seconds: float) -> float:
    numbers, began = itertools.count(), time.perf_counter()

    async def lane() -> None:
        while time.perf_counter() - began < seconds:
            await call(next(numbers))

    await asyncio.gather(*(lane() for _ in range(in_flight)))
    return next(numbers) / (time.perf_counter() - began)


async def per_second(
    call: Callable[[int], Awaitable[Any]], in_flight: int = 64, seconds: float = ROUND_SECONDS
) -> float:
    """The median of three rounds."""
    return statistics.median([await one_round(call, in_flight, seconds) for _ in range(3)])


async def seconds_for(work: Awaitable[Any]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def median_ms(call: Callable[[int], Awaitable[Any]], count: int = 200) -> float:
    return 1000 * statistics.median([await seconds_for(call(n)) for n in range(count)])


async def each(call: Callable[[int], Awaitable[Any]], count: int, in_flight: int = 256) -> None:
    numbers = iter(range(count))

    async def lane() -> None:
        for number in numbers:
            await call(number)

    await asyncio.gather(*(lane() for _ in range(in_flight)))


async def rate_of(call: Callable[[int], Awaitable[Any]], count: int = 10_000, in_flight: int = 64) -> float:
    return count / await seconds_for(each(call, count, in_flight))


def mebibytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 2**20
