"""Limiters and caches that the runs of one worker share."""

import asyncio
import contextlib

import pytest

from atfgraph import (
    ConflictError,
    HTTPChatModel,
    ModelRouter,
    RateLimiter,
    ResultCache,
    TraversalFailed,
    current_context,
    retry_rate_limited,
)
from atfgraph.controls import RateLimitPolicy
from atfgraph.testing import ScriptedModel
from tests.asking.fixtures import start, until_parked
from tests.support.waiting import forever, until

LEGS = [{"origin": "BNE", "destination": to} for to in ("SYD", "MEL", "SYD")]


@pytest.fixture
def priced(app):
    priced = []

    @app.skill
    async def price(origin: str, destination: str):
        priced.append(destination)
        return destination

    return priced


@pytest.mark.parametrize("capacity", [1, 2])
@pytest.mark.parametrize("control", ["limiter", "cache"])
async def test_ten_quotes_at_once_finish_on_a_small_worker(app, client, serve, priced, control, capacity):
    key = "node:quoter"
    limiter = RateLimiter(policies={key: RateLimitPolicy(rate=20, per=1.0, concurrency=2, max_pending=50)})
    cache = ResultCache(ttl=60.0, max_size=256)

    async def limited(leg):
        async with limiter.limit(key, timeout=5.0):
            return await app.traverse("price", **leg)

    async def cached(leg):
        return await cache.get_or_compute(tuple(leg.values()), lambda: app.traverse("price", **leg))

    @app.traversal()
    async def quote(legs: list[dict]):
        return await asyncio.gather(*map(limited if control == "limiter" else cached, legs))

    await serve(app, capacity=capacity)

    def once():
        return client.traverse(f"{app.name}.quote", {"legs": LEGS}, timeout=30)

    assert await asyncio.gather(*(retry_rate_limited(once) for _ in range(10))) == [["SYD", "MEL", "SYD"]] * 10
    assert len(priced) == (30 if control == "limiter" else 2)


async def test_steps_share_a_routers_limit(app, client, serve, fixture_model):
    limiter = RateLimiter(policies={"model:fast": RateLimitPolicy(concurrency=1)})
    app.model = ModelRouter(limiter=limiter, admission_timeout=10.0)
    app.model.register("fast", HTTPChatModel(fixture_model.url, "fixture-fast"))

    @app.skill
    async def answer():
        return ["".join([delta async for delta in app.ai_stream("A")]), await app.ai("B", model="fast:fixture-fast")]

    await serve(app, capacity=2)
    answers = await asyncio.gather(*(client.traverse(f"{app.name}.answer", timeout=20) for _ in range(10)))

    assert answers == [["You asked: A", "You asked: B"]] * 10
    assert (app.model.calls, limiter.stats("model:fast").peak_concurrency) == ({"fast": 20}, 1)


@pytest.mark.parametrize("ending", ["cancelled", "parked", "timed_out", "lease_lost"])
async def test_a_waiter_takes_over_when_the_calculating_step_ends(app, server, client, serve, priced, ending):
    cache, calculating, lose = ResultCache(), [], asyncio.Event()

    @app.skill
    async def stuck():
        await forever()

    async def never():
        calculating.append(1)
        if ending == "lease_lost":
            await lose.wait()
            await app.progress("Too late")
        await (app.wait_for("never") if ending == "parked" else app.call("stuck"))

    @app.traversal(timeout_seconds=0.7 if ending == "timed_out" else 60, max_recoveries=0)
    async def first():
        return await cache.get_or_compute("key", never)

    @app.traversal
    async def second():
        async def compute():
            return [current_context().step_id, await app.call("price", **LEGS[0])]

        return await cache.get_or_compute("key", compute)

    worker = await serve(app)
    worker.warm.most = 0  # Only a crowded worker parks a handler in the middle of a factory.
    doomed = await client.submit(f"{app.name}.first")
    await until(lambda: calculating, "the calculation")
    waiter = await client.submit(f"{app.name}.second")
    if ending == "parked":
        await until_parked(server, doomed)
    elif ending != "timed_out":
        await until(lambda: is_waiting(waiter), "the second run to wait")
        if ending == "cancelled":
            await doomed.cancel()
        else:
            server.sql("UPDATE runs_lease SET token = gen_random_uuid() WHERE step_id = %s", doomed.id)
            lose.set()

    assert await waiter.result(timeout=20) == [waiter.id, "SYD"]
    assert [step.status for step in (await waiter.path()).items] == ["completed"] * 2
    await doomed.cancel()


async def is_waiting(handle):
    return (await handle.get()).status == "waiting"


@pytest.mark.parametrize("ending", ["raises", "returns", "is reading"])
async def test_a_stream_that_a_handler_left_open_gives_back_its_permit(app, host, ending):
    limiter, kept, has_ended = RateLimiter(default=RateLimitPolicy(concurrency=1)), [], asyncio.Event()

    class Hesitant(ScriptedModel):
        async def stream(self, *args, **options):
            async for delta in super().stream(*args, **options):
                yield delta
                await has_ended.wait()

    app.model = ModelRouter(limiter=limiter)
    app.model.register("main", Hesitant("One two three"))

    @app.skill
    async def peek():
        kept.append(app.ai_stream("One two three"))
        await anext(kept[0])
        assert limiter.stats("model:main").active == 1
        if ending == "raises":
            raise ValueError("That will not do.")
        if ending == "is reading":
            kept.append(asyncio.create_task(anext(kept[0])))
            await asyncio.sleep(0)

    with pytest.raises(TraversalFailed, match="will not do") if ending == "raises" else contextlib.nullcontext():
        await (await start(host, app, "peek")).result()
    has_ended.set()

    await until(lambda: limiter.stats("model:main").active == 0, "the permit")
    # The text that was read must not pass for the whole.
    with pytest.raises(asyncio.CancelledError if ending == "is reading" else ConflictError):
        await (kept[1] if ending == "is reading" else anext(kept[0]))
