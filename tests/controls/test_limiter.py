"""A RateLimiter keeps each key within its policy."""

import asyncio
import contextlib
import gc
import math
import sys
import time

import pytest
import uvloop

from atfgraph.controls import RateLimiter, RateLimitExceeded, RateLimitPolicy, RateLimitStats
from tests.controls.simulation import Step, settle, simulated, start
from tests.support.waiting import until


def limiter_of(**policy):
    return RateLimiter(RateLimitPolicy(**policy))


async def admission_times(limiter, calls):
    return await asyncio.gather(*(limiter.run("k", time.monotonic) for _ in range(calls)))


async def free_permits(limiter, key, most=20):
    for taken in range(most):
        try:
            await limiter.acquire(key, timeout=0)
        except RateLimitExceeded:
            return taken
    return most


@pytest.mark.parametrize(
    ("policy", "times"),
    [
        ({"rate": 2}, [0, 0, 0.5, 1]),
        ({"rate": 2, "per": 60}, [0, 0, 30, 60]),
        ({"rate": 10, "burst": 1}, [0, 0.1, 0.2, 0.3]),
        ({"rate": 1, "burst": 3}, [0, 0, 0, 1]),
        ({"rate": 0.5}, [0, 2, 4, 6]),
    ],
)
@simulated
async def test_a_burst_passes_at_once_and_the_rest_at_the_rate(policy, times):
    assert await admission_times(limiter_of(**policy), 4) == pytest.approx(times)


@simulated
async def test_an_unused_key_saves_up_no_more_than_its_burst():
    limiter = limiter_of(rate=1, burst=2)
    await admission_times(limiter, 2)
    await asyncio.sleep(100)

    assert await admission_times(limiter, 3) == pytest.approx([100, 100, 101])


@simulated
async def test_a_call_needs_both_a_token_and_room_to_run():
    limiter = limiter_of(rate=1, burst=1, concurrency=1)

    async def call(seconds):
        async with limiter.limit("k"):
            return await asyncio.sleep(seconds, time.monotonic())

    assert await asyncio.gather(call(5), call(0), call(0)) == pytest.approx([0, 5, 6])


@pytest.mark.parametrize(
    ("key", "permits"),
    [("node:slow", 1), ("node:eu:a", 2), ("node:fast", 3), ("node:slow:x", 3), ("node:", 3), ("node", 4), ("", 4)],
)
async def test_the_most_specific_policy_applies(key, permits):
    policies = {"node:slow": 1, "node:eu:": 2, "node:": 3}
    limiter = RateLimiter(
        default=RateLimitPolicy(concurrency=4),
        policies={name: RateLimitPolicy(concurrency=limit) for name, limit in policies.items()},
    )

    assert await free_permits(limiter, key) == permits


async def test_keys_under_one_prefix_each_have_their_own_limit():
    limiter = RateLimiter(policies={"node:": RateLimitPolicy(concurrency=2)})

    assert [await free_permits(limiter, key) for key in ("node:a", "node:b")] == [2, 2]


async def test_a_key_with_no_policy_is_unlimited():
    limiter = RateLimiter(policies={"node:": RateLimitPolicy(concurrency=1)})

    assert await free_permits(limiter, "model:fast", most=1000) == 1000
    assert limiter.stats("model:fast").admitted == 1000


@simulated
async def test_a_newcomer_cannot_take_the_permit_freed_for_a_waiter():
    limiter, order = limiter_of(concurrency=1), []
    await limiter.acquire("k")
    for name in ("first", "second"):
        await start(limiter.run("k", order.append, name))

    limiter.release("k")
    await limiter.run("k", order.append, "newcomer")

    assert order == ["first", "second", "newcomer"]


@simulated
async def test_a_full_queue_refuses_at_once_and_says_when_to_come_back():
    limiter = limiter_of(rate=1, per=10, max_pending=1)
    await limiter.acquire("k")
    await start(limiter.acquire("k"))

    with pytest.raises(RateLimitExceeded, match=r'"k".*queue is full') as refused:
        await limiter.acquire("k")

    assert (refused.value.key, refused.value.retry_after) == ("k", pytest.approx(20))


