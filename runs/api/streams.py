"""The two replies that stay open: a step's events, and the answers to a batch."""

import asyncio
from collections.abc import AsyncIterator

import msgspec
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse

from atfgraph.errors import APIError
from atfgraph.wire import frames
from atfgraph.wire.fields import Position
from atfgraph.wire.operations import LIST_EVENTS, A
from atfgraph.wire.steps import Events, ListEvents
from runs.api.exchange import Exchange, until_revoked
from runs.operations import Peer, perform
from runs.operations.load import room_in
from runs.operations.peer import unauthenticated

EVENT_STREAM = "text/event-stream"
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")  # In JSON these can only be spacing.
_KEEPALIVE_SECONDS = 10


async def performed(peer: Peer, future: asyncio.Future[A]) -> A:
    """Wait for an operation, unless its key is revoked first."""
    with until_revoked(peer, future.cancel):
        try:
            await asyncio.wait([future])
        finally:
            future.cancel()
    if future.cancelled():
        raise unauthenticated()
    return future.result()


async def event_stream(request: HttpRequest, peer: Peer, asked: ListEvents) -> HttpResponseBase:
    if last := request.headers.get("Last-Event-ID"):
        asked.after = msgspec.convert(last, Position, strict=False)
    asked.wait = 0
    first = await perform(peer, LIST_EVENTS, asked)  # So that a refusal still has its own status.
    if first.ended and not first.items:
        return HttpResponse(status=204)  # What tells a browser's EventSource not to reconnect.

    async def chunks(page: Events) -> AsyncIterator[bytes]:
        asked.wait = _KEEPALIVE_SECONDS
        while True:
            yield (
                b"".join(
                    b"id: %d\nevent: %b\ndata: %b\n\n"
                    % (
                        event.cursor if asked.subtree else event.sequence,
                        event.type.encode(),
                        frames.encode(event).translate(_ONE_LINE),
                    )
                    for event in page.items
                )
                or b": waiting\n\n"
            )
            if page.ended:
                return
            asked.after = page.next_cursor
            try:
                page = await performed(peer, perform(peer, LIST_EVENTS, asked))
            except APIError:
                return

    return StreamingHttpResponse(chunks(first), content_type=EVENT_STREAM, headers=_UNBUFFERED)


async def batch_reply(request: HttpRequest, peer: Peer) -> HttpResponseBase:
    await room_in(peer.service)  # The SDK sends its next batch once this one is taken, so this slows it.
    is_streamed = frames.STREAM_TYPE in request.headers.get("Accept", "")
    exchange, responding = Exchange(peer, is_one_reply=not is_streamed), asyncio.current_task()
    assert responding
    responding.add_done_callback(lambda _: exchange.close())  # Also if the reply is refused, or never begins.
    exchange.receive(request.body)

    async def answers() -> AsyncIterator[bytes]:
        with until_revoked(peer, exchange.close):
            while not (exchange.is_settled or exchange.is_closed):
                yield await exchange.next_frame()

    async def lines() -> AsyncIterator[bytes]:
        yield b"[]\n"  # Sends the headers: the client's next batch waits for them.
        async for frame in answers():
            yield frame.translate(_ONE_LINE) + b"\n"

    if is_streamed:
        return StreamingHttpResponse(lines(), content_type=frames.STREAM_TYPE, headers=_UNBUFFERED)
    parts = [frame[1:-1] async for frame in answers() if frame != b"[]"]
    return HttpResponse(b"[%b]" % b",".join(parts), content_type="application/json")
