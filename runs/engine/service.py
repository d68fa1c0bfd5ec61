"""Put the engine's parts together, once for each event loop."""

import asyncio
import contextvars
import logging
import weakref
from collections.abc import Callable, Coroutine
from typing import Any

from atfgraph.errors import APIError
from atfgraph.wire.ids import new_id
from nodes.registry import Registry
from policies.keyring import Keyring
from policies.principal import Principal
from policies.rulebook import Rulebook
from runs.engine.batcher import Batcher
from runs.engine.change import Sequel
from runs.engine.closing import Closings
from runs.engine.commit import Engine
from runs.engine.dispatch import Dispatcher
from runs.engine.due import Alarm
from runs.engine.grants import Grants
from runs.engine.hints import Hints, News
from runs.engine.listings import Listings
from runs.engine.payloads import Payloads
from runs.engine.pulse import Pulse
from runs.engine.rates import Rates
from runs.engine.reading import Steps
from runs.engine.trails import Trails
from runs.engine.turns import Turns
from runs.engine.waker import Waker
from runs.engine.watch import Watch

logger = logging.getLogger("atfgraph.engine")


class Service:
    """Holds no state that matters: all of it is a cache of the database, or a request that its sender will repeat."""

    def __init__(self, *, is_serving: bool) -> None:
        self.is_serving = is_serving  # False for that of a sweep, which takes no requests.
        self.id = new_id()
        self.loop = asyncio.get_running_loop()
        self.keys = Keyring()
        self.rules = Rulebook()
        self.registry = Registry()
        self.reader = Batcher()  # For quick reads, which a long one must not hold up.
        self.bulk = Batcher()
        self.chores = Batcher()
        self.payloads = Payloads()
        self.steps = Steps(self)
        self.grants = Grants(self.reader)
        self.listings = Listings(self.reader)
        self.watch = Watch(self)
        self.dispatcher = Dispatcher(self)
        self.engine = Engine(self)
        self.closings = Closings(self)
        self.turns = Turns(self)
        self.trails = Trails(self)
        self.alarm = Alarm(self)
        self.rates = Rates(self)
        self.waker = Waker(self)
        self.hints = Hints(self)
        self.pulse = Pulse(
            self, {"keys": self.keys.reload, "policies": self.rules.reload, "nodes": self.registry.reload}
        )
        self.console_changed = asyncio.Event()
        self.news_count = 0
        self.guests: dict[Callable[[], Any], Principal] = {}  # How to close each open link and stream, and whose it is.
        self.is_ready = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._loops: list[asyncio.Task[None]] = []

    def keep_running(self, loop: Coroutine[Any, Any, None]) -> None:
        self._loops.append(self.loop.create_task(loop, context=contextvars.Context()))

    def spawn(
        self, work: Coroutine[Any, Any, None], on_error: Callable[[Exception], None] | None = None
    ) -> asyncio.Task[None]:
        """Run `work` to its end, whatever becomes of the request that caused it."""

        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                if on_error:
                    on_error(error)
                elif not isinstance(error, APIError):
                    logger.error("A task of the engine failed.", exc_info=error)

        self._tasks.add(task := self.loop.create_task(work, context=contextvars.Context()))
        task.add_done_callback(done)
        return task

    @property
    def backlog(self) -> int:
        """How much has been asked and not yet done, in units of one small operation."""
        return (
            len(self.engine) + len(self.reader) + len(self.bulk) + len(self.chores) + self.engine.staged_bytes // 8192
        )

    async def idle(self) -> None:
        while self._tasks or self.engine.is_busy:
            await (asyncio.wait(self._tasks) if self._tasks else self.engine.next_tick())

    async def close(self) -> None:
        for task in (*self._loops, *self._tasks):
            task.cancel()
        await asyncio.gather(*self._loops, *self._tasks, return_exceptions=True)
        for batcher in (self.engine, self.reader, self.bulk, self.chores, *self.payloads.batchers):
            await batcher.close()

    def spread(self, news: News) -> None:
        """Act on what was committed here, and hint it to the other servers."""
        self.react(news)
        if self.registry.woken_lanes:
            self.waker.wake(news.lanes | news.lanes_elsewhere)
        if news.slots:
            self.engine.enqueue(Sequel(self, "advance_slots", slots=list(news.slots)))
        if self.pulse.has_peers:
            self.hints.publish(news)

    def react(self, news: News) -> None:
        if news.steps:
            self.watch.changed(news.steps)
            self.news_count += len(news.steps)
            self.console_changed.set()
        if news.lanes:
            self.dispatcher.wake(news.lanes)
        if news.workers:
            self.dispatcher.warn(news.workers)

    def recheck(self) -> None:
        """A commit of unknown outcome may have ended, queued or leased anything."""
        self.watch.recheck()
        self.dispatcher.wake()
        self.dispatcher.warn()

    def expel_revoked(self) -> None:
        for close, principal in list(self.guests.items()):
            if principal.key_id is not None and principal not in self.keys.principals:
                close()


_services: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Service] = weakref.WeakKeyDictionary()


async def serving() -> Service:
    """Return this loop's service, started at first use because daphne sends no lifespan events."""
    service = _services.get(loop := asyncio.get_running_loop())
    if service is None:
        service = _services[loop] = Service(is_serving=True)
        service.keep_running(service.pulse.keep_beating())
        service.keep_running(service.hints.listen())
        service.keep_running(service.watch.keep_rechecking())
        service.keep_running(service.rates.keep_releasing())
    if not service.is_ready:
        await service.pulse.beat()
        service.is_ready = True
    return service


async def stop_serving() -> None:
    if service := _services.pop(asyncio.get_running_loop(), None):
        await service.close()
