"""`app.ai` and `app.ai_stream`: answers, failures, tokens and usage."""

import asyncio
import contextlib
from pathlib import Path

import pytest
from pydantic import BaseModel

from atfgraph import (
    Agent,
    AtfgraphError,
    HTTPChatModel,
    ModelError,
    ModelRouter,
    RetryableError,
    TraversalFailed,
    image,
)
from atfgraph.model import Price, set_price
from atfgraph.model.question import Question
from atfgraph.testing import ScriptedModel
from tests.asking.fixtures import start, tokens_of
from tests.support.processes import atfg


class Note(BaseModel):
    summary: str
    hours: int


async def test_outside_a_handler_an_answer_is_text_with_its_usage_or_an_instance(app, fixture_model):
    text = await app.ai("Where to?")

    assert (text, text.model, text.usage.input_tokens) == ("You asked: Where to?", "fixture-fast", 2)
    assert isinstance(await app.ai(system="Be brief.", user="Where to?", schema=Note), Note)
    assert "".join([delta async for delta in app.ai_stream("Where to?")]) == text
    assert await app.ai(["Name", image(b"\x89PNG\r\n\x1a\n")]) == "You asked: Name [image]"


async def test_an_agents_model_is_a_name_a_provider_or_a_router_and_a_call_can_choose_another(fixture_model):
    provider, router = HTTPChatModel(fixture_model.url, "own"), ModelRouter()
    router.register("main", provider, default_model="routed")

    for model, override, used in [
        ("named", None, "named"),
        ("named", "other", "other"),
        ("named", provider, "own"),
        (provider, "other", "other"),
        (router, None, "routed"),
        (router, "main:other", "other"),
    ]:
        assert (await Agent("asker", model=model).ai("Hi", model=override)).model == used
    assert router.calls == {"main": 2}


async def test_with_no_model_set_up_the_step_fails_and_says_what_to_set(app, host):
    @app.skill
    async def ask():
        return await app.ai("Hi")

    with pytest.raises(TraversalFailed, match="ATFGRAPH_MODEL_URL") as failure:
        await (await start(host, app, "ask")).result()
    assert failure.value.code == "ModelNotConfigured"


@pytest.mark.parametrize(("failures", "status"), [(2, "completed"), (5, "failed")])
async def test_three_attempts_make_three_provider_calls(app, host, fixture_model, failures, status):
    fixture_model.failures = failures

    @app.skill(max_attempts=3, backoff=(0.01, 0.01))
    async def ask():
        try:
            return await app.ai("Hi", schema=Note, model="fixture-flaky")
        except ModelError as error:
            raise RetryableError(str(error)) from error

    handle = await start(host, app, "ask")
    events = [event async for event in handle.events()]

    assert (events[-1].type, events[-1].attempt) == (status, 3)
    assert [event.data["error"]["retryable"] for event in events if event.type == "requeued"] == [True, True]
    assert fixture_model.calls == {"fixture-flaky": 3}


async def test_usage_is_logged_for_each_call_and_totalled_over_the_subtree(app, host):
    app.model = ScriptedModel("one two three", repeat=True, name="priced")
    set_price("priced", Price(1e6, 2e6))

    @app.skill
    async def leaf():
        return await app.ai("a b")

    @app.traversal
    async def root():
        await app.record_usage("elsewhere", 10, 20, cost=0.5)
        return await asyncio.gather(app.ai("a b"), app.call("leaf"))

    handle = await start(host, app, "root")
    await handle.result()
    usage = await handle.usage()

    assert (usage.calls, usage.input_tokens, usage.output_tokens, usage.cost) == (3, 14, 26, 16.5)
    assert {name: each.calls for name, each in usage.by_model.items()} == {"priced": 2, "elsewhere": 1}
    assert [event.data["data"]["usage"] for event in await handle.event_log() if event.type == "progress"] == [
        {"model": "elsewhere", "input_tokens": 10, "output_tokens": 20, "cost": 0.5, "cut_off": False},
        {"model": "priced", "input_tokens": 2, "output_tokens": 3, "cost": 8, "cut_off": False},
    ]


