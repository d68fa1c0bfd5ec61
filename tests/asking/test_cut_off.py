"""A call that does not end well is billed all the same, so it is counted."""

import asyncio
import contextlib
import functools

import pytest

from atfgraph import (
    ConflictError,
    HTTPChatModel,
    ModelError,
    ModelRouter,
    RateLimiter,
    RateLimitPolicy,
    TraversalCancelled,
    TraversalFailed,
)
from atfgraph.model import Price, set_price
from atfgraph.testing import ScriptedModel
from tests.asking.fixtures import start, tokens_of
from tests.support.processes import atfg
from tests.support.waiting import forever, until

UNKNOWN = {"model": "scripted", "input_tokens": None, "output_tokens": None, "cost": None, "cut_off": True}


@pytest.fixture
def stalled(app):
    """A model with a price, which answers only the question "Quick"."""
    set_price("scripted", Price(1, 1))
    app.model = ScriptedModel(lambda asked: "one two" if "Quick" in str(asked.messages) else forever(), repeat=True)
    return app.model


async def logged_usage(handle):
    return [event.data["data"]["usage"] for event in await handle.event_log() if event.type == "progress"]


async def has_logged(handle, usage):
    return usage in await logged_usage(handle)


async def test_a_call_that_is_given_up_counts_and_the_total_says_what_it_lacks(app, host, stalled):
    @app.skill
    async def impatient():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(app.ai("Slow"), 0.05)
        return await app.ai("Quick")

    handle = await start(host, app, "impatient")
    await handle.result()
    usage = await handle.usage()

    assert (usage.calls, usage.unmetered_calls, usage.output_tokens, usage.cost) == (2, 1, 2, None)
    assert (await logged_usage(handle))[0] == UNKNOWN


async def test_a_call_that_loses_a_race_counts_once_though_the_step_ends_at_once(app, host, stalled):
    @app.skill
    async def race():
        asks = [asyncio.create_task(app.ai(question)) for question in ("Slow", "Slower", "Quick")]
        await asyncio.wait(asks, return_when=asyncio.FIRST_COMPLETED)
        asks[0].cancel()  # The other is just left behind.

    handle = await start(host, app, "race")
    await handle.result()

    assert (await logged_usage(handle))[1:] == [UNKNOWN, UNKNOWN]


async def test_a_call_that_is_cancelled_just_as_it_ends_counts_with_its_tokens(app, host):
    def answer(_):
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        return "one two"

    app.model = ScriptedModel(answer)

    @app.skill
    async def ask():
        await asyncio.wait([asyncio.create_task(app.ai("Hi"))])

    handle = await start(host, app, "ask")
    await handle.result()

    assert [usage["output_tokens"] for usage in await logged_usage(handle)] == [2]


@pytest.mark.parametrize("goes_on", [False, True])
async def test_a_stream_that_is_left_by_break_counts(app, host, stalled, goes_on):
    @app.skill
    async def first_word():
        async for _ in app.ai_stream("Quick"):
            break
        if goes_on:
            await app.progress({"usage": "later"})

    handle = await start(host, app, "first_word")
    await handle.result()

    assert (await logged_usage(handle)).count(UNKNOWN | {"cut_off": False}) == (await handle.usage()).calls == 1
    assert await tokens_of(handle) == [{"attempt": 1, "text": "one "}]


async def test_a_stream_that_breaks_counts(app, host):
    class Breaking(ScriptedModel):
        async def stream(self, messages, **options):
            yield await anext(super().stream(messages, **options))
            raise ModelError("The stream stopped.")

    app.model = Breaking("one two")

    @app.skill
    async def write():
        return [delta async for delta in app.ai_stream("Go")]

    handle = await start(host, app, "write")

    with pytest.raises(TraversalFailed, match="stream stopped"):
        await handle.result()
    assert await logged_usage(handle) == [UNKNOWN]


async def test_a_step_that_times_out_counts_its_call_and_makes_no_other(app, host, stalled):
    refusals = []

    @app.skill(timeout_seconds=0.2)
    async def ask():
        try:
            await app.ai("Slow")
        finally:
            with pytest.raises(ConflictError) as refusal:
                await app.ai("Quick")
            refusals.append(refusal)

    handle = await start(host, app, "ask")

    with pytest.raises(TraversalFailed, match="handler_timeout"):
        await handle.result()
    await until(lambda: refusals, "the handler to unwind")
    assert (await logged_usage(handle), len(stalled.requests)) == ([UNKNOWN], 1)


async def test_a_provider_that_times_out_counts_beside_its_fallback_and_one_that_refuses_does_not(
    app, host, fixture_model
):
    app.model = router = ModelRouter()
    router.register("slow", HTTPChatModel(fixture_model.url, "fixture-slow", timeout=0.05), fallbacks=["flaky", "fast"])
    router.register("flaky", HTTPChatModel(fixture_model.url, "fixture-flaky"))
    router.register("fast", HTTPChatModel(fixture_model.url, "fixture-fast"))

    @app.skill
    async def ask():
        return await app.ai("Hi")

    handle = await start(host, app, "ask")
    await handle.result()

    by_model = (await handle.usage()).by_model
    assert {name: each.unmetered_calls for name, each in by_model.items()} == {"fixture-slow": 1, "fixture-fast": 0}


async def test_a_call_that_is_given_up_while_it_waits_at_a_limiter_does_not_count(app, host, stalled):
    limiter = RateLimiter(RateLimitPolicy(concurrency=1))
    app.model = ModelRouter(limiter)
    app.model.register("main", stalled)
    await limiter.acquire("model:main")

    @app.skill
    async def ask():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(app.ai("Quick"), 0.05)

    handle = await start(host, app, "ask")
    await handle.result()

    assert (await handle.usage()).calls == 0


