"""Run load and faults against the production shape, let it settle, and have it checked."""

import asyncio
import itertools
import math
import random
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

from atfgraph import Client
from tests.chaos import timing
from tests.chaos.checker import Checker
from tests.chaos.faults import Faults
from tests.chaos.load import Load
from tests.production.cluster import Cluster
from tests.support.processes import ROOT
from tests.support.relay import Relay
from tests.support.waiting import until

_CAPACITY = 64
_HOPELESS_SECONDS = 120  # With no run completed for this long, more faults would only delay the report.


@dataclass
class Trial:
    """Faults go on until `steps`, `seconds` and `faults` have all been reached. `tour` begins with one of each kind."""

    folder: Path
    seed: int
    steps: int = 0
    seconds: float = 0
    faults: int = 0
    kinds: list[str] = field(default_factory=list)
    tour: bool = False
    callers: int = 120  # Each starts a run as soon as its last has ended.
    pause: float = 2.0  # Between the starts of two faults, on average.
    lease: float = 3.0
    patience: float = 60  # How long nothing may move, once the faults have stopped, before the rest is called stuck.
    is_timed: bool = False  # Whether lateness is a violation, which is fair only on a machine with nothing else to do.
    source: Path = ROOT
    say: object = print

    async def run(self):
        async with Cluster(self.folder, lease=self.lease, source=self.source) as self._cluster:
            await self._assemble()
            began = time.monotonic()
            load = asyncio.create_task(self._load.run(self.callers))
            try:
                await self._strike(began, load)
                self._load.is_open = False
                await self._settle(load)
                await self._settle(asyncio.create_task(self._load.run_one_more()))
            finally:
                load.cancel()
                (self.folder / "faults.log").write_text("".join(map(_logged, self._faults.history)))
            self.elapsed, self.struck = time.monotonic() - began, self._faults.counts
            checker = Checker(self._cluster.postgres.url(), self.seed)
            await asyncio.to_thread(checker.check, self._load.promises)
            self.totals, self.violations = checker.totals, checker.violations
            await self._check_permits()
            self._check_processes()
            self._check_timing()
        return self

    async def _assemble(self):
        cluster = self._cluster

        async def relay(name, port):
            made = await cluster.enter_async_context(Relay(port))
            made.name = name
            return made

        database_relay = await relay("server-2's database", cluster.postgres.port)
        cluster.servers[1].options["env"]["ATFGRAPH_DATABASE_URL"] = cluster.postgres.url(port=database_relay.port)
        await cluster.start()
        relays = [await relay(name, cluster.nginx.port) for name in ("worker-1", "worker-2", "worker-3", "callers")]
        self._workers = [
            cluster.worker(
                each.name,
                "tests.chaos.node:app",
                "--capacity",
                _CAPACITY,
                "--warm-seconds",
                1,
                url=each.url,
                transport=transport,
            )
            for each, transport in zip(relays, ["auto", "auto", "http"], strict=False)
        ]
        await cluster.run(*self._workers)
        clients = [
            await cluster.enter_async_context(
                Client(relays[-1].url, cluster.api_key, transport=transport, reconnect_seconds=math.inf)
            )
            for transport in ("auto", "auto", "http")
        ]

        async def are_all_live():
            return [each.live_workers for each in await clients[0].discover("chaos.root")] == [len(self._workers)]

        await until(are_all_live, "the workers", seconds=90)
        self._load = Load(self.seed, clients)
        self._faults = Faults(cluster, self._workers, relays, database_relay, random.Random(f"{self.seed}/faults"))

    async def _strike(self, began, load):
        faults, chance, said_at = self._faults, random.Random(f"{self.seed}/pauses"), began
        moved_at, steps, kinds = began, 0, self.kinds or list(faults.kinds)
        async with asyncio.TaskGroup() as striking:
            for kind in itertools.chain(kinds if self.tour else (), itertools.repeat(None)):
                await asyncio.sleep(self.pause * chance.uniform(0.2, 1.8))
                now, count = time.monotonic(), faults.counts.total()
                if self._load.steps > steps:
                    moved_at, steps = now, self._load.steps
                is_enough = steps >= self.steps and count >= self.faults and now - began >= self.seconds
                if kind is None and (is_enough or load.done() or now - moved_at > _HOPELESS_SECONDS):
                    break
                striking.create_task(faults.strike(kind or faults.pick(kinds)))
                if now - said_at > 10:
                    self.say(f"{now - began:5.0f} s: {steps:,} steps, {count} faults")
                    said_at = now

    async def _settle(self, load):
        """Wait for as long as anything moves. The checker calls what is then left stuck."""
        postgres, moved_at, last = self._cluster.postgres, time.monotonic(), None
        busy = "SELECT (SELECT count(*) FROM runs_lease) + (SELECT count(*) FROM runs_queueentry), "
        busy += "(SELECT count(*) FROM runs_closing)"
        while time.monotonic() - moved_at < self.patience:
            if is_over := load.done():
                load.result()
            now = await asyncio.to_thread(postgres.sql, busy), self._load.steps
            if is_over and now[0] == [(0, 0)]:
                break
            if now != last:
                moved_at, last = time.monotonic(), now
            await asyncio.sleep(0.2)
        load.cancel()

    async def _check_permits(self):
        """Only a worker knows its permits, so they are counted by filling them all."""
        client, permits = self._load.clients[0], _CAPACITY * len(self._workers)
        await asyncio.gather(*(client.submit("chaos.occupy") for _ in range(permits)))
        deadline = time.monotonic() + self.patience
        while (running := len(await client.runs(target="chaos.occupy", status="running", limit=None))) < permits:
            if time.monotonic() > deadline:
                self.violations["permit left held"].append(f"only {running} of {permits} can be used")
                break
            await asyncio.sleep(0.1)

    def _check_processes(self):
        cluster = self._cluster
        for service in (*cluster.servers, cluster.beat, cluster.sweeper, *self._workers):
            if not service.is_running:
                self.violations["process died"].append(f"{service.name}: see {service.log_file}")
        for server in (*cluster.servers, *self._workers):
            for line in server.log_file.read_text(errors="replace").splitlines():
                if " ERROR " in line:
                    self.violations["error logged"].append(f"{server.name}: {line[:300]}")

    def _check_timing(self):
        faults, losses = self._faults.history, [timing.Loss(*row) for row in self._cluster.postgres.sql(timing.LOSSES)]
        self.resumptions = list(timing.resumptions(faults, losses, self.lease))
        if not self.is_timed:
            return
        for each in self.resumptions:
            if each.net > self.lease + timing.SLACK_SECONDS:
                self.violations["resumed late"].append(f"after {each.net:.2f} s, with {each.story}")
        survivors = {each.process.pid: each.name for each in self._workers}
        for case in dict.fromkeys(timing.needless_losses(faults, losses, self.lease, survivors)):
            self.violations["lease lost though its worker was back in time"].append(case)

    def summary(self):
        totals = self.totals
        lines = [
            f"Seed {self.seed}: {totals['steps']:,} steps and {totals['waits']:,} waits in {self.elapsed:.0f} s, "
            f"{self.struck.total()} faults, {sum(map(len, self.violations.values()))} violations.",
            f"  Runs: {_listed(totals, 'runs ')}",
            f"  Attempts made again: {_listed(totals, 'attempts ')}",
            f"  Faults: {_listed(self.struck, '')}",
        ]
        if self.resumptions:
            median = statistics.median(each.in_all for each in self.resumptions)
            longest = max(self.resumptions, key=lambda each: each.in_all)
            lines += [
                f"  From each of {len(self.resumptions)} kills of a worker until all its steps had started again, with "
                f"a lease of {self.lease:g} s: median {median:.2f} s",
                f"    Longest, less other faults: {max(each.net for each in self.resumptions):.2f} s",
                f"    Longest in all: {longest.in_all:.2f} s, with {longest.story}",
            ]
        for kind, cases in self.violations.items():
            lines += [f"  {kind.upper()}: {len(cases)}", *(f"    {case}" for case in cases[:5])]
        return "\n".join(lines)


def _logged(fault):
    return f"{time.strftime('%H:%M:%S', time.localtime(fault.began_at))} {fault.told_from(fault.began_at)}\n"


def _listed(counts, prefix):
    named = [(name.removeprefix(prefix), count) for name, count in counts.most_common() if name.startswith(prefix)]
    return ", ".join(f"{count:,} {name}" for name, count in named) or "none"