async def test_an_answer_that_misses_its_schema_is_still_counted_and_an_unknown_cost_is_none(app, host):
    app.model = ScriptedModel("not JSON")

    @app.skill
    async def ask():
        return await app.ai("Hi", schema=Note)

    handle = await start(host, app, "ask")

    with pytest.raises(TraversalFailed, match="not JSON"):
        await handle.result()
    usage = await handle.usage()
    assert (usage.calls, usage.output_tokens, usage.cost) == (1, 2, None)


async def test_a_childs_usage_leaves_out_its_parents_and_atfg_path_prints_the_total(app, client, serve):
    app.model = ScriptedModel("one two three", repeat=True)

    @app.traversal
    async def nest(depth: int):
        return await app.ai("a b") if depth == 0 else [await app.ai("a b"), await app.call("nest", depth=depth - 1)]

    await serve(app)
    handle = await client.submit(f"{app.name}.nest", {"depth": 2})
    await handle.result()

    assert [(await client.handle(step.id).usage()).calls for step in (await handle.path()).items] == [3, 2, 1]
    assert "3 model calls" in (await atfg("path", handle.id)).stdout


async def test_tokens_reach_the_caller_in_batches_and_can_be_resumed(app, host):
    text = "word " * 2000
    app.model = ScriptedModel(text)

    @app.skill
    async def write():
        return len([delta async for delta in app.ai_stream("Go")])

    handle = await start(host, app, "write")

    assert await handle.result() == 2000
    first, *rest = [event async for event in handle.events() if event.type == "token"]
    assert len(rest) < 200
    assert "".join(event.data["text"] for event in (first, *rest)) == text
    assert [event async for event in handle.events(after=first.sequence) if event.type == "token"] == rest


async def test_tokens_arrive_while_the_step_runs_and_are_marked_with_their_attempt(app, host):
    app.model, seen = ScriptedModel("draft", "final"), asyncio.Event()

    @app.skill(max_attempts=2, backoff=(0.01, 0.01))
    async def write():
        text = "".join([delta async for delta in app.ai_stream("Go")])
        await seen.wait()
        if text == "draft":
            raise RetryableError

    handle = await start(host, app, "write")
    async for event in handle.events():
        if event.type == "token":
            seen.set()

    assert await tokens_of(handle) == [{"attempt": 1, "text": "draft"}, {"attempt": 2, "text": "final"}]


async def test_a_sync_handler_can_ask_and_stream(app, host, fixture_model):
    async def both():
        return [await app.ai("Hi"), "".join([delta async for delta in app.ai_stream("Ho")])]

    @app.skill
    def ask():
        return asyncio.run(both())

    handle = await start(host, app, "ask")

    assert await handle.result(timeout=20) == ["You asked: Hi", "You asked: Ho"]
    assert "".join(token["text"] for token in await tokens_of(handle)) == "You asked: Ho"


async def test_a_stream_that_the_handler_leaves_early_counts_as_a_call(app, host):
    app.model = ScriptedModel("one two three")

    @app.skill
    async def first_word():
        async with contextlib.aclosing(app.ai_stream("Go")) as deltas:
            return await anext(deltas)

    handle = await start(host, app, "first_word")

    assert await handle.result() == "one "
    assert (await handle.usage()).calls == 1


async def test_an_answer_or_a_piece_of_one_can_be_put_to_a_model(app, host, fixture_model):
    @app.skill
    async def ask():
        draft = await app.ai("Hi")
        piece = await anext(app.ai_stream(draft))
        await app.ai([draft, piece], system=draft, messages=[{"role": "assistant", "content": piece}], stop=[piece])
        return await app.ai(draft, model=ScriptedModel(draft))

    assert await (await start(host, app, "ask")).result() == "You asked: Hi"
    assert fixture_model.requests[-1]["stop"] == ["You "]
    assert [turn["content"] for turn in fixture_model.requests[-1]["messages"]] == [
        "You asked: Hi",
        "You ",
        [{"type": "text", "text": "You asked: Hi"}, {"type": "text", "text": "You "}],
    ]


