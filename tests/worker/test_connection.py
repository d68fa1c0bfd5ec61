"""What a connection keeps, and when it sends."""

import asyncio
import weakref

from atfgraph.transport import connection as connections
from atfgraph.transport.connection import Connection
from atfgraph.transport.endpoint import Endpoint
from atfgraph.wire import operations as ops
from atfgraph.wire.payload import Limits
from atfgraph.wire.workers import Claim


async def test_cancelled_requests_are_let_go_before_they_are_answered(client):
    connection, held = Connection(client.endpoint, patience=1), weakref.WeakSet()
    for _ in range(20_000):
        held.add(future := connection.request(ops.CLAIM, Claim("worker", 1)))
        future.cancel()

    assert len(held) < 2000
    await connection.close()


async def test_a_notice_waits_to_share_a_frame_only_while_requests_are_frequent(monkeypatch):
    frames, claim = asyncio.Queue(), Claim("worker", 1)

    async def carry(connection):
        connection.opened(Limits(), is_link=True)
        while True:
            frames.put_nowait((await connection.next_frame())[0].count(b"worker_id"))

    async def sent():
        """How many operations were in each frame that left without a timer."""
        for _ in range(10):
            await asyncio.sleep(0)
        return [frames.get_nowait() for _ in range(frames.qsize())]

    async def notice_then_request():
        connection.notify(ops.CLAIM, claim)
        early = await sent()
        connection.request(ops.CLAIM, claim).add_done_callback(asyncio.Future.exception)
        return early, await sent()

    monkeypatch.setattr("atfgraph.transport.carriers.carry", carry)
    monkeypatch.setattr(connections, "_LINGER_SECONDS", 0.5)
    connection = Connection(Endpoint("http://127.0.0.1:1", "key"), patience=1)

    assert await notice_then_request() == ([1], [1])
    assert await notice_then_request() == ([], [2])

    connection.notify(ops.CLAIM, claim)
    assert await asyncio.wait_for(frames.get(), 5) == 1  # No request came, so it left alone.
    assert await notice_then_request() == ([1], [1])
    await connection.close()
