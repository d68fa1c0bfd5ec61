"""What can be sent, and the limits."""

import asyncio
import io
import json
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from atfgraph import Agent, APIError, InvalidPayload, TraversalFailed
from atfgraph.wire import payload
from atfgraph.wire.payload import Limits

LIMIT = Limits().payload_bytes


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.fixture
async def echo(app, serve, transport):
    @app.skill()
    async def echo(v):
        return v

    await serve(app)
    return f"{app.name}.echo"


async def test_any_json_comes_back_as_it_went_in(echo, client):
    value = {"z": "\0", "literal": "\\u0000", "a": 10**60, "é": ["\n", '"', "😀", 0.1, None, {}], "deep": nested(198)}

    assert json.dumps(await client.traverse(echo, {"v": value})) == json.dumps(value)


async def test_a_payload_at_the_limit_passes_and_one_byte_more_is_refused_by_name(echo, client):
    text = "x" * (LIMIT - len('{"v":""}'))
    handle = await client.submit(echo, {"v": text})

    assert await handle.result() == text
    assert (await handle.event_log())[0].data == {"input": {"v": text}}
    too_large, alongside = await asyncio.gather(
        client.submit(echo, {"v": text + "x"}), client.traverse(echo, {"v": 1}), return_exceptions=True
    )
    assert (too_large.code, too_large.status, alongside) == ("payload_too_large", 413, 1)


@pytest.mark.parametrize("over", [1, 3 * LIMIT])
async def test_rest_refuses_an_oversized_input_alike(manual, http, over):
    worker = await manual()
    body = json.dumps({"target": worker.target, "input": {"v": "x" * (LIMIT - 8 + over)}}, separators=(",", ":"))
    reply = await http.post("/api/v1/steps", data=io.BytesIO(body.encode()))

    assert (reply.status, (await reply.json())["error"]["code"]) == (413, "payload_too_large")


@pytest.mark.parametrize(
    ("value", "code", "words"),
    [
        (float("nan"), "invalid_payload", "NaN"),
        (object(), "invalid_payload", "type object"),
        ("\ud800", "invalid_payload", "surrogate"),
        ("x" * (LIMIT + 1), "payload_too_large", "payload limit"),
        (nested(201), "nesting_too_deep", "nesting limit"),
        (nested(100_000), "nesting_too_deep", "nesting limit"),
    ],
    ids=["nan", "object", "surrogate", "large", "deep", "very deep"],
)
async def test_what_cannot_travel_fails_at_once_by_name(app, serve, client, transport, value, code, words):
    @app.skill()
    async def give(v=None):
        return value

    await serve(app)
    with pytest.raises(InvalidPayload, match=words) as as_input:
        await client.submit(f"{app.name}.give", {"v": value})
    with pytest.raises(TraversalFailed, match=words) as as_result:
        await client.traverse(f"{app.name}.give", timeout=20)

    assert as_input.value.code == as_result.value.code == code


async def test_no_text_in_an_error_can_break_its_commit(app, serve, client, transport):
    @app.skill()
    async def work(n: int):
        if n == 1:
            raise ValueError("nul \0 and half \ud800" + "!" * 100_000)
        return n

    await serve(app)
    results = await asyncio.gather(
        *(client.traverse(f"{app.name}.work", {"n": n}) for n in range(3)), return_exceptions=True
    )

    assert (results[0], results[2]) == (0, 2)
    assert r"nul \x00 and half \ud800" in str(results[1])


async def test_a_hundred_children_of_a_hundred_kilobytes_succeed(app, serve, client, transport):
    app.skill(name="echo")(lambda v: v)

    @app.traversal()
    async def parent():
        texts = [f"{n:03}" * 34_000 for n in range(100)]
        return await asyncio.gather(*(app.traverse("echo", v=text) for text in texts)) == texts

    await serve(app)

    assert await client.traverse(f"{app.name}.parent") is True


@pytest.mark.own_server(MAX_DEPTH=3, MAX_STEPS=10, MAX_EVENTS=5)
async def test_each_limit_on_a_run_is_a_setting_and_is_refused_by_name(app, serve, client):
    app.skill(name="leaf")(lambda: None)

    @app.traversal()
    async def descend(depth: int = 0):
        try:
            return await app.traverse("descend", depth=depth + 1)
        except APIError as refusal:
            return [depth, refusal.code]

    @app.traversal()
    async def many(what: str):
        calls = (app.traverse("leaf") if what == "steps" else app.progress(n) for n in range(20))
        return [getattr(each, "code", "ok") for each in await asyncio.gather(*calls, return_exceptions=True)]

    await serve(app)

    assert await client.traverse(f"{app.name}.descend") == [3, "path_too_deep"]
    assert await client.traverse(f"{app.name}.many", {"what": "steps"}) == ["ok"] * 9 + ["too_many_steps"] * 11
    assert await client.traverse(f"{app.name}.many", {"what": "events"}) == ["ok"] * 3 + ["too_many_events"] * 17


def depth_of(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)
    return 0


tricky_text = st.text('[]{}"\\a', max_size=6)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.recursive(
        tricky_text, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky_text, inner, max_size=3)
    ),
    st.integers(1, 4),
)
def test_nesting_is_measured_exactly_whatever_the_strings_hold(value, limit):
    try:
        Limits(nesting=limit).check(msgspec.Raw(json.dumps(value).encode()), "value")
        was_refused = False
    except InvalidPayload:
        was_refused = True

    assert was_refused == (depth_of(value) > limit)


@pytest.mark.own_server(MAX_PAYLOAD_BYTES=20_000)
async def test_tasks_that_together_pass_the_limit_on_a_request_still_reach_their_worker(label, serve, client):
    app = Agent(label, capacity=200)
    app.skill(name="size")(lambda text: len(text))
    await (await serve(app)).__aexit__()
    handles = await asyncio.gather(*(client.submit(f"{label}.size", {"text": "x" * 15_000}) for _ in range(200)))
    await serve(app)

    assert [await each.result() for each in handles] == [15_000] * 200


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.floats(), st.integers() | st.just(2**70), st.sampled_from([list, tuple, lambda items: dict(enumerate(items))])
)
def test_beside_a_null_only_a_finite_float_is_encoded(number, whole, container):
    value = container([None, whole, number])

    if math.isfinite(number):
        assert payload.decode(payload.encode(value, "input")) == json.loads(json.dumps(value))
    else:
        with pytest.raises(InvalidPayload, match="NaN or infinity"):
            payload.encode(value, "input")
