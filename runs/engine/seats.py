"""A worker's offer of permits, with the way by which its tasks reach it."""

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
from django.conf import settings

from atfgraph.errors import APIError
from atfgraph.wire.workers import Claim, Task, Tasks
from nodes.registry import WorkerFacts
from runs.engine.ending import HandBack
from runs.engine.grants import Grant
from runs.engine.payloads import INLINE_BYTES, is_reference

if TYPE_CHECKING:
    from runs.engine.service import Service

# What a seat can take: its worker's targets, and the depth that a step must be below.
Appetite = tuple[frozenset[str], int | None]
# Sends tasks, and returns an event that is set while the worker is keeping up.
Push = Callable[[Tasks], asyncio.Event]

_LARGE_AT_ONCE = 4


class Seat:
    def __init__(self, service: "Service", worker: WorkerFacts) -> None:
        self.service = service
        self.worker = worker
        self.free = 0
        self.planned = 0  # Permits that the commit in flight may use.
        self.deeper_than: int | None = None
        self.appetite: Appetite = worker.targets, None
        self.check_leases = False
        self._sent = 0
        self._lapses_at = 0.0
        self._tasks: list[Task] = []
        self._is_gone = False

    def update(self, claim: Claim) -> None:
        in_transit = 0 if claim.received is None else self._sent - claim.received
        self.free = max(0, claim.permits - in_transit)
        self.deeper_than = claim.deeper_than
        self.appetite = self.worker.targets, claim.deeper_than
        # Sooner than its leases expire, so that a frozen worker is not handed back the steps that it has just lost.
        self._lapses_at = time.monotonic() + settings.LEASE_SECONDS * 2 / 3

    def room(self, now: float) -> int:
        return max(0, self.free - self.planned) if now < self._lapses_at else 0

    def take(self, grant: Grant, input: msgspec.Raw) -> None:
        self._sent += 1
        self.free = max(0, self.free - 1)
        self._tasks.append(grant.task(input))

    def flush(self) -> None:
        tasks, self._tasks = self._tasks, []
        if self._is_gone:
            self._hand_back(tasks)
        else:
            self.send(tasks)

    def send(self, tasks: list[Task]) -> None:
        raise NotImplementedError

    def replaced(self) -> None:
        """The worker has made a newer offer another way, or has left."""

    def abandon(self) -> None:
        """Nothing can reach the worker this way any more."""
        self._is_gone = True
        self.service.dispatcher.withdraw(self)

    async def _with_inputs(self, tasks: list[Task]) -> Tasks:
        try:
            for task in tasks:
                task.input = await self.service.payloads.load(task.input)
        except APIError:
            self._hand_back(tasks)
            raise
        return self._reply(tasks)

    def _reply(self, tasks: list[Task]) -> Tasks:
        check_leases, self.check_leases = self.check_leases, False
        return Tasks(tasks, check_leases)

    def _hand_back(self, tasks: list[Task]) -> None:
        for task in tasks:
            if grant := self.service.grants.get(task.lease_token):
                returned = self.service.engine.apply(HandBack(self.service, grant))
                returned.add_done_callback(asyncio.Future.exception)  # If this fails, the lease expires instead.


class StandingSeat(Seat):
    """On the link: the offer stands, and tasks are pushed."""

    def __init__(self, service: "Service", worker: WorkerFacts, push: Push) -> None:
        super().__init__(service, worker)
        self.unsent: set[str] = set()  # The lease tokens of large tasks that wait for their turn.
        self._push = push
        self._sending = asyncio.Semaphore(_LARGE_AT_ONCE)

    def send(self, tasks: list[Task]) -> None:
        small = []
        for task in tasks:
            if len(task.input) > INLINE_BYTES or is_reference(task.input):
                self.unsent.add(task.lease_token)
                self.service.spawn(self._send_large(task))
            else:
                small.append(task)
        if small or self.check_leases:
            self._push(self._reply(small))

    async def _send_large(self, task: Task) -> None:
        """An input is loaded only as fast as the worker reads, so that a backlog of them never sits in memory."""
        async with self._sending:
            if self._is_gone:
                self._hand_back([task])
                return
            try:
                has_room = self._push(await self._with_inputs([task]))
            except APIError:
                self._sent -= 1
                return
            finally:
                self.unsent.discard(task.lease_token)
            await has_room.wait()


class PollingSeat(Seat):
    """One claim request, which is answered as soon as it has anything to say."""

    def __init__(self, service: "Service", worker: WorkerFacts) -> None:
        super().__init__(service, worker)
        self._ready: list[Task] = []
        self._has_news = asyncio.Event()

    def send(self, tasks: list[Task]) -> None:
        self._ready += tasks
        self.service.dispatcher.withdraw(self)
        self._has_news.set()

    def replaced(self) -> None:
        self._has_news.set()

    async def poll(self, claim: Claim) -> Tasks:
        engine, dispatcher = self.service.engine, self.service.dispatcher
        self.update(claim)
        try:
            dispatcher.offer(self, replaces=claim.wait > 0)
            if claim.wait:
                timer = self.service.loop.call_later(min(claim.wait, settings.LEASE_SECONDS / 2), self._has_news.set)
                await self._has_news.wait()
                timer.cancel()
            else:
                dispatcher.wake([self.worker.lane])  # "Nothing" must be the database's answer, not a recollection.
                await engine.next_tick()
            dispatcher.withdraw(self)
            if self.planned:
                await engine.next_tick()
            return await self._with_inputs(self._ready)
        except asyncio.CancelledError:
            self.abandon()
            self._hand_back(self._ready)
            raise
