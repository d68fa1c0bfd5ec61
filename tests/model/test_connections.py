"""Connections are reused, survive cancellation and go quietly."""

import asyncio

import pytest

from atfgraph.model import HTTPChatModel
from tests.model.provider import DONE, QUESTION, STALL, frame, says, stalls, streamed_reply, streams
from tests.support.processes import python_output

PRELUDE = """
import asyncio, sys, threading, uvloop
from atfgraph.model import HTTPChatModel, Price, set_price
model = HTTPChatModel(sys.argv[1], "m")
set_price("m", Price(0, 0))
async def ask():
    print(await model.complete([]))
"""


async def test_calls_and_streams_share_one_connection(provider, model):
    for _ in range(3):
        provider.will(says("Hi."), streams(frame("Hi.", "stop"), DONE))
        await model.complete(QUESTION)
        await streamed_reply(model)

    assert len(provider.connections) == 1


async def test_the_connection_that_llama_cpp_drops_after_a_stream_is_not_reused(provider, model):
    provider.will(streams(frame("Hi.", "stop"), DONE, server="llama.cpp"))

    for _ in range(3):
        assert (await streamed_reply(model)).text == "Hi."

    assert len(provider.connections) == 3


@pytest.mark.parametrize("response", [stalls, streams(frame("Hi"), STALL)], ids=["before headers", "mid-stream"])
async def test_a_pool_of_four_is_free_after_500_cancelled_calls(provider, response):
    model = HTTPChatModel(provider.url, "m", max_connections=4)
    provider.will(response)
    for _ in range(25):
        sent = len(provider.bodies)
        calls = [asyncio.create_task(model.complete(QUESTION) if n % 2 else streamed_reply(model)) for n in range(20)]
        await provider.has_received(sent + 4)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        assert all(call.cancelled() for call in calls)
    assert len(provider.bodies) == 25 * 4

    together = asyncio.Barrier(4)

    async def once_four_are_open(request):
        await together.wait()
        return await says("Hi.")(request)

    provider.will(once_four_are_open)
    async with asyncio.timeout(5):
        assert all(await asyncio.gather(*(model.complete(QUESTION) for _ in range(4))))


async def test_one_model_serves_successive_loops_and_leaves_nothing_open(provider):
    script = PRELUDE + "asyncio.run(ask()); uvloop.run(ask()); asyncio.run(ask())"

    assert await python_output(script, provider.url, PYTHONWARNINGS="always::ResourceWarning") == "Hi.\n" * 3


async def test_loops_that_were_run_by_hand_leave_no_noise_at_exit(provider):
    script = """
for closed in (True, False, True):
    loop = asyncio.new_event_loop()
    loop.run_until_complete(ask())
    if closed:
        loop.close()
running = asyncio.new_event_loop()
threading.Thread(target=running.run_forever, daemon=True).start()
asyncio.run_coroutine_threadsafe(ask(), running).result()
"""

    assert await python_output(PRELUDE + script, provider.url) == "Hi.\n" * 4


async def test_the_environments_proxy_is_used(provider, fixture, monkeypatch):
    monkeypatch.setenv("http_proxy", provider.url)
    monkeypatch.setenv("no_proxy", "")
    await HTTPChatModel(fixture.url, "fixture-fast").complete(QUESTION)
    assert (len(provider.bodies), fixture.calls.total()) == (1, 0)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    await HTTPChatModel(fixture.url, "fixture-fast").complete(QUESTION)
    assert (len(provider.bodies), fixture.calls.total()) == (1, 1)


async def test_heavy_libraries_wait_for_the_first_call():
    script = """
import sys, atfgraph.model, atfgraph.testing.scripted
atfgraph.model.HTTPChatModel("https://example.com", "m")
print([name for name in ("aiohttp", "pydantic", "jsonschema_rs", "genai_prices", "openai") if name in sys.modules])
"""

    assert await python_output(script) == "[]\n"
