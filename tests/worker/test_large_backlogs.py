"""More large payloads are due at once than a server holds for one reader."""

import asyncio

import pytest

from atfgraph import Client, current_context
from atfgraph.wire import operations as ops
from atfgraph.wire.workers import Renew
from tests.support.waiting import until

pytestmark = pytest.mark.own_server(MAX_PAYLOAD_BYTES=1 << 20, LEASE_SECONDS=15)  # So it holds 16 MiB.
TEXT, COUNT = "x" * 1_000_000, 80


@pytest.fixture
async def backlog(app, serve, client):
    @app.skill()
    async def attempt(text: str):
        return current_context().attempt

    await (await serve(app)).__aexit__()
    return [await client.submit(f"{app.name}.attempt", {"text": TEXT}) for _ in range(COUNT)]


async def test_each_input_arrives_in_its_first_attempt(app, serve, transport, backlog):
    await serve(app, capacity=COUNT)

    assert await asyncio.gather(*(handle.result(timeout=60) for handle in backlog)) == [1] * COUNT


async def test_a_renewal_that_overtakes_inputs_does_not_list_them(app, serve, relay, backlog):
    worker = await serve(app, capacity=COUNT, endpoint=relay.endpoint())
    await until(lambda: worker.accepted, "the first input")

    listed = (await worker.channel.request(ops.RENEW, Renew(worker.id))).held

    assert len(listed) <= worker.accepted  # It would hand the others back as lost.
    assert await asyncio.gather(*(handle.result(timeout=60) for handle in backlog)) == [1] * COUNT


async def test_results_come_over_the_same_link_to_a_reader_that_falls_behind(app, serve, client, server, relay):
    app.skill(name="text")(lambda: TEXT)
    await serve(app)
    handle = await client.submit(f"{app.name}.text")
    await handle.result()

    async with Client(relay.url, server.api_key, transport="link") as distant:
        await distant.runs()
        connections = relay.connections
        results = await asyncio.gather(*(distant.handle(handle.id).result() for _ in range(2 * COUNT)))

    assert (set(results), relay.connections) == ({TEXT}, connections)
