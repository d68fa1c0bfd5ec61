"""What each feature costs, beside runs that do not use it."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator

import psutil

from atfgraph import Client
from atfgraph.wire import operations as ops
from atfgraph.wire.access import CreateKey
from atfgraph.wire.policies import AccessPolicy, RatePolicy
from benchmarks.rig import Rig, Row, each, mebibytes, median_ms, per_second, rate_of, rig

_NO_VACUUM = "SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'autovacuum worker'"


async def _ratio(one: Rig, other: Rig, rounds: int = 9) -> tuple[float, float]:
    """Throughput of both, in turns, since this machine's speed drifts by more than the difference."""
    pairs = [
        (await per_second(one.noop, seconds=0.5), await per_second(other.noop, seconds=0.5)) for _ in range(rounds)
    ]
    return statistics.median(first for first, _ in pairs), statistics.median(second for _, second in pairs)


async def _share_of_a_core(processes: list[psutil.Process], seconds: float = 20) -> float:
    """A process that ends meanwhile, as autovacuum's do, is counted among its parent's children."""

    def used() -> float:
        return sum(sum(each.cpu_times()[:4]) for each in processes if each.is_running())

    before = used()
    await asyncio.sleep(seconds)
    return 100 * (used() - before) / seconds


async def policies(quick: bool) -> AsyncIterator[Row]:
    async with rig() as plain, rig() as bench, contextlib.AsyncExitStack() as stack:
        admin = bench.client
        await each(lambda n: admin.request(ops.CREATE_KEY, CreateKey(f"k{n}", "caller")), 1000, 16)
        await each(
            lambda n: admin.request(ops.ADD_POLICY, AccessPolicy(f"p{n}", "deny", f"key:k{n}*", f"other{n}.*")),
            1000,
            16,
        )
        key = await admin.request(ops.CREATE_KEY, CreateKey("shop", "caller"))
        bench.client = await stack.enter_async_context(Client(api_key=key.key))
        loaded, empty = await _ratio(bench, plain)
        yield Row(
            "a caller's key among 1,000 keys and 1,000 policies", loaded, "runs/s", "an admin on a new server", empty
        )


async def rates(quick: bool) -> AsyncIterator[Row]:
    count = 10_000 if quick else 100_000
    async with rig() as bench:
        client = bench.client
        await client.request(ops.ADD_RATE_POLICY, RatePolicy("shared", target="bench.noop", rate=200, shared=True))
        key = await client.request(ops.CREATE_KEY, CreateKey("other", "caller"))
        backlog = await client.submit("bench.fan_out", {"count": count})
        await bench.until(f"SELECT step_count > {count} FROM runs_step WHERE id = '{backlog.id}'")
        await asyncio.sleep(8)  # The first seconds may spend the burst.
        released = bench.value(
            f"SELECT count(*) / 5.0::float8 FROM runs_step WHERE parent_id = '{backlog.id}' "
            "AND started_at > now() - interval '5 s'"
        )
        yield Row(f"{count:,} children under a shared rate", released, "children/s", "that rate", 200)
        async with Client(api_key=key.key) as other:
            waited = await median_ms(lambda n: other.traverse("bench.fan_out", {"count": 1}), 20)
        yield Row("another caller's child meanwhile", waited, "ms")
        await backlog.cancel()


async def sessions(quick: bool) -> AsyncIterator[Row]:
    async with rig() as bench:
        client = bench.client
        hop, read, write = [
            1000 * await client.traverse("bench.repeat", {"what": what, "count": 1000})
            for what in ("hop", "read", "write")
        ]
        yield Row("memory read", read, "ms", "a hop", hop)
        yield Row("memory write", write, "ms", "a hop", hop)
        plain_rates, turn_rates = [], []
        for batch in range(3):
            plain_rates.append(await rate_of(bench.noop))
            turn_rates.append(await rate_of(lambda n, b=batch: client.traverse("bench.noop", session_id=f"{b}-{n}")))
        plain = statistics.median(plain_rates)
        yield Row("10,000 sessions with a turn each", statistics.median(turn_rates), "runs/s", "plain runs", plain)
        await client.submit("bench.wait", session_id="busy")
        await each(lambda n: client.submit("bench.noop", session_id="busy"), 10_000)
        yield Row(
            "beside 10,000 turns queued in one session", await bench.throughput(), "runs/s", "without them", plain
        )


async def parking(quick: bool) -> AsyncIterator[Row]:
    count = 10_000 if quick else 100_000
    async with rig() as plain, rig(worker=False) as bench:
        client, worker = bench.client, await bench.add_worker("--warm-seconds", "1")

        async def park(more: int, total: int) -> float:
            await each(lambda n: client.submit("bench.wait", {"n": n}), more)
            await bench.until(f"SELECT count(*) = {total} FROM runs_queueentry WHERE hold = 'parked'")
            return mebibytes(worker)

        early = await park(count // 10, count // 10)
        yield Row(
            f"worker's memory with {count:,} runs parked",
            await park(count - count // 10, count),
            "MiB",
            "a tenth of them",
            early,
        )
        await asyncio.sleep(15)
        await bench.until(_NO_VACUUM)  # Of what has just been written.
        server, database = await asyncio.gather(
            _share_of_a_core([bench.process]), _share_of_a_core(bench.process.children(recursive=True))
        )
        yield Row("idle server beside them", server, "% of a core")
        yield Row("its database", database, "% of a core")
        loaded, empty = await _ratio(bench, plain)
        yield Row("throughput beside them", loaded, "runs/s", "a new server", empty)

        delays = []
        for run in await client.runs(target="bench.wait", limit=30):
            sent = time.time()
            await client.handle(run.id).signal("go")
            delays.append(await client.handle(run.id).result() - sent)
        yield Row("from a signal to its parked handler", 1000 * statistics.median(delays), "ms")
        late = await asyncio.gather(*(client.traverse("bench.nap", {"seconds": 2 + n / 10}) for n in range(20)))
        yield Row("latest of 20 parked timers", 1000 * max(late), "ms late")
