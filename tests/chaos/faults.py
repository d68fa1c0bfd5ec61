"""Break one part of the cluster for a moment. Each fault mends what it broke."""

import asyncio
import contextlib
import math
import signal
import time
from collections import Counter
from signal import SIGKILL, SIGTERM

import psycopg

from tests.chaos.ledger import Fault
from tests.support.waiting import until

_HAS_PID = "split_part(name, ':', 2) = %s"
_REPLY = b'"status":200'
_COMMITTED = b"Z\0\0\0\5I"  # PostgreSQL's ReadyForQuery, outside a transaction.


class Faults:
    def __init__(self, cluster, workers, relays, database_relay, chance):
        self.counts = Counter()
        self.history = []
        self._lease, self._chance, self._broken = cluster.lease, chance, set()
        self._postgres = cluster.postgres
        celery, kill, freeze = [cluster.beat, cluster.sweeper], self._ending(SIGKILL), self._freeze
        # Each has its weight, what it can strike, and how.
        self.kinds = {
            "kill_worker": (4, workers, self._replacing(SIGKILL)),
            "freeze_worker": (3, workers, freeze),
            "strand_worker": (1, workers, self._strand),
            "restart_worker": (1, workers, self._replacing(SIGTERM)),
            "kill_server": (2, cluster.servers, kill),
            "freeze_server": (1.5, cluster.servers, freeze),
            "restart_server": (1, cluster.servers, self._ending(SIGTERM)),
            "kill_celery": (1, celery, self._kill_sweep),
            "freeze_celery": (1, celery, freeze),
            "crash_postgres": (1, [cluster.postgres], self._ending(signal.SIGQUIT)),
            "kill_postgres": (0.5, [cluster.postgres], kill),
            "kill_redis": (1, [cluster.redis], self._kill_sweep),
            "kill_proxy": (0.5, [cluster.nginx], kill),
            "drop_reply": (4, relays, self._dropping(_REPLY)),
            "drop_commit_reply": (3, [database_relay], self._dropping(_COMMITTED)),
            "stall_socket": (2, relays, self._stall),
            "stall_database_socket": (1, [database_relay], self._stall),
        }

    def pick(self, among):
        return self._chance.choices(among, [self.kinds[kind][0] for kind in among])[0]

    async def strike(self, kind):
        """Does nothing if its victim is still suffering from another."""
        _, victims, action = self.kinds[kind]
        victim, leases = self._chance.choice(victims), self._chance.choice([0.3, 1.7, 1.7, 2.5])
        if victim in self._broken:
            return
        self._broken.add(victim)
        process = getattr(victim, "process", None)
        self.history.append(fault := Fault(kind, victim.name, process and process.pid, time.time()))
        try:
            if await action(victim, leases * self._lease) is not False:
                self.counts[kind] += 1
        finally:
            fault.ended_at = time.time()
            self._broken.remove(victim)

    def _ending(self, signal_number):
        return lambda service, _: service.restart(signal_number)

    def _replacing(self, signal_number):
        async def replace(worker, _):
            await worker.restart(signal_number)
            live = f"SELECT FROM nodes_worker WHERE expires_at > now() AND {_HAS_PID}"
            await self._until(f"SELECT EXISTS ({live})", str(worker.process.pid))

        return replace

    async def _freeze(self, service, seconds):
        with service.frozen():
            await asyncio.sleep(seconds)

    async def _strand(self, worker, _):
        """Freeze it while it holds steps, and until they have been taken away."""
        held = f"SELECT FROM runs_lease JOIN nodes_worker ON id = worker_id WHERE {_HAS_PID}"
        await self._until(f"SELECT EXISTS ({held})", str(worker.process.pid))
        with worker.frozen():
            await self._until(f"SELECT NOT EXISTS ({held})", str(worker.process.pid))

    async def _kill_sweep(self, service, _):
        """Celery has no port to say when it is back, so this lasts until it has swept."""
        await service.restart(SIGKILL)
        swept = "SELECT max(swept_at) > to_timestamp(%s) FROM runs_pulse"
        # It exits if it starts while another fault keeps the database away.
        while not (await self._until(swept, time.time()) or service.is_running):
            await service.start()

    async def _until(self, query, *parameters):
        """Returns whether it came true in time."""

        async def holds():
            await asyncio.sleep(0.2)
            with contextlib.suppress(psycopg.OperationalError):
                return await asyncio.to_thread(self._postgres.sql, query, *parameters) == [(True,)]

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(10 * self._lease):  # Other faults can keep the sweep away for longer.
                return await until(holds, query, math.inf)

    async def _stall(self, relay, seconds):
        relay.flowing.clear()
        try:
            await asyncio.sleep(seconds)
        finally:
            relay.flowing.set()

    def _dropping(self, marker):
        async def drop(relay, _):
            before = relay.dropped
            for _ in range(10):  # A burst, as most replies are to reads.
                relay.drop_reply(marker)
                await asyncio.sleep(0.1)
            relay.drop_reply(None)
            return relay.dropped > before

        return drop
