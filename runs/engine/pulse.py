"""Show that this server is there, and bring what it caches up to date."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from django.conf import settings

from atfgraph.errors import APIError
from policies.orm import in_thread

if TYPE_CHECKING:
    from runs.engine.service import Service

logger = logging.getLogger("atfgraph.engine")

PULSE_SECONDS = min(0.5, settings.LEASE_SECONDS / 8)
# A worker renews with two thirds of its lease to spare, so a shorter silence than this costs it nothing.
GAP_SECONDS = settings.LEASE_SECONDS / 3


class Pulse:
    def __init__(self, service: "Service", caches: dict[str, Callable[[], None]]) -> None:
        self.has_peers = True
        self._service = service
        self._caches = caches
        self._revisions: dict[str, int] = {}
        self._due = asyncio.Event()
        self._waiters: list[asyncio.Future[None]] = []

    def beat(self) -> asyncio.Future[None]:
        """Resolves once the caches hold everything that was committed before this call."""
        if not self._service.is_serving:
            return asyncio.ensure_future(self._beat())
        self._waiters.append(waiter := self._service.loop.create_future())
        self._due.set()
        return waiter

    async def keep_beating(self) -> None:
        while True:
            self._due.clear()
            waiters, self._waiters = self._waiters, []
            failure = None
            try:
                await self._beat()
            except Exception as error:
                failure = error
                if not isinstance(error, APIError):
                    logger.exception("The heartbeat failed.")
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(failure) if failure else waiter.set_result(None)
            timer = self._service.loop.call_later(PULSE_SECONDS, self._due.set)
            await self._due.wait()
            timer.cancel()

    async def _beat(self) -> None:
        service = self._service
        (row,) = await service.engine.run_first(
            "pulse", server_id=service.id, gap_seconds=GAP_SECONDS, is_serving=service.is_serving
        )
        self.has_peers = row.has_peers or not service.is_serving
        service.dispatcher.wake(row.lanes)
        if row.due_in is not None:
            service.alarm.ring_within(row.due_in)
        for topic, reload in self._caches.items():
            if self._revisions.get(topic) != (revision := row.revisions.get(topic, 0)):
                await in_thread(reload)
                self._revisions[topic] = revision
                service.expel_revoked()
        for principal in set(service.guests.values()):
            service.keys.note_use(principal)
        if service.keys.needs_upkeep:
            await in_thread(service.keys.upkeep)
            service.expel_revoked()
        if service.registry.live_ids != set(row.live_workers):
            await in_thread(service.registry.set_live, row.live_workers)
            service.console_changed.set()
        if row.has_rated:
            service.rates.wake()
        service.waker.wake(row.lanes)
