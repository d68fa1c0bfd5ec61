"""Something else answers in the server's place."""

import asyncio

import pytest

from atfgraph import APIError, Client, ServerUnavailable
from tests.support.waiting import until, until_status


def reply(status, body, content_type="text/html"):
    head = f"HTTP/1.1 {status} X\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"{head}\r\n\r\n{body}".encode()


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(reply(404, "no route"), id="404"),
        pytest.param(reply(302, ""), id="redirect"),
        pytest.param(reply(200, "<p>Back soon"), id="page"),
        pytest.param(reply(200, "{]", "application/json"), id="other JSON"),
        pytest.param(reply(401, '{"error":{"code":"denied","message":"No."}}', "application/json"), id="gateway"),
    ],
)
async def test_once_a_connection_has_worked_it_is_an_outage(app, serve, server, relay, transport, answer):
    release = asyncio.Event()

    @app.skill()
    async def work():
        return await release.wait()

    await serve(app, endpoint=relay.endpoint())
    async with Client(relay.url, server.api_key) as distant:
        handle = await distant.submit(f"{app.name}.work")
        await until_status(handle, "running")
        result = asyncio.ensure_future(handle.result())
        relay.answer = answer
        relay.cut()
        release.set()
        await until(lambda: relay.answers >= 6, "both to try again")
        relay.answer = None

        assert await result is True


@pytest.mark.parametrize("answer", [reply(404, "no route"), reply(200, "<p>A shop")], ids=["404", "page"])
async def test_at_first_it_is_a_wrong_address(server, relay, answer):
    relay.answer = answer
    async with Client(relay.url, server.api_key) as distant:
        with pytest.raises(APIError, match="not from an atfgraph server"):
            await distant.runs()


async def test_an_outage_that_lets_only_greetings_through_is_reported_in_the_end(server, relay):
    relay.answer, relay.answered = reply(403, "blocked"), b"POST "
    async with Client(relay.url, server.api_key, transport="http", reconnect_seconds=0.3) as distant:
        with pytest.raises(ServerUnavailable, match="HTTP 403"):
            await distant.runs()