@simulated
async def test_a_wait_ends_at_its_timeout():
    limiter = limiter_of(concurrency=1)
    await limiter.acquire("k")

    with pytest.raises(RateLimitExceeded, match="timed out after 5 s") as refused:
        async with limiter.limit("k", timeout=5.0):
            pytest.fail("admitted past the limit")

    assert (time.monotonic(), refused.value.retry_after, limiter.stats("k").pending) == (5, None, 0)


@pytest.mark.parametrize("order", [("cancel", "release"), ("release", "cancel")])
@simulated
async def test_a_cancelled_waiter_passes_its_turn_on(order):
    limiter = limiter_of(concurrency=1)
    await limiter.acquire("k")
    cancelled = await start(limiter.acquire("k"))
    behind = await start(limiter.run("k", str, "ran"))

    actions = {"cancel": cancelled.cancel, "release": lambda: limiter.release("k")}
    for action in order:
        actions[action]()

    assert await behind == "ran"
    assert cancelled.cancelled()
    assert await free_permits(limiter, "k") == 1


@simulated
async def test_run_holds_a_permit_until_the_call_ends_however_it_ends():
    limiter = limiter_of(concurrency=1)

    async def divide(a, *, by):
        await settle()
        assert limiter.stats("k").active == 1
        return a / by

    assert await limiter.run("k", divide, 6, by=3) == 2
    with pytest.raises(ZeroDivisionError):
        await limiter.run("k", divide, 6, by=0)
    assert limiter.stats("k").active == 0


async def test_a_permit_cannot_be_released_twice():
    limiter = limiter_of(concurrency=1)
    await limiter.acquire("k")
    limiter.release("k")

    with pytest.raises(RuntimeError, match='No permit is held for "k"'):
        limiter.release("k")


@simulated
async def test_stats_count_what_became_of_each_call():
    limiter = limiter_of(concurrency=2, max_pending=3)
    assert limiter.stats("k") == RateLimitStats()
    calls = [await start(limiter.acquire("k", timeout)) for timeout in (None, None, None, 1, math.inf, None)]
    calls[2].cancel()
    await asyncio.sleep(2)

    assert limiter.stats("k") == RateLimitStats(
        admitted=2, refused=1, timed_out=1, cancelled=1, active=2, pending=1, peak_concurrency=2, peak_pending=3
    )
    assert [type(calls[index].exception()) for index in (3, 5)] == [RateLimitExceeded] * 2


@simulated
async def test_a_step_frees_its_worker_permit_only_if_it_has_to_wait():
    limiter = limiter_of(concurrency=1)
    holder, waiter = Step(), Step()
    await holder.start(limiter.acquire("k"))
    waited = await waiter.start(limiter.acquire("k"))
    assert (holder.waits.count, waiter.is_waiting) == (0, True)

    limiter.release("k")
    await waited
    assert not waiter.is_waiting


@simulated
async def test_a_step_cancelled_while_it_waits_to_resume_keeps_no_permit():
    limiter, step = limiter_of(concurrency=1), Step()
    step.may_resume.clear()
    await limiter.acquire("k")
    waiter = await step.start(limiter.acquire("k"))
    limiter.release("k")
    await settle()

    waiter.cancel()
    await settle()

    assert await free_permits(limiter, "k") == 1


@simulated
async def test_the_wait_to_resume_does_not_count_against_the_timeout():
    limiter = limiter_of(concurrency=1)
    await limiter.acquire("k")
    waiter = await Step(resume_seconds=60).start(limiter.run("k", str, "ran", timeout=1))
    limiter.release("k")

    assert await waiter == "ran"


