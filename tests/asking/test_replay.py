"""A handler that runs again gets the answers that it paid for."""

import asyncio
import contextlib
import signal
from datetime import UTC, datetime

from atfgraph import ModelError, ModelRouter, RateLimiter, RateLimitExceeded, RateLimitPolicy, ResultCache
from atfgraph.model.question import Question
from atfgraph.testing import Sandbox, ScriptedModel
from tests.asking.fixtures import tokens_of, until_parked
from tests.support.waiting import forever, until


async def test_after_a_kill_no_reply_is_paid_for_twice(processes, client, served, label, fixture_model):
    module = processes.module(
        label,
        """
        @app.skill
        async def fare(city: str) -> int:
            mark("tool")
            return 99

        @app.traversal
        async def plan():
            plain = await app.ai("Plain")
            streamed = "".join([delta async for delta in app.ai_stream("Streamed")])
            with_tool = await app.ai("Tool", tools=["fare"])
            try:
                await app.ai("Fails", model="fixture-flaky")
            except ModelError as error:
                failed = [error.status, error.retryable]
            await app.record_usage("elsewhere", 1, 1)
            mark("asked")
            await gate("go")
            return [plain, streamed, with_tool, failed, plain.usage.output_tokens]
        """,
    )
    worker = processes.worker(module)
    await served(f"{label}.plan")
    handle = await client.submit(f"{label}.plan")
    await until(lambda: "asked" in processes.marks(), "the model calls")

    worker.send_signal(signal.SIGKILL)
    processes.open_gate("go")
    processes.worker(module)

    assert await handle.result() == [
        "You asked: Plain",
        "You asked: Streamed",
        "The tools returned: 99",
        [503, True],
        3,
    ]
    assert fixture_model.calls == {"fixture-fast": 4, "fixture-flaky": 1}
    assert processes.marks() == ["tool", "asked", "asked"]
    assert (await handle.usage()).calls == 5
    assert [token["text"] for token in await tokens_of(handle) if token["attempt"] == 2] == ["You asked: Streamed"]


async def test_a_parked_handler_repeats_neither_a_call_nor_its_tokens(app, server, client, serve):
    app.model, runs = ScriptedModel("before", "after"), []

    @app.traversal
    async def chat():
        runs.append(1)
        before = "".join([delta async for delta in app.ai_stream("One")])
        await app.wait_for("go")
        return [before, await app.ai("Two")]

    await serve(app)
    handle = await client.submit(f"{app.name}.chat")
    await until_parked(server, handle)
    await handle.signal("go")

    assert (await handle.result(), len(runs)) == (["before", "after"], 2)
    assert await tokens_of(handle) == [{"attempt": 1, "text": "before"}]


async def replayed(app, name):
    async with Sandbox(app, replay=True) as box:
        handle = await box.submit(f"{app.name}.{name}")
        return await handle.result(), await handle.usage()


async def test_a_call_that_the_handler_gave_up_on_does_not_make_its_replay_diverge(app):
    app.model = ScriptedModel(lambda request: forever() if request.model == "slow" else "quick", repeat=True)

    @app.traversal
    async def impatient():
        try:
            answer = await asyncio.wait_for(app.ai("Hi", model="slow"), 0.01)
        except TimeoutError:
            answer = await app.ai("Hi", model="fast")
        await app.sleep(60)
        return answer

    assert (await replayed(app, "impatient"))[0] == "quick"
    assert [request.model for request in app.model.requests] == ["slow", "fast"]


async def test_a_stream_that_was_left_early_is_replayed_as_far_as_it_was_read(app):
    app.model = ScriptedModel("one two three four", "next")

    @app.traversal
    async def skim():
        async with contextlib.aclosing(app.ai_stream("Go")) as deltas:
            words = [await anext(deltas), await anext(deltas)]
        words.append(await app.ai("More"))
        await app.record_usage("elsewhere", 1, 1)
        await app.sleep(60)
        return words

    result, usage = await replayed(app, "skim")

    assert (result, usage.calls) == (["one ", "two ", "next"], 3)


async def test_a_stream_that_broke_is_replayed_with_its_text_and_its_error(app):
    class Breaking(ScriptedModel):
        async def stream(self, messages, **options):
            yield await anext(super().stream(messages, **options))
            raise ModelError("The stream stopped.")

    app.model = Breaking("one two")

    @app.traversal
    async def salvage():
        words = []
        with contextlib.suppress(ModelError):
            async for delta in app.ai_stream("Go"):
                words.append(delta)
        await app.sleep(60)
        return words

    assert (await replayed(app, "salvage"))[0] == ["one "]


async def test_a_reply_that_lost_a_race_with_a_child_loses_it_in_the_replay_too(app):
    child_is_back, orders = asyncio.Event(), []

    async def answer(request):
        await child_is_back.wait()
        return "model"

    app.model = ScriptedModel(answer)
    app.skill("quick")(lambda: "child")

    @app.traversal
    async def race():
        order = []

        async def arrive(call):
            order.append(await call)
            child_is_back.set()

        await asyncio.gather(arrive(app.ai("Hi")), arrive(app.call("quick")))
        orders.append(order)
        await app.sleep(60)

    await replayed(app, "race")

    assert orders == [["child", "model"]] * 2


