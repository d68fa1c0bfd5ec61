"""A ResultCache calculates each value once while it is fresh."""

import asyncio
import gc
import sys
import threading
import time
from dataclasses import dataclass

import pytest
import uvloop

from atfgraph.attempt.attempt import running
from atfgraph.controls import CacheStats, ResultCache
from atfgraph.errors import ConflictError, TraversalCancelled, TraversalFailed
from tests.controls.simulation import Step, simulated, start


def after(seconds, outcome):
    async def factory():
        await asyncio.sleep(seconds)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return factory


@simulated
async def test_a_duplicate_leg_is_priced_once_and_a_repeat_is_a_hit():
    cache, priced = ResultCache(ttl=60.0, max_size=256), []

    async def quote(destination):
        async def compute():
            priced.append(destination)
            return await asyncio.sleep(1, {"to": destination})

        return await cache.get_or_compute(("price", destination), compute)

    assert await asyncio.gather(*map(quote, ["SYD", "MEL", "SYD"])) == [{"to": "SYD"}, {"to": "MEL"}, {"to": "SYD"}]
    assert await quote("MEL") == {"to": "MEL"}
    assert priced == ["SYD", "MEL"]
    assert cache.stats == CacheStats(hits=1, misses=2, shared=1)


@simulated
async def test_a_value_lasts_300_seconds_from_when_it_was_ready_however_often_it_is_read():
    cache = ResultCache()
    await cache.get_or_compute("k", after(50, "old"))

    await asyncio.sleep(299)
    assert await cache.get_or_compute("k", lambda: "new") == "old"
    await asyncio.sleep(1)
    assert "k" not in cache
    assert await cache.get_or_compute("k", lambda: "new") == "new"


@simulated
async def test_a_value_can_have_a_lifetime_of_its_own():
    cache = ResultCache(ttl=None)
    await cache.get_or_compute("brief", str, ttl=1)
    cache.set("lasting", 1)
    await asyncio.sleep(10**6)

    assert cache.keys() == ["lasting"]


def test_the_least_recently_used_value_makes_room():
    cache = ResultCache(max_size=2)
    cache.set("a", 1)
    cache.set("b", 2)
    cache.get("a")
    cache.set("c", 3)

    assert (cache.keys(), cache.get("b", "gone"), cache.stats.evictions) == (["a", "c"], "gone", 1)


async def test_none_is_a_value_like_any_other():
    cache = ResultCache()
    await cache.get_or_compute("k", lambda: None)

    assert await cache.get_or_compute("k", lambda: "again") is None


@pytest.mark.parametrize("plain", [True, False])
@simulated
async def test_nobody_can_change_what_another_caller_gets(plain):
    @dataclass
    class Fare:
        seats: list

    def make():
        return [{"seats": [1]} if plain else Fare([1])]

    cache, original = ResultCache(), make()

    async def read_then_spoil():
        value = await cache.get_or_compute("k", after(1, original))
        assert value == make()
        assert value is not original
        (value[0]["seats"] if plain else value[0].seats).append(2)

    await asyncio.gather(read_then_spoil(), read_then_spoil())
    original.clear()
    await read_then_spoil()
    assert cache.get("k") == make()


def test_a_copy_keeps_its_types_and_cycles():
    value = [(1,), {2}, bytearray(b"3"), 10**5000, "\ud800"]
    value.append(value)
    cache = ResultCache()
    cache.set("k", value)

    copy = cache.get("k")
    assert [(type(item), item) for item in copy[:-1]] == [(type(item), item) for item in value[:-1]]
    assert copy[-1] is copy


@pytest.mark.parametrize(
    ("outcome", "error"),
    [
        *((error, type(error)) for error in [KeyError(), TraversalFailed(), TraversalCancelled(), ConflictError()]),
        pytest.param(threading.Lock(), TypeError, id="a value that cannot be copied"),
    ],
)
@simulated
async def test_a_factory_error_reaches_every_waiter_and_is_not_cached(outcome, error):
    cache = ResultCache()
    calls = [Step().spawn(cache.get_or_compute("k", factory)) for factory in (after(1, outcome), str, str)]

    assert [type(raised) for raised in await asyncio.gather(*calls, return_exceptions=True)] == [error] * 3
    assert await cache.get_or_compute("k", lambda: "fine") == "fine"


@pytest.mark.parametrize(
    ("error", "step_cancelled"),
    [
        (asyncio.CancelledError(), False),
        (ConflictError(code="lease_lost"), False),
        (ExceptionGroup("from a task group", [ConflictError(code="lease_lost")]), False),
        (ConflictError(), True),
        (TraversalCancelled(), True),
    ],
)
@simulated
async def test_one_waiter_takes_over_in_its_own_context_when_the_calculating_step_ends(error, step_cancelled):
    cache, ending, heir, calculated_in = ResultCache(), Step(), Step(), []

    async def factory():
        calculated_in.append((running.get(), asyncio.current_task()))
        return await asyncio.sleep(1, "value")

    first = await ending.start(cache.get_or_compute("k", after(1, error)))
    waiters = [await step.start(cache.get_or_compute("k", factory)) for step in (heir, Step())]
    ending.is_cancelled = step_cancelled

    assert await asyncio.gather(*waiters) == ["value", "value"]
    assert calculated_in == [(heir, waiters[0])]
    with pytest.raises(type(error)):
        await first


