"""Gather the jobs that arrive while a round trip is in flight, and send them as the next one."""

import asyncio
import contextvars
import logging
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import psycopg

from atfgraph.errors import APIError
from policies.orm import database_unavailable
from runs.engine.pipeline import Call, Pipeline
from runs.engine.statement import Statement, sql

logger = logging.getLogger("atfgraph.engine")

BATCH_JOBS = 512
_OUTAGE_SECONDS = 3.0  # How long jobs are kept for a database that has gone, before their callers are told.
_PASSING = ("08", "25006", "40", "53", "55P03", "57", "58")  # SQLSTATEs that are no fault of any one job.


class Job:
    """One job's share of a statement, whose parameters are the job's attributes."""

    statement: Statement
    future: asyncio.Future[Any]
    rows: list[Any]
    in_doubt = False  # It was in a commit whose outcome is unknown.

    def settle(self) -> None:
        """Called after the commit, with `rows` set."""
        self.answer(self.rows)

    def answer(self, value: Any) -> None:
        if not self.future.done():
            self.future.set_result(value)

    def refuse(self, error: Exception) -> None:
        if not self.future.done():
            self.future.set_exception(error)


class Query(Job):
    def __init__(self, name: str, /, **parameters: Any) -> None:
        self.statement = sql(name)
        self.future = asyncio.get_running_loop().create_future()
        self.__dict__.update(parameters)


class WholeBatch(Query):
    """Gives a batched statement all of its arrays at once."""


class Batcher:
    """There is no timer: a lone job goes at once."""

    def __init__(self) -> None:
        self._queue: deque[Job] = deque()
        self._wanted = asyncio.Event()
        self._pipeline: Pipeline | None = None
        self._down_since: float | None = None
        self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, job: Job) -> asyncio.Future[Any]:
        self.enqueue(job)
        return job.future

    def enqueue(self, job: Job) -> None:
        self._queue.append(job)
        self._wanted.set()

    def run(self, name: str, /, **parameters: Any) -> asyncio.Future[list[Any]]:
        """Run the statement in `sql/<name>.sql`, and return its rows."""
        return self.add(Query(name, **parameters))

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        if self._pipeline:
            self._pipeline.close()

    async def _run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            await self._apply(self._take())
            if len(self):
                self._wanted.set()

    def _take(self) -> list[Job]:
        return [self._queue.popleft() for _ in range(min(len(self._queue), BATCH_JOBS))]

    def _take_all(self) -> list[Job]:
        return [self._queue.popleft() for _ in range(len(self._queue))]

    async def _apply(self, jobs: list[Job], *, is_whole: bool = True) -> None:
        while True:
            try:
                await self._commit(jobs, is_whole)
            except Exception as error:
                if _is_passing(error):
                    if await self._ride_out(jobs, error):
                        continue
                elif len(jobs) > 1 or (jobs and is_whole):
                    for half in filter(None, (jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :])):
                        await self._apply(half, is_whole=False)
                else:
                    logger.exception("A statement failed: %s", [job.statement for job in jobs])
                    for job in jobs:
                        job.refuse(APIError("The server failed; its log says why.", code="internal", status=500))
            return

    async def _ride_out(self, jobs: list[Job], error: Exception) -> bool:
        """Say whether to try again. Every statement is safe to repeat, so a commit of unknown outcome is too."""
        for job in jobs:
            job.in_doubt = True
        if self._pipeline:
            self._pipeline.close()
        if self._down_since is None:
            self._down_since = time.monotonic()
            logger.warning("The database cannot be used: %s", str(error).partition("\n")[0])
        await asyncio.sleep(0.1)
        if time.monotonic() - self._down_since < _OUTAGE_SECONDS:
            return True
        jobs += self._take_all()
        for job in jobs:
            job.refuse(database_unavailable())
        return False

    async def _commit(self, jobs: list[Job], is_whole: bool) -> None:
        await self._execute(jobs)
        self._settle(jobs)

    async def _execute(self, jobs: Sequence[Job]) -> None:
        """Run the jobs in one transaction, each batched statement once and where its first job stands."""
        groups: dict[object, list[Job]] = {}
        for job in jobs:
            job.rows = []
            groups.setdefault(job.statement if _shares(job) else job, []).append(job)
        calls = [_call(group) for group in groups.values()]
        if self._pipeline is None or self._pipeline.is_closed:
            self._pipeline = await Pipeline.open()
        results = await self._pipeline.run(calls)
        self._down_since = None
        for group, rows in zip(groups.values(), results, strict=True):
            if len(group) == 1:
                group[0].rows = rows
            else:
                for row in rows:
                    group[row[0]].rows.append(row)

    def _settle(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            try:
                job.settle()
            except Exception as error:  # The commit stands, so this must not reach the code that would repeat it.
                job.refuse(error)


def _shares(job: Job) -> bool:
    return job.statement.is_batched and type(job) is not WholeBatch


def _call(group: list[Job]) -> Call:
    first = group[0]
    statement = first.statement
    if _shares(first):
        return statement, statement.encode_batch(group)
    return statement, statement.encode([getattr(first, name) for name in statement.names])


def _is_passing(error: Exception) -> bool:
    if isinstance(error, psycopg.Error) and error.sqlstate:
        return error.sqlstate.startswith(_PASSING)
    return isinstance(error, psycopg.OperationalError)
