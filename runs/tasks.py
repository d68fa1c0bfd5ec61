"""What Celery beat sets off."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable

from celery import shared_task
from django.conf import settings

from atfgraph.errors import APIError
from atfgraph.wire.steps import Prune
from policies.principal import Principal
from runs.engine.service import Service
from runs.engine.sweep import Sweep
from runs.operations import Peer, bulk_work, erasure, schedules

logger = logging.getLogger("atfgraph.engine")

_SLICE_SECONDS = 1.0  # Beat may be running the sweep on this same thread, so a long job is done a little at a time.


class _Sweeper(threading.local):
    """Keeps its loop between tasks, and with it its connections and their prepared statements."""

    runner: asyncio.Runner | None = None
    sweep: Sweep | None = None
    retention_cursor: int | None = None

    def run(self, work: Callable[[Sweep], Awaitable[None]]) -> None:
        async def run() -> None:
            self.sweep = self.sweep or Sweep(Service(is_serving=False))
            await work(self.sweep)
            await self.sweep.service.idle()

        self.runner = self.runner or asyncio.Runner()
        try:
            self.runner.run(run())
        except APIError as error:
            logger.debug("A task was skipped: %s", error)
        except Exception:
            logger.exception("A task failed.")  # An eager task's exception would otherwise go unseen.

    def close(self) -> None:
        if self.runner and self.sweep:
            self.runner.run(self.sweep.service.close())
            self.runner.close()


sweeper = _Sweeper()


@shared_task(name="atfgraph.sweep", ignore_result=True)
def sweep() -> None:
    async def work(sweep: Sweep) -> None:
        if await sweep.run():
            await schedules.start_due(sweep.service)

    sweeper.run(work)


@shared_task(name="atfgraph.bulk_actions", ignore_result=True)
def bulk_actions() -> None:
    sweeper.run(lambda sweep: bulk_work.take_over(sweep.service, _SLICE_SECONDS))


@shared_task(name="atfgraph.retention", ignore_result=True)
def retention() -> None:
    async def work(sweep: Sweep) -> None:
        assert settings.RETENTION_DAYS
        peer, deadline = Peer(sweep.service, Principal("retention", "admin")), time.monotonic() + _SLICE_SECONDS
        while time.monotonic() < deadline:
            old = Prune(older_than=settings.RETENTION_DAYS * 86_400, cursor=sweeper.retention_cursor)
            sweeper.retention_cursor = (await erasure.erase_batch(peer, old)).next_cursor
            if sweeper.retention_cursor is None:
                break

    sweeper.run(work)
