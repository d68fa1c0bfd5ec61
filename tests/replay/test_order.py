"""A replay sees outcomes and its own timers in their first order, and a strict one makes no other call."""

import asyncio
import contextlib
import time
from asyncio import as_completed

import anyio
import pytest

from atfgraph import TraversalFailed
from atfgraph.controls import RateLimiter, RateLimitPolicy
from atfgraph.testing import Sandbox
from tests.asking.fixtures import until_parked
from tests.replay.conftest import crash_once, plain_io
from tests.support.waiting import until, until_steps


@pytest.mark.parametrize("delay", ["plain I/O", "turns of the loop"])
async def test_a_race_keeps_its_winner(app, replayed, passes, booked, delay):
    async def handler():
        is_replay, order, has_won = passes.enter(), [], asyncio.Event()

        async def train():
            await plain_io(0.3 * is_replay * (delay == "plain I/O"))
            value = await app.call("echo", value="train")
            for _ in range(3000 * (delay != "plain I/O")):
                await asyncio.sleep(0)
            order.append(value)
            has_won.set()

        async def flight():
            await (asyncio.sleep(0) if is_replay else has_won.wait())
            order.append(await app.call("echo", value="flight"))

        await asyncio.gather(train(), flight())
        await app.call("book", what=order[0])
        await app.wait_for("go")
        return order

    assert (await replayed(handler), booked, passes.count) == (["train", "flight"], ["train"], 2)


@pytest.mark.parametrize("timer", ["wait", "timeout", "wait_for", "move_on_after", "sleep"])
async def test_a_timer_that_beat_a_child_beats_it_again_at_once(app, replayed, passes, booked, timer):
    released = asyncio.Event()
    app.skill(name="slow")(lambda: released.wait())

    async def handler():
        seconds = 3600 if passes.enter() else 0.05
        quote = asyncio.create_task(app.call("slow"))
        with contextlib.suppress(TimeoutError), anyio.move_on_after(seconds if timer == "move_on_after" else None):
            async with asyncio.timeout(seconds if timer == "timeout" else None):
                racers = [quote, asyncio.create_task(asyncio.sleep(seconds))] if timer == "sleep" else [quote]
                waiting = asyncio.wait(
                    racers, timeout=seconds if timer == "wait" else None, return_when="FIRST_COMPLETED"
                )
                await asyncio.wait_for(waiting, seconds if timer == "wait_for" else None)
        await app.call("book", what="quoted" if quote.done() else "fallback")
        released.set()
        await quote
        await app.wait_for("go")

    await replayed(handler)
    assert (booked, passes.count) == (["fallback"], 2)


async def test_as_completed_starts_its_coroutines_in_the_same_order(app, replayed, booked):
    async def handler():
        one_at_a_time = asyncio.Lock()

        async def book(what):
            async with one_at_a_time:
                return await app.call("book", what=what)

        order = [await each for each in as_completed([book(n) for n in range(8)])]
        await app.wait_for("go")
        return order

    assert await replayed(handler) == booked == list(range(8))


async def test_a_timeout_over_a_wait_keeps_its_deadline_and_wakes_a_parked_handler(app, server, client, serve, passes):
    @app.traversal
    async def main():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3600 if passes.enter() else 1.5):
                return await app.wait_for("reply")
        return "reminded"

    await serve(app, warm_seconds=0.05)
    handle = await client.submit(f"{app.name}.main")
    await until_parked(server, handle)

    assert (await handle.result(timeout=20), passes.count) == ("reminded", 2)
    assert [step.status for step in (await handle.path(waits=True)).items] == ["completed", "cancelled"]


@pytest.mark.parametrize("is_in_time", [True, False])
async def test_an_answer_and_an_overdue_timer_are_delivered_in_the_order_of_their_times(
    app, server, client, serve, is_in_time
):
    deadlines = []

    @app.traversal
    async def main():
        deadlines.append(time.time() + 2)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                return await app.wait_for("reply")
        return "too late"

    worker = await serve(app)
    handle = await client.submit(f"{app.name}.main")
    await until_steps(handle, 2, waits=True)
    await worker.__aexit__()
    await until(lambda: is_in_time or time.time() > deadlines[0] + 0.1, "the deadline")
    await handle.signal("reply", "in time")
    await until(lambda: time.time() > deadlines[0] + 0.1, "the deadline")
    await serve(app)

    assert await handle.result(timeout=20) == ("in time" if is_in_time else "too late")


