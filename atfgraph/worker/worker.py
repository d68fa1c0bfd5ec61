"""Serve one node from its registration to its drain."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import logging
import math
import os
import socket
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import msgspec

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.context import serving, variables_for_handlers
from atfgraph.attempt.parking import WARM_SECONDS, WarmHandlers
from atfgraph.attempt.permits import Permits
from atfgraph.attempt.threads import Threads
from atfgraph.errors import AtfgraphError, HandlerError, NotFound
from atfgraph.invocation import program_for
from atfgraph.node import Node
from atfgraph.replay.hooks import Hooks
from atfgraph.transport.connection import Connection
from atfgraph.transport.endpoint import Endpoint
from atfgraph.wire import operations as ops
from atfgraph.wire.ids import new_id
from atfgraph.wire.workers import Claim, RegisterWorker, Tasks, WorkerRequest
from atfgraph.worker.claims import Claims
from atfgraph.worker.keeper import Keeper
from atfgraph.worker.leases import Leases
from atfgraph.worker.presence import Presence

logger = logging.getLogger("atfgraph")

GRACE_SECONDS = 6.0  # With the farewell, inside the 10 s that Docker allows before it kills.
_FAREWELL_SECONDS = 2.0
_STALLED_SECONDS = 0.5
_POLL_SECONDS = 0.02
_FEWEST_INVOCATIONS = 3  # One may have been slow by chance.
_START_OF_INVOCATION = 0.1  # A step that began within this share of it has had all the time that it can get.


class Worker:
    """Make it on the loop that its handlers are to run on, then await `serve()` or use it with `async with`."""

    def __init__(
        self,
        agent: Node,
        *,
        capacity: int | None = None,
        max_waiting: int | None = None,
        endpoint: Endpoint | None = None,
        grace_seconds: float = GRACE_SECONDS,
        warm_seconds: float = WARM_SECONDS,
    ) -> None:
        capacity = agent.capacity if capacity is None else capacity
        max_waiting = next(each for each in (max_waiting, agent.max_waiting, capacity * 4) if each is not None)
        if capacity < 1 or max_waiting < 0 or not warm_seconds >= 0:
            raise AtfgraphError(
                "capacity must be at least 1, and max_waiting and warm_seconds at least 0.", code="bad_option"
            )
        self.agent = agent
        self.id = new_id()
        self.ready = asyncio.Event()
        self.channel = Connection(endpoint or Endpoint(agent.server, agent.api_key), math.inf, self)
        self._presence = Presence(self.channel)
        self.permits = Permits(capacity, max_waiting, self.channel.nudge, self._presence.moved.add)
        self.hooks = Hooks.of(self.channel.loop)
        self.warm = WarmHandlers(warm_seconds)
        self.threads = Threads(self.channel.nudge)
        self.variables = contextvars.Context()
        self._claims = Claims(self.channel, self.id, self._accept)
        self._leases = Leases(self.channel, self.id, self._claims)
        self._grace_seconds = grace_seconds
        self._stopping = asyncio.Event()
        self._accepted = 0
        self._ready_at: float | None = None
        self._is_out_of_time = False
        self._program_for = functools.cache(functools.partial(program_for, agent))

    async def __aenter__(self) -> "Worker":
        self._serving = asyncio.create_task(self.serve())
        await _first(self.ready.wait(), asyncio.shield(self._serving))
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self._serving

    @property
    def accepted(self) -> int:
        """How many steps it has been given."""
        return self._accepted

    def stop(self) -> None:
        """Claim nothing more, let running steps finish, and hand back the rest. A second call hands back at once."""
        if self._stopping.is_set():
            self._grace_seconds = 0
        self._stopping.set()
        self.channel.nudge()

    def end_invocation(self) -> None:
        """Stop, and fail each step that another invocation of this length would bring no further."""
        self._is_out_of_time = True
        self.stop()

    async def serve(self, *, until_idle: bool = False) -> None:
        """Run steps until `stop()` or, with `until_idle`, until there are none left."""
        registration = RegisterWorker(
            self.id,
            self.agent.node_id,
            self.agent.definitions(),
            self.agent.version,
            f"{socket.gethostname()}:{os.getpid()}",
            self.permits.capacity,
        )
        keeper = Keeper(self.channel.endpoint, self._leases)
        if until_idle:  # Nobody will be here to wake a handler that waits.
            self.warm.seconds, self.warm.parks_busy = min(self.warm.seconds, _STALLED_SECONDS), True
        with serving():
            async with self._lifespan():
                self.variables = variables_for_handlers()
                keeper.start()
                try:
                    await _first(self._stay_registered(registration), self._work(until_idle))
                finally:
                    keeper.stop()
                    await self._leave()

    def _lifespan(self) -> AbstractAsyncContextManager[Any]:
        lifespan = self.agent.lifespan or contextlib.nullcontext()
        if isinstance(lifespan, AbstractAsyncContextManager):
            return lifespan
        return lifespan(self.agent) if inspect.signature(lifespan).parameters else lifespan()

    async def _stay_registered(self, registration: RegisterWorker) -> None:
        while True:
            seconds = (await self.channel.request(ops.REGISTER_WORKER, registration)).lease_seconds
            self._leases.seconds, self._claims.poll_seconds = seconds, seconds / 2
            self.channel.longest_pause = min(1.0, seconds / 6)
            self._ready_at = self._ready_at or time.monotonic()
            self.ready.set()
            self._claims.refresh()
            logger.info(
                "Serving %s %s (%s) for %s.",
                *(registration.node, registration.version, ", ".join(self.agent.handlers), self.channel.endpoint.url),
            )
            with contextlib.suppress(NotFound):  # The server has forgotten this worker.
                await self._leases.keep()

    async def _work(self, until_idle: bool) -> None:
        await (_first(self._stopping.wait(), self._until_idle()) if until_idle else self._stopping.wait())
        self._stopping.set()
        if unfinished := sum(not attempt.is_warm for attempt in self._leases.held.values()):
            logger.info("Stopping: %d steps have up to %g s to finish.", unfinished, self._grace_seconds)
        began = busy_at = time.monotonic()
        while self._leases.held and time.monotonic() - began < self._grace_seconds:
            if self.permits.active:
                busy_at = time.monotonic()
            elif time.monotonic() - busy_at > _STALLED_SECONDS:
                break  # Only parents are left, whose children may need the very worker that replaces this one.
            await asyncio.sleep(_POLL_SECONDS)

    async def _until_idle(self) -> None:
        await self.ready.wait()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._leases.held:
                accepted = self._accepted
                self._accept(await self.channel.request(ops.CLAIM, Claim(self.id)))
                if accepted == self._accepted:
                    return

    async def _leave(self) -> None:
        self._stopping.set()
        attempts = list(self._leases.held.values())
        # Parked, they need no replay until they have something to do.
        if parking := [asked for each in attempts if each.is_warm and (asked := each.park(even_if_busy=False))]:
            await asyncio.wait(parking, timeout=_FAREWELL_SECONDS / 2)
        if self._is_out_of_time and self._ready_at:
            _fail_stuck(attempts, self._ready_at)
        for attempt in attempts:
            attempt.hand_back()
        with contextlib.suppress(AtfgraphError, TimeoutError):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                if runners := [attempt.runner for attempt in attempts if attempt.runner]:
                    await asyncio.wait(runners, timeout=_FAREWELL_SECONDS / 2)
                if self.ready.is_set():
                    await self.channel.request(ops.LEAVE, WorkerRequest(self.id))
        await self.channel.close()
        self.threads.close()

    def _accept(self, tasks: Tasks) -> None:
        leases = self._leases
        if tasks.check_leases:
            leases.check_soon()
        self._accepted += len(tasks.items)
        for task in tasks.items:
            if not (leases.disowned and task.lease_token in leases.disowned):
                attempt = leases.held[task.lease_token] = Attempt(self, self._program_for(task.target), task)
                self.permits.admit(attempt)
        self.channel.nudge()

    # As the host of its attempts.

    def wall(self) -> float:
        return time.time()

    def forget(self, attempt: Attempt) -> None:
        self._leases.held.pop(attempt.task.lease_token, None)
        self._presence.forget(attempt)

    def clock_changed(self) -> None:
        self._leases.check_soon()

    # As the listener of its connection.

    def connected(self) -> None:
        self._claims.reconnected()
        self._leases.check_soon()
        self.channel.nudge()

    def pushed(self, body: msgspec.Raw) -> None:
        self._claims.pushed(ops.CLAIM.decode_reply(body))

    def before_send(self) -> None:
        self._presence.update()
        if self.ready.is_set():
            is_closed = self._stopping.is_set() or self.threads.are_exhausted
            self._claims.offer(*((0, None) if is_closed else self.permits.offer()))


def _fail_stuck(attempts: Sequence[Attempt], ready_at: float) -> None:
    seconds = time.monotonic() - ready_at
    for attempt in attempts:
        task = attempt.task
        is_repeated = task.attempt - task.generation >= _FEWEST_INVOCATIONS
        if is_repeated and attempt.is_stuck(ready_at + seconds * _START_OF_INVOCATION):
            message = (
                f"{task.target} needs longer than one serverless invocation: in attempt {task.attempt} it had "
                f"{seconds:.1f} s, and recorded nothing to go on from. Raise max_seconds and the platform's time "
                "limit, or split the handler into children."
            )
            attempt.abort(HandlerError(message, code="invocation_too_short"))


async def drain(leads: Sequence[Worker], subagents: Sequence[Worker]) -> None:
    """Serve until the leads have no steps left. Subagents have nothing to do until they are asked, so they stay."""
    async with contextlib.AsyncExitStack() as team:
        for subagent in subagents:
            await team.enter_async_context(subagent)
        await asyncio.gather(*(lead.serve(until_idle=True) for lead in leads))


async def _first(*awaitables: Any) -> None:
    """Wait for whichever ends first, and cancel the others."""
    tasks = [asyncio.ensure_future(each) for each in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