async def test_a_step_that_is_handed_back_counts_its_call(app, client, serve, stalled):
    @app.skill
    async def ask():
        return await app.ai("Slow")

    worker = await serve(app, grace_seconds=0)
    handle = await client.submit(f"{app.name}.ask")
    await until(lambda: stalled.requests, "the call")
    worker.stop()

    await until(lambda: logged_usage(handle), "the call to be counted")
    assert "1 model call, tokens unknown, cost unknown" in (await atfg("path", handle.id)).stdout


async def test_a_step_is_not_parked_with_a_stream_open(app, server, client, serve, stalled):
    @app.traversal
    async def ask():
        async for delta in app.ai_stream("Quick"):
            if delta.strip() == "one":
                await app.sleep(2.5)
                await app.ai("Quick again")

    await serve(app)
    handle = await client.submit(f"{app.name}.ask")
    await handle.result()
    usage = await handle.usage()

    assert (len(stalled.requests), usage.calls, usage.unmetered_calls) == (2, 2, 0)


async def test_nothing_is_written_once_the_lease_has_gone(app, client, serve, stalled):
    unwound = asyncio.Event()

    @app.skill
    async def ask():
        try:
            await app.ai("Slow")
        finally:
            unwound.set()

    await serve(app)
    handle = await client.submit(f"{app.name}.ask")
    await until(lambda: stalled.requests, "the call")
    await handle.cancel()
    await unwound.wait()

    with pytest.raises(TraversalCancelled):
        await handle.result()
    assert (await handle.event_log())[-1].type == "cancelled"


async def test_the_calls_of_a_cancelled_step_count_before_its_last_event(app, host, stalled):
    @app.traversal
    async def ask():
        await app.ai("Quick")
        asks = asyncio.gather(app.ai("Slow"), app.ai("Slower"))
        await until(lambda: len(stalled.requests) == 3, "the calls")
        await app.progress({"usage": "sent"})
        await asks

    handle = await start(host, app, "ask")
    await until(lambda: has_logged(handle, "sent"), "the calls")
    await handle.cancel()
    await handle.cancel()

    usage, events = await handle.usage(), await handle.event_log(subtree=True)
    assert (usage.calls, usage.unmetered_calls, usage.output_tokens, usage.cost) == (3, 2, 2, None)
    assert (await logged_usage(handle))[1:] == ["sent", UNKNOWN, UNKNOWN]
    assert [event.sequence for event in events] == list(range(1, 8))
    assert (events[-1].type, events[-1].data["error"]["code"]) == ("cancelled", "cancelled")


async def test_the_calls_of_those_that_lose_a_join_count(app, host, stalled):
    sent = []

    @app.skill
    async def ask(question: str):
        if question == "Quick":
            await until(lambda: len(sent) == 2, "the others to ask")
        asking = asyncio.create_task(app.ai(question))
        await until(lambda: question in str(stalled.requests), "the call")
        sent.append(await app.progress({"asked": question}))
        return await asking

    @app.traversal
    async def race():
        calls = [("ask", {"question": each}) for each in ("Slow", "Stuck", "Quick")]
        await app.join(calls, policy="first_success")

    handle = await start(host, app, "race")
    await handle.result()

    usage = await handle.usage()
    assert (usage.calls, usage.unmetered_calls) == (3, 2)


async def test_a_refused_call_does_not_count_when_its_step_is_cancelled(app, host):
    app.model = ScriptedModel(ModelError("HTTP 429", status=429))

    @app.skill
    async def ask():
        with contextlib.suppress(ModelError):
            await app.ai("Hi")
        await app.progress({"usage": "refused"})
        await forever()

    handle = await start(host, app, "ask")
    await until(lambda: has_logged(handle, "refused"), "the refusal")
    await handle.cancel()

    assert (await handle.usage()).calls == 0


async def test_the_call_of_a_killed_worker_counts_beside_the_one_that_replaces_it(
    server, processes, client, served, label
):
    module = processes.module(
        label,
        """
        from atfgraph.testing import ScriptedModel

        async def answer(_):
            await gate("go")
            return "one two"

        app.model = ScriptedModel(answer)

        @app.skill
        async def ask():
            return await app.ai("Hi")
        """,
    )
    worker = processes.worker(module)
    await served(f"{label}.ask")
    handle = await client.submit(f"{label}.ask")
    open_calls = functools.partial(server.value, "SELECT count(*) FROM runs_opencall WHERE step_id = %s", handle.id)
    await until(open_calls, "the call")

    worker.kill()
    worker.wait()
    processes.open_gate("go")
    processes.worker(module)

    assert await handle.result() == "one two"
    usage, events = await handle.usage(), await handle.event_log()
    assert (usage.calls, usage.unmetered_calls, usage.output_tokens, open_calls()) == (2, 1, 2, 0)
    assert [(event.type, event.attempt) for event in events[2:6]] == [
        ("progress", 1),
        ("requeued", 1),
        ("started", 2),
        ("progress", 2),
    ]


async def test_word_of_a_call_reaches_the_server_by_itself_and_breaks_no_connection(
    app, server, client, serve, stalled, transport, caplog
):
    @app.skill
    async def ask():
        await app.ai("Quick")
        await app.ai("Slow")

    await serve(app)
    handle = await client.submit(f"{app.name}.ask")
    await until(lambda: len(stalled.requests) == 2, "the second call")
    await until(lambda: server.value("SELECT count(*) FROM runs_opencall WHERE step_id = %s", handle.id), "word of it")
    await handle.cancel()

    assert (await logged_usage(handle))[1:] == [UNKNOWN]
    assert "cannot be reached" not in caplog.text