async def test_the_sandbox_skips_to_a_handlers_own_timeout(app):
    @app.traversal
    async def main():
        with anyio.move_on_after(3600):
            await app.sleep(86_400)
            return "rested"
        return "woken"

    async with Sandbox(app) as box:
        assert await box.run(f"{app.name}.main") == "woken"


async def test_a_ticker_is_replayed_tick_for_tick_from_a_short_tape(app, server, client, serve, passes):
    @app.traversal
    async def main():
        seconds, ticks = 3600 if passes.enter() else 0.001, 0
        reply = asyncio.create_task(app.wait_for("never"))
        while ticks < 600:
            await asyncio.sleep(seconds)
            ticks += 1
        await asyncio.gather(app.wait_for("go"), asyncio.wait([reply], timeout=0.01))
        return ticks

    await serve(app, warm_seconds=0.05)
    handle = await client.submit(f"{app.name}.main")
    await until_parked(server, handle)
    stored = server.value("SELECT sum(length(body)) FROM runs_record WHERE step_id = %s", handle.id)
    await handle.signal("go")

    assert (await handle.result(timeout=20), passes.count) == (600, 2)
    assert stored < 15_000  # An entry for each tick would take four times that.


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (lambda app: app.call("book", what="Terms. " * 900 + "Friday"), r"book with ….*Friday.*with ….*Monday"),
        (lambda app: app.call("echo", value=1), r"a call of \w+\.echo where it had made a call of \w+\.book"),
        (lambda app: app.once("other", print), 'the once call "other" where it had made a call of'),
    ],
    ids=["input", "target", "kind"],
)
async def test_after_a_wait_another_call_fails_before_it_starts(app, replayed, passes, booked, second, words):
    async def handler():
        await (second(app) if passes.enter() else app.call("book", what="Terms. " * 900 + "Monday"))
        await app.wait_for("go")

    with pytest.raises(TraversalFailed, match=words) as failure:
        await replayed(handler, max_attempts=3)
    assert (failure.value.code, len(booked)) == ("replay_diverged", 1)


async def test_after_a_wait_a_handler_may_not_end_without_a_call_that_it_made(app, replayed, passes, booked):
    async def handler():
        if not passes.enter():
            await app.call("book", what="first")
        await app.wait_for("go")

    with pytest.raises(TraversalFailed, match=r"ended without a call of \w+\.book"):
        await replayed(handler)


@pytest.mark.parametrize("rows", ["cd", "bc", "xabc", "b"])
@pytest.mark.parametrize("shape", ["loop", "gather", "semaphore", "once"])
async def test_after_a_crash_changed_rows_get_their_own_results_and_a_later_replay_holds_to_those(
    app, client, server, serve, passes, booked, shape, rows
):
    async def send(row):
        return await (
            app.once("book", lambda: booked.append(row) or row) if shape == "once" else app.call("book", what=row)
        )

    @app.traversal
    async def main():
        pending, two_at_a_time = rows if passes.enter() else "abc"[: 2 + (shape != "loop")], asyncio.Semaphore(2)

        async def limited(row):
            async with two_at_a_time:
                return await send(row)

        if shape == "loop":
            sent = [await send(row) for row in pending]
        else:
            sent = await asyncio.gather(*map(limited if shape == "semaphore" else send, pending))
        await app.call("echo", value=pending)
        await crash_once()
        await app.wait_for("go")
        return "".join(sent)

    await serve(app, warm_seconds=0.05)
    handle = await client.submit(f"{app.name}.main")
    await until_parked(server, handle)
    await handle.signal("go")

    assert (await handle.result(timeout=20), passes.count) == (rows, 3)
    assert sorted(booked) == sorted({*rows, *"abc"[: 2 + (shape != "loop")]})


async def test_after_a_crash_a_sync_handlers_changed_rows_get_their_own_results(app, client, serve, booked):
    rows, is_stuck = ["ab", "cd"], []

    @app.traversal
    def main():
        sent = [asyncio.run(app.call("book", what=row)) for row in rows.pop(0)]
        while rows and not app.cancel_requested():
            is_stuck.append(time.sleep(0.01))
        return sent

    worker = await serve(app)
    handle = await client.submit(f"{app.name}.main")
    await until(lambda: is_stuck, "the first rows")
    await worker.__aexit__()
    await serve(app)

    assert (await handle.result(timeout=20), booked) == (list("cd"), list("abcd"))