@simulated
async def test_a_waiter_that_cannot_resume_does_not_hold_up_the_takeover():
    cache, stuck = ResultCache(), Step()
    stuck.may_resume.clear()
    first = await start(cache.get_or_compute("k", after(1, "first")))
    slow = await stuck.start(cache.get_or_compute("k", lambda: "slow"))
    ready = await start(cache.get_or_compute("k", lambda: "ready"))

    first.cancel()
    assert await ready == "ready"
    stuck.may_resume.set()
    assert await slow == "ready"


@simulated
async def test_a_cancelled_waiter_disturbs_nobody():
    cache = ResultCache()
    first, cancelled, last = [await start(cache.get_or_compute("k", after(1, number))) for number in range(3)]
    cancelled.cancel()

    assert await asyncio.gather(first, last) == [0, 0]


@simulated
async def test_a_step_frees_its_worker_permit_only_to_wait_for_another_caller():
    cache, steps = ResultCache(), [Step(), Step(), Step()]
    await asyncio.gather(*(step.spawn(cache.get_or_compute("k", after(1, "value"))) for step in steps[:2]))
    await steps[2].spawn(cache.get_or_compute("k", str))

    assert [step.waits.count for step in steps] == [0, 1, 0]


@pytest.mark.parametrize(
    ("change", "kept"),
    [(lambda cache: cache.delete("k"), None), (ResultCache.clear, None), (lambda cache: cache.set("k", "new"), "new")],
)
@simulated
async def test_a_change_made_during_a_calculation_is_not_undone_by_it(change, kept):
    cache = ResultCache()
    calls = [await start(cache.get_or_compute("k", after(1, "stale"))) for _ in range(2)]
    change(cache)

    assert await asyncio.gather(*calls) == ["stale", "stale"]
    assert cache.get("k") == kept


async def test_a_factory_that_asks_for_its_own_key_fails_instead_of_hanging():
    cache = ResultCache()

    with pytest.raises(RuntimeError, match="key that it is calculating"):
        await cache.get_or_compute("k", lambda: cache.get_or_compute("k", str))


@pytest.mark.parametrize("look", [len, ResultCache.keys])
@simulated
async def test_len_and_keys_sweep_expired_values(look):
    cache = ResultCache(ttl=1)
    cache.set("k", 1)
    await asyncio.sleep(2)

    assert cache.stats.expirations == 0
    assert not look(cache)
    assert cache.stats.expirations == 1


async def expires_unread(cache):
    before = cache.stats.expirations
    cache.set(time.monotonic(), "value", ttl=1)
    await asyncio.sleep(100)
    return cache.stats.expirations > before


@simulated
async def test_background_expiry_runs_between_start_and_stop():
    cache = ResultCache(ttl=1)
    cache.start()
    await cache.start()
    assert await expires_unread(cache)
    await cache.stop()
    assert not await expires_unread(cache)


@simulated
async def test_background_expiry_runs_inside_async_with():
    async with ResultCache(sweep_seconds=5) as cache:
        assert await expires_unread(cache)
    assert not await expires_unread(cache)


async def test_background_expiry_belongs_to_the_loop_that_started_it():
    async def stop():
        await cache.stop()

    async with ResultCache() as cache:
        with pytest.raises(RuntimeError, match="loop that started it"):
            await asyncio.to_thread(asyncio.run, stop())


def test_background_expiry_can_start_again_once_its_loop_has_ended():
    cache = ResultCache(ttl=1)

    @simulated
    async def invocation():
        cache.start()
        assert await expires_unread(cache)

    invocation()
    invocation()


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_cache_made_without_a_loop_serves_one_loop_after_another(run):
    cache = ResultCache()

    async def invocation(name):
        return await asyncio.gather(*(cache.get_or_compute(key, after(0, name)) for key in ("warm", name, name)))

    assert [run(invocation(name)) for name in "ab"] == [["a", "a", "a"], ["a", "b", "b"]]


def test_a_calculation_left_in_a_closed_loop_does_not_hold_up_the_next():
    cache, abandoned = ResultCache(), asyncio.new_event_loop()
    abandoned.set_exception_handler(lambda *_: None)
    for _ in range(2):
        abandoned.run_until_complete(start(cache.get_or_compute("k", after(3600, "never"))))
    abandoned.close()

    assert asyncio.run(cache.get_or_compute("k", lambda: "value")) == "value"
    gc.collect()
    assert cache.get("k") == "value"


async def test_a_million_keys_leave_bounded_state():
    cache = ResultCache()
    blocks = sys.getallocatedblocks()

    for number in range(1_000_000):
        if number % 20:
            cache.set(number, "value")
        else:
            await cache.get_or_compute(number, str)

    assert len(cache) == 1024
    assert sys.getallocatedblocks() - blocks < 20_000


@pytest.mark.parametrize("argument", ["ttl", "max_size", "sweep_seconds"])
@pytest.mark.parametrize("value", [0, -1, "5"])
def test_a_senseless_setting_is_refused_by_name(argument, value):
    with pytest.raises((TypeError, ValueError), match=f"{argument} must be"):
        ResultCache(**{argument: value})


async def test_a_value_given_in_place_of_a_factory_is_refused():
    with pytest.raises(TypeError, match="factory must be a function"):
        await ResultCache().get_or_compute("k", {"price": 1})