async def test_an_answer_serves_wherever_text_does(app, host):
    app.model = ScriptedModel(f"{app.name}.echo", "word")

    @app.skill
    async def echo(text: str):
        return text

    @app.skill
    async def use():
        target, word = await app.ai("Who?"), await app.ai("What?")
        await app.note(word, tags=[word])
        await app.record_usage(word, 1, 1)
        await app.memory.shared(word).set(word + app.name, word)
        await app.memory.run.set(word, {word: word})
        child = await app.submit(target, {"text": word}, key=word)
        return [
            await app.traverse(target, text=word),
            await child.result(),
            await app.once(word, lambda given: given, word),
            await app.memory.run.list(word),
            await app.memory.run.get(word),
            [each.target for each in await app.discover(target)] == [target],
            (await app.approval(word, timeout=0.01)).approved,
            (await (await app.submit(target, {"text": word}, delay=60)).cancel(word)).status,
        ]

    results = await (await start(host, app, "use")).result()

    assert results == ["word", "word", "word", ["word"], {"word": "word"}, True, False, "cancelled"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"user": {"city": "Perth"}}, "not dict"),
        ({"user": Note(summary="", hours=1)}, "not Note"),
        ({"messages": [{"role": "tool", "content": {"type": "sunny"}}]}, "not dict"),
        ({"user": b"Hi"}, r"not bytes. Wrap an image"),
        ({"user": ["What is this?", Path("gate.png")]}, "Wrap an image"),
        ({"user": [{"role": "user", "content": "Hi"}]}, "as messages="),
        ({"messages": [{"role": "assistant", "content": Note(summary="", hours=1)}]}, "model_dump_json"),
        ({"user": "Hi", "response_format": Note}, "use schema="),
        ({"user": "Hi", "tools": "maps.route"}, "is a list"),
        ({"user": "Hi", "tools": [print]}, "@app.skill"),
        ({"user": ["Hi", 7]}, "not int"),
        ({"messages": "Hi"}, "list of dicts"),
        ({"messages": {"role": "user", "content": "Hi"}}, "list of dicts"),
        ({"messages": [("user", "Hi")]}, "list of dicts"),
    ],
)
async def test_a_question_of_the_wrong_shape_is_refused_before_it_is_sent(app, fixture_model, arguments, cause):
    with pytest.raises(AtfgraphError, match=cause) as refusal:
        await app.ai(**arguments)

    assert (refusal.value.code, fixture_model.calls.total()) == ("bad_option", 0)


async def test_a_prompt_is_recorded_by_its_opening_words_and_not_its_images(app):
    question = Question.of(None, ["What is this?", image(b"\x89PNG" + bytes(9000)), "x" * 9000], model=ScriptedModel())

    assert question.opening() == "'What is this? [image_url] ".ljust(599, "x") + "…"


def test_text_and_images_are_written_the_same_way_in_every_message(app):
    photo, text = image("https://example.com/gate.png"), {"type": "text", "text": "Look"}
    earlier = [{"role": "user", "content": ["Look", photo]}, {"role": "assistant", "content": None}]

    question = Question.of(None, photo, system=["Look"], messages=earlier, model=ScriptedModel())

    assert [message["content"] for message in question.messages] == [[text], [text, photo], None, [photo]]
    assert earlier[0]["content"][0] == "Look"


async def test_a_scripted_outage_falls_back_as_a_real_one_does(app):
    app.model = ModelRouter()
    app.model.register("main", ScriptedModel(ModelError("Down", status=503)), fallbacks=["spare"])
    app.model.register("spare", ScriptedModel("Here."))

    assert await app.ai("Anyone?") == "Here."
    assert not ModelError("Bad", status=400).retryable