async def test_after_a_crash_a_race_that_plain_io_turns_round_fails(app, run, passes, booked):
    async def handler():
        is_replay = passes.enter()

        async def quote(what):
            await plain_io(0.3 * ((what == "train") == is_replay))
            return what

        racers = [asyncio.create_task(quote(what)) for what in ("train", "flight")]
        (winner,), _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        await app.call("book", what=winner.result())
        await crash_once()

    with pytest.raises(TraversalFailed, match="replay_diverged"):
        await run(handler)
    assert booked == ["train"]


async def test_a_replay_that_stalls_on_a_lock_leaves_the_order_and_repeats_nothing(
    app, run, passes, booked, monkeypatch
):
    monkeypatch.setattr("atfgraph.replay.stalls.PATIENCE_SECONDS", 0.2)

    async def handler():
        is_replay, lock = passes.enter(), asyncio.Lock()

        async def book(what):
            await plain_io(0.1 * ((what == "a") == is_replay))
            async with lock:
                return await app.call("book", what=what)

        results = await asyncio.gather(book("a"), book("b"))
        await crash_once()
        return results

    assert await run(handler) == booked == ["a", "b"]


async def test_tasks_that_beat_a_timeout_get_their_time_again(app, replayed, passes):
    async def handler():
        passes.enter()
        tasks = [asyncio.create_task(work) for work in (plain_io(0.01), plain_io(0.05), asyncio.Event().wait())]
        done, pending = await asyncio.wait(tasks, timeout=1)
        pending.pop().cancel()
        await app.wait_for("go")
        return len(done)

    assert (await replayed(handler), passes.count) == (2, 2)


async def test_only_the_timeouts_that_fired_fire_again_in_a_long_loop(app, replayed, passes):
    async def handler():
        passes.enter()
        late = []
        for number in range(100):
            try:
                async with asyncio.timeout(0.01 if number in (70, 90) else 20):
                    await (asyncio.Event().wait() if number in (70, 90) else plain_io(0))
            except TimeoutError:
                late.append(number)
        await app.wait_for("go")
        return late

    assert (await replayed(handler), passes.count) == ([70, 90], 2)


@pytest.mark.parametrize("is_overtaken", [False, True])
async def test_tasks_that_had_queued_at_a_limiter_queue_again(app, passes, booked, is_overtaken):
    limiter = RateLimiter(default=RateLimitPolicy(concurrency=2))

    async def book(number):
        if is_overtaken:  # In a replay, those that had not reached the limiter get there first.
            await plain_io(0.3 * ((number > 0) == (passes.count == 1)))
        async with limiter.limit("bookings"):
            await app.call("book", what=number)
            await app.sleep(60)

    @app.traversal
    async def main():
        passes.enter()
        await asyncio.gather(*map(book, range(5)))

    async with Sandbox(app, replay=True) as box:
        await asyncio.wait_for(box.run(f"{app.name}.main"), 20)
    assert (sorted(booked), limiter.stats("bookings").active) == ([0, 1, 2, 3, 4], 0)
    assert passes.count > 1


async def test_replays_that_share_a_limiter_do_not_wait_for_each_other(app, client, serve, server, booked):
    limiter, entered = RateLimiter(default=RateLimitPolicy(concurrency=2)), []

    async def book(run, number):
        await plain_io(0.2 * number)
        async with limiter.limit("bookings"):
            entered.append(number)
            await app.call("echo", value=run, after=0.5)

    @app.traversal
    async def main(run: int):
        await asyncio.gather(book(run, 0), book(run, 1))
        await app.wait_for("go")
        return run

    await serve(app, warm_seconds=0.05)
    handles = []
    for run in range(2):
        handles.append(await client.submit(f"{app.name}.main", {"run": run}))
        await until_parked(server, handles[-1])
    await asyncio.gather(*(handle.signal("go") for handle in handles))
    assert [await handle.result(timeout=20) for handle in handles] == [0, 1]
    assert (entered[4:], limiter.stats("bookings").active) == ([0, 0, 1, 1], 0)
