"""How streams are read, from providers that each do it a little differently."""

import asyncio
import json
from contextlib import aclosing

import pytest

from atfgraph.model import HTTPChatModel, ModelError, ToolCall
from atfgraph.model.event_stream import EventStream
from tests.model.provider import DONE, DROP, QUESTION, STALL, USAGE, frame, says, streamed_reply, streams

SO_FAR = {"prompt_tokens": 7, "completion_tokens": 1}


async def test_only_the_last_delta_carries_the_reply(provider, model):
    provider.will(streams(b": keep-alive\n\n", frame(""), frame("Good "), frame("day", "stop"), DONE))

    deltas = [delta async for delta in model.stream(QUESTION)]

    assert deltas == ["Good ", "day", ""]
    assert [delta.reply and delta.reply.text for delta in deltas] == [None, None, "Good day"]
    assert provider.bodies[0]["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize(
    ("frames", "counts"),
    [
        ([frame("a", "stop"), {"choices": [], "usage": USAGE}], (7, 3)),
        ([frame("a", usage=SO_FAR), frame("b", usage=USAGE), frame(None, "stop")], (7, 3)),
        ([frame("a", "stop")], (None, None)),
        ([frame("a", "stop", usage={"prompt_tokens": 0, "completion_tokens": 0})], (None, None)),
        ([frame("a", "stop", usage=USAGE | {"total_tokens": 57})], (7, 50)),
    ],
    ids=["last", "on every frame", "never", "zeros", "reasoning only in the total"],
)
async def test_usage_is_the_last_that_was_sent_or_unknown(provider, model, frames, counts):
    provider.will(streams(*frames, DONE))

    usage = (await streamed_reply(model)).usage

    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (*counts, None)


@pytest.mark.parametrize(
    "ending",
    [
        [],
        [DROP],
        [b'data: {"choi'],
        [{"error": {"message": "Overloaded"}}, DONE],
        [{"object": "error", "message": "Overloaded"}, DONE],
        [b'event: error\ndata: {"message": "Overloaded"}\n\n', DONE],
        [b'error: {"message": "Overloaded"}\n\n', DONE],
        [frame(None, "error"), DONE],
    ],
)
async def test_a_broken_stream_raises_with_its_usage_so_far(provider, model, ending):
    provider.will(streams(frame("Good", usage=SO_FAR), *ending))

    with pytest.raises(ModelError) as failure:
        await streamed_reply(model)

    assert failure.value.retryable
    assert failure.value.usage.output_tokens == 1


@pytest.mark.parametrize(
    "ending", [[DONE], [frame(None, "stop")], [frame(None, "stop"), DROP], [b"data: [DONE]"], [DONE, STALL]]
)
async def test_either_sign_of_the_end_is_enough(provider, model, ending):
    provider.will(streams(frame("Good"), *ending))

    assert (await streamed_reply(model)).text == "Good"


async def test_a_stream_that_goes_silent_times_out(provider):
    provider.will(streams(frame("Good"), STALL))

    with pytest.raises(ModelError, match="did not answer"):
        await streamed_reply(HTTPChatModel(provider.url, "m", timeout=0.1))


async def test_a_server_that_cannot_stream_gives_one_delta(provider, model):
    provider.will(says("Good day"))

    [delta] = [delta async for delta in model.stream(QUESTION)]

    assert delta == delta.reply.text == "Good day"


async def test_closing_a_stream_hangs_up_on_the_provider(provider, model):
    provider.will(streams(frame("Good"), STALL))

    async with aclosing(model.stream(QUESTION)) as deltas:
        assert await anext(deltas) == "Good"

    assert await asyncio.wait_for(provider.hung_up.wait(), 5)


async def test_a_frame_may_be_larger_than_any_buffer(provider, model):
    provider.will(streams(frame("é" * 500_000), DONE))

    assert (await streamed_reply(model)).text == "é" * 500_000


def test_events_are_the_same_however_the_bytes_are_split():
    raw = "\ufeffdata: é\r\n\r\n: note\n\ndata:a\ndata: b\nid: 1\n\ndata:\n\ndata: last".encode()
    for size in range(1, len(raw) + 1):
        stream = EventStream()
        chunks = [raw[at : at + size] for at in range(0, len(raw), size)]

        events = [data.decode() for chunk in (*chunks, b"") for data, _ in stream.feed(chunk)]

        assert events == ["é", "a\nb", "last"]


def part(call_id=None, index=None, name=None, arguments=None, **fields):
    fragment = {"id": call_id, "index": index, "function": {"name": name, "arguments": arguments}, **fields}
    return frame(tool_calls=[{key: value for key, value in fragment.items() if value is not None}])


@pytest.mark.parametrize(
    "frames",
    [
        [part("a", 0, "f"), part("b", 1, "g", '{"y"'), part(None, 0, None, '{"x":1}'), part(None, 1, None, ":2}")],
        [part("a", 0, "f", '{"x"'), part(None, 0, None, ":1}"), part("b", 0, "g", '{"y"'), part("", 0, "", ":2}")],
        [part("a", None, "f", '{"x"'), part(arguments=":1}"), part("b", None, "g", '{"y":2}')],
        [part("a", 0, "f", '{"x"'), part("b", 0, "g", '{"y":2}'), part("a", 0, "f", ":1}")],
        [part("", None, "f", '{"x":1}'), part("", None, "g", '{"y":2}')],
        [part("a", 0, "f", '{"x":1}'), part("a", 1, "g", '{"y":2}')],
        [part("a", 0, "f", {"x": 1}), part("b", 1, "g", {"y": 2})],
    ],
    ids=["by index", "index always 0", "no index", "id repeated", "no ids", "one id for both", "parsed arguments"],
)
async def test_two_tool_calls_come_out_as_two(provider, model, frames):
    provider.will(streams(*frames, frame(None, "stop"), DONE))

    calls = (await streamed_reply(model)).tool_calls

    assert [(call.name, json.loads(call.arguments)) for call in calls] == [("f", {"x": 1}), ("g", {"y": 2})]
    assert len({call.id for call in calls if call.id}) == 2


async def test_unknown_fields_go_back_to_the_provider_next_turn(provider, model):
    signature = {"google": {"thought_signature": "s1"}}
    block = {"type": "reasoning.text", "index": 0}
    provider.will(
        streams(
            frame(role="assistant", reasoning_content="Let ", reasoning_details=[block | {"text": "Let "}]),
            frame(role="assistant", reasoning_content="me", reasoning_details=[block | {"text": "me"}]),
            frame(reasoning_details=[block | {"signature": "s2"}]),
            part("a", 0, "f"),
            part(extra_content=signature),
            DONE,
        ),
        says("Done."),
    )

    reply = await streamed_reply(model)
    await model.complete([*QUESTION, reply.message])

    assert (reply.text, reply.tool_calls) == ("", [ToolCall("a", "f", "{}")])
    assert provider.bodies[1]["messages"][1] == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Let me",
        "reasoning_details": [block | {"text": "Let me", "signature": "s2"}],
        "tool_calls": [
            {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}, "extra_content": signature}
        ],
    }


async def test_content_sent_as_parts_is_read_as_text(provider, model):
    provider.will(streams(frame([{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi."}]), DONE))

    assert (await streamed_reply(model)).text == "Hi."


async def test_a_stream_that_broke_before_any_usage_came_has_unknown_usage_rather_than_none(provider, model):
    provider.will(streams(frame("Good"), DROP))

    with pytest.raises(ModelError) as failure:
        await streamed_reply(model)
    assert (failure.value.usage.output_tokens, failure.value.usage.cost) == (None, None)