async def test_a_million_keys_leave_bounded_state_and_other_limits_intact():
    hourly = RateLimitPolicy(rate=1, per=3600)
    limiter = RateLimiter(policies={"user:": hourly, "report:": hourly})
    await limiter.run("report:daily", str)
    await limiter.acquire("user:held")
    blocks = sys.getallocatedblocks()

    for number in range(1_000_000):
        await limiter.acquire(key := f"user:{number}")
        limiter.release(key)

    assert sys.getallocatedblocks() - blocks < 200_000
    assert [await free_permits(limiter, key) for key in ("report:daily", "user:held", "user:999999")] == [0, 0, 0]


async def test_a_key_that_keeps_being_refused_is_not_forgotten():
    limiter = RateLimiter(RateLimitPolicy(rate=1, per=3600), max_idle_keys=2)
    await limiter.run("eager", str)

    for number in range(10):
        await limiter.run(f"other:{number}", str)
        assert await free_permits(limiter, "eager") == 0


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_limiter_made_without_a_loop_serves_one_loop_after_another(run):
    limiter = limiter_of(rate=500, burst=1, concurrency=1)

    for _ in range(3):
        run(admission_times(limiter, 3))

    assert limiter.stats("k").admitted == 9


def test_waiters_of_a_closed_loop_do_not_hold_up_the_next():
    limiter = limiter_of(concurrency=1, max_pending=1)
    abandoned = asyncio.new_event_loop()
    abandoned.set_exception_handler(lambda *_: None)
    abandoned.run_until_complete(limiter.acquire("k"))
    waiter = abandoned.run_until_complete(start(limiter.acquire("k")))
    abandoned.close()

    async def next_call():
        asyncio.get_running_loop().call_soon(limiter.release, "k")
        return await limiter.run("k", str, "ran")

    assert asyncio.run(next_call()) == "ran"
    del waiter
    gc.collect()
    assert limiter.stats("k").active == 0


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({}, "neither rate nor concurrency"),
        ({"rate": -1}, "rate must be .* above 0, not -1"),
        ({"rate": 0}, "rate must be"),
        ({"rate": math.nan}, "rate must be"),
        ({"rate": "5"}, "rate must be a number"),
        ({"rate": 1, "per": 0}, "per must be"),
        ({"rate": 1, "burst": 0}, "burst must be at least 1"),
        ({"concurrency": 1, "burst": 2}, "burst has no effect without a rate"),
        ({"concurrency": 1.5}, "concurrency must be a whole number"),
        ({"concurrency": 1, "max_pending": -1}, "max_pending must be at least 0"),
    ],
)
def test_a_senseless_policy_is_refused_by_name(policy, message):
    with pytest.raises((TypeError, ValueError), match=message):
        RateLimitPolicy(**policy)


async def test_senseless_arguments_are_refused_by_name():
    with pytest.raises(TypeError, match="policies="):
        RateLimiter({"k": RateLimitPolicy(rate=1)})
    with pytest.raises(TypeError, match="'k' to 5"):
        RateLimiter(policies={"k": 5})
    with pytest.raises(TypeError, match="key must be a string"):
        await RateLimiter().acquire(5)
    with pytest.raises(ValueError, match="timeout must be"):
        await RateLimiter().acquire("k", timeout=-1)


async def test_sync_handlers_share_a_limiter_from_their_threads(app, serve, client):
    limiter, given_up = RateLimiter(RateLimitPolicy(concurrency=1)), []

    async def give_up_once_and_then_wait():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(limiter.acquire("key"), 0.01)
        given_up.append(None)
        await limiter.run("key", asyncio.sleep, 0.01)

    app.skill("work")(lambda: asyncio.run(give_up_once_and_then_wait()))
    await serve(app)
    await limiter.acquire("key")
    results = asyncio.gather(*(client.traverse(f"{app.name}.work") for _ in range(3)))
    await until(lambda: len(given_up) == 3 and limiter.stats("key").pending == 3, "three to be waiting")
    limiter.release("key")

    await results
    stats = limiter.stats("key")
    assert (stats.admitted, stats.active, stats.pending, stats.peak_concurrency) == (4, 0, 0, 1)
