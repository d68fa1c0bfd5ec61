"""The group commit: every change to a step, from whatever way in, passes through here."""

import asyncio
import contextlib
from collections import deque
from typing import TYPE_CHECKING, Any

import psycopg

from atfgraph.errors import APIError
from runs.engine.batcher import BATCH_JOBS, Batcher, Job, Query
from runs.engine.change import Change
from runs.engine.hints import News
from runs.engine.payloads import INLINE_BYTES
from runs.engine.statement import sql

if TYPE_CHECKING:
    from runs.engine.service import Service

# The order of the statements in a commit. It is the order of a step's life, so most batches need no sorting out.
_ORDER = (
    "submit_roots",
    "save_records",
    "use_memory",
    "spend_budget",
    "submit_children",
    "note_model_calls",
    "append_events",
    "suspend_steps",
    "resume_steps",
    "abandon_wait",
    "park_step",
    "requeue_steps",
    "finish_steps",
)
_RANKS = {sql(name): rank for rank, name in enumerate(_ORDER)}
# No statement up to `append_events` can tell whether these came before it. Were they to wait for their step's events,
# the model calls of one step would take a commit each.
_MAY_PASS = dict.fromkeys([sql("save_records"), sql("note_model_calls")], _RANKS[sql("append_events")])


def _rank(job: Job) -> int:
    return _RANKS.get(job.statement, len(_ORDER))


class Engine(Batcher):
    def __init__(self, service: "Service") -> None:
        super().__init__()
        self.news = News()
        self.staged_bytes = 0
        self._service = service
        self._lock = Query("lock")
        self._is_committing = False
        self._urgent: list[Job] = []
        self._staging: dict[str, deque[Change]] = {}
        self._ticks: list[asyncio.Future[None]] = []
        self._lines: dict[str, deque[Change]] = {}
        self._in_lines = 0

    def __len__(self) -> int:
        return len(self._queue) + self._in_lines

    def apply(self, change: Change) -> asyncio.Future[Any]:
        is_large = change.body is not None and len(change.body) > INLINE_BYTES
        if is_large or (self._staging and change.step_id in self._staging):
            if change.step_id not in self._staging:
                self._staging[change.step_id] = deque()
                self._service.spawn(self._stage(change.step_id))
            self._staging[change.step_id].append(change)
            self.staged_bytes += len(change.body or b"")
        else:
            self.enqueue(change)
        return change.future

    def run_first(self, name: str, **parameters: Any) -> asyncio.Future[list[Any]]:
        """For signs of life, which a backlog of other work must not delay."""
        self._urgent.append(job := Query(name, **parameters))
        self._wanted.set()
        return job.future

    @property
    def is_busy(self) -> bool:
        return len(self) > 0 or self._is_committing

    def nudge(self) -> None:
        """Have a commit soon, if there is then anything to claim."""
        self._wanted.set()

    def next_tick(self) -> asyncio.Future[None]:
        """Resolves once a commit that starts after this call is over."""
        self._ticks.append(tick := asyncio.get_running_loop().create_future())
        self._wanted.set()
        return tick

    async def _stage(self, step_id: str) -> None:
        """Store large payloads on another connection. The step's later changes wait, to keep their order."""
        changes = self._staging[step_id]
        while changes:
            change = changes[0]
            size = len(change.body or b"")
            try:
                if change.body is not None and len(change.body) > INLINE_BYTES:
                    change.body = await self._service.payloads.store(change.body, change.root_id)
                self.add(change)
            except APIError as error:
                change.refuse(error)
            changes.popleft()
            self.staged_bytes -= size
        del self._staging[step_id]

    def _take(self) -> list[Job]:
        """One statement would apply only one of two changes to a row, so the second waits for a later commit.

        It waits in its step's own line. At the head of the queue, thousands of them would hold up every other run.
        """
        jobs, self._urgent = self._urgent, []
        lines = self._lines
        reached: dict[str, float] = {}
        subjects: set[str] = set()

        def admit(change: Change) -> bool:
            rank, before = _rank(change), reached.get(change.step_id, -1)
            is_behind = before > _MAY_PASS.get(change.statement, rank)
            if is_behind or (before == rank and change.subject is None) or change.subject in subjects:
                return False
            if change.subject is None:
                reached[change.step_id] = rank + 0.5
            else:
                reached[change.step_id], change.follows = max(rank, before), change.follows or before == rank
                subjects.add(change.subject)
            return True

        for step_id, line in list(lines.items()):
            while line and len(jobs) < BATCH_JOBS and admit(line[0]):
                jobs.append(line.popleft())
                self._in_lines -= 1
            if not line:
                del lines[step_id]
        for _ in range(min(len(self._queue), BATCH_JOBS)):
            job = self._queue.popleft()
            if isinstance(job, Change) and (job.step_id in lines or not admit(job)):
                lines.setdefault(job.step_id, deque()).append(job)
                self._in_lines += 1
            else:
                jobs.append(job)
        return jobs

    def _take_all(self) -> list[Job]:
        lines, self._lines, self._in_lines = self._lines, {}, 0
        return [*(change for line in lines.values() for change in line), *super()._take_all()]

    async def _apply(self, jobs: list[Job], *, is_whole: bool = True) -> None:
        ticks, self._ticks = self._ticks, []
        self._is_committing = True
        await super()._apply(jobs, is_whole=is_whole)
        self._is_committing = not is_whole
        for tick in ticks:
            if not tick.done():
                tick.set_result(None)

    async def _commit(self, jobs: list[Job], is_whole: bool) -> None:
        service, dispatcher = self._service, self._service.dispatcher
        jobs = sorted(jobs, key=_rank)
        jobs += [sequel for job in jobs if isinstance(job, Change) for sequel in job.prepare()]
        if is_whole:  # A batch that is being split to find its bad job claims nothing.
            jobs += dispatcher.claims()
        if not jobs:
            return
        was_down = self._down_since is not None
        try:
            await self._execute([self._lock, *jobs])
        except psycopg.errors.LockNotAvailable:
            with contextlib.suppress(APIError):
                await service.reader.run("evict_stalled")
            raise
        finally:
            dispatcher.end_plan()
        self._settle(jobs)
        dispatcher.flush()
        if was_down:
            service.recheck()
        news, self.news = self.news, News()
        service.spread(news)
