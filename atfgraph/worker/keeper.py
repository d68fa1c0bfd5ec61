"""Renew a worker's leases from a thread, whenever its own loop is blocked or its link has stalled."""

import asyncio
import contextlib
import threading
import time
from typing import TYPE_CHECKING

import msgspec

from atfgraph.errors import AtfgraphError
from atfgraph.transport.endpoint import Endpoint
from atfgraph.wire import frames
from atfgraph.wire.operations import API_PREFIX, RENEW

if TYPE_CHECKING:
    from atfgraph.worker.leases import Leases


class Keeper:
    def __init__(self, endpoint: Endpoint, leases: "Leases") -> None:
        self._endpoint = endpoint
        self._leases = leases
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._keep, name="atfgraph-leases", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    @property
    def _is_overdue(self) -> bool:
        leases = self._leases
        return bool(leases.held) and time.monotonic() - leases.renewed_at > leases.seconds / 3

    def _keep(self) -> None:
        while not self._stopped.wait(self._leases.seconds / 12):
            if self._is_overdue:
                asyncio.run(self._keep_trying())

    async def _keep_trying(self) -> None:
        """No try waits for the one before, which a proxy may have given to a server that hangs."""
        tries: set[asyncio.Task[None]] = set()
        while self._is_overdue and not self._stopped.is_set():
            tries = {each for each in tries if not each.done()} | {asyncio.create_task(self._try())}
            await asyncio.sleep(self._leases.seconds / 16)

    async def _try(self) -> None:
        import aiohttp

        leases = self._leases
        asked_at, held, request = time.monotonic(), leases.held.copy(), leases.renewal()
        url = self._endpoint.url + API_PREFIX + RENEW.path.format(worker_id=request.worker_id)
        with contextlib.suppress(AtfgraphError, OSError, aiohttp.ClientError, msgspec.DecodeError):
            async with (
                self._endpoint.open_session() as session,
                session.post(url, data=frames.encode(request), allow_redirects=False, raise_for_status=True) as reply,
            ):
                kept = RENEW.decode_reply(await reply.read()).held
            leases.renewed_at = max(leases.renewed_at, asked_at)
            for token in held.keys() - kept.keys():
                # A handler that blocks the loop cannot be cancelled, but it can be looking at this.
                held[token].is_cancelled = True