async def test_a_stream_is_replayed_in_the_pieces_that_it_came_in(app):
    app.model = ScriptedModel("one two three")
    app.skill("shout")(lambda text: text.upper())

    @app.traversal
    async def relay():
        said = [await app.call("shout", text=str(delta)) async for delta in app.ai_stream("Go") if delta]
        await app.sleep(60)
        return said

    assert (await replayed(app, "relay"))[0] == ["ONE ", "TWO ", "THREE"]


async def test_a_stream_that_the_handler_timed_out_is_replayed_as_far_as_it_came_and_not_asked_again(app):
    class Stalling(ScriptedModel):
        async def stream(self, messages, **options):
            yield await anext(super().stream(messages, **options))
            await forever()

    app.model, heard = Stalling("one two", "other words"), []

    @app.traversal
    async def impatient():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as patience:
                async for delta in app.ai_stream("Go"):
                    heard.append(delta)
                    patience.reschedule(0)
        await app.sleep(60)

    _, usage = await replayed(app, "impatient")

    assert (heard, usage.calls, len(app.model.requests)) == (["one ", "one "], 1, 1)


async def test_two_providers_keep_their_own_answers_when_a_replay_asks_them_in_the_other_order(app):
    models = [ScriptedModel(f"I am {name}.", name=name) for name in "AB"]

    @app.traversal
    async def compare():
        answers = {model.name: await app.ai("Who are you?", model=model) for model in models}
        models.reverse()
        await app.sleep(60)
        return answers

    assert (await replayed(app, "compare"))[0] == {"A": "I am A.", "B": "I am B."}


async def test_a_routers_refusal_is_replayed_though_there_is_room_by_then(app):
    limiter = RateLimiter(RateLimitPolicy(concurrency=1, max_pending=0))
    app.model = ModelRouter(limiter)
    app.model.register("main", ScriptedModel("an answer"))
    await limiter.acquire("model:main")

    @app.traversal
    async def ask():
        try:
            answer = await app.ai("Hi")
        except RateLimitExceeded as refusal:
            answer = f"{refusal.key} is busy"
        if limiter.stats("model:main").active:
            limiter.release("model:main")
        await app.sleep(60)
        return answer

    assert (await replayed(app, "ask"))[0] == "model:main is busy"


async def test_a_replay_that_finds_only_some_keys_cached_gives_each_its_own_value(app):
    cache = ResultCache()

    def look_up(city):
        return cache.get_or_compute(city, lambda: app.once("weather", lambda: f"sun in {city}"))

    @app.traversal
    async def forecast():
        found = [await look_up(city) for city in ("BNE", "SYD")]
        cache.delete("SYD")
        await app.sleep(60)
        return found

    assert (await replayed(app, "forecast"))[0] == ["sun in BNE", "sun in SYD"]


async def test_a_cancelled_call_is_made_after_all_if_the_replay_does_not_cancel_it(app):
    app.model, runs = ScriptedModel(lambda _: forever(), "at last"), []

    @app.traversal
    async def fickle():
        runs.append(asking := asyncio.create_task(app.ai("Hi")))
        if len(runs) == 1:
            await until(lambda: app.model.requests, "the call")
            asking.cancel()
        await asyncio.wait([asking])
        await app.sleep(60)
        return asking.result()

    assert (await replayed(app, "fickle"))[0] == "at last"


async def test_a_replay_in_another_process_makes_the_same_calls_with_sets(
    processes, client, served, label, fixture_model
):
    module = processes.module(
        label,
        """
        import pydantic

        class Tags(pydantic.BaseModel):
            words: set[str]

        @app.skill
        async def save(tags: list[Tags], plain: set[str]):
            mark("saved")

        @app.traversal
        async def plan():
            words = set("abcdefgh")
            await app.ai("Plain", stop=words, logit_bias={7: -1})
            await app.progress({"words": words})
            await app.traverse("save", tags=[Tags(words=words)], plain=words)
            mark("asked")
            await gate("go")
        """,
    )
    worker = processes.worker(module, PYTHONHASHSEED="1")
    await served(f"{label}.plan")
    handle = await client.submit(f"{label}.plan")
    await until(lambda: "asked" in processes.marks(), "the calls")

    worker.send_signal(signal.SIGKILL)
    processes.open_gate("go")
    processes.worker(module, PYTHONHASHSEED="2")

    await handle.result()
    assert (processes.marks(), fixture_model.calls.total()) == (["saved", "asked", "asked"], 1)
    assert sum("words" in str(event.data) for event in await handle.event_log() if event.type == "progress") == 1


def test_a_question_is_known_by_its_json_and_that_does_not_change(app):
    def identity(**fields):
        return Question.of(app.model, messages=[{"role": "user", "content": "Hi", **fields}]).parts()["the messages"]

    app.model = ScriptedModel()
    live = {"signature": b"ok", "at": datetime(2030, 1, 1, tzinfo=UTC), "scores": {1: 0.5}}

    assert identity(**live) == identity(scores={"1": 0.5}, at="2030-01-01T00:00:00Z", signature="b2s=")
    assert identity() == "0bc09daf29db2ddfd5db9d2ff6970e3a"  # Stored replies are found by it.
