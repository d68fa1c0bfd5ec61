"""Move a connection's frames until the transport breaks: over the link if it can be had, else over HTTP."""

import asyncio
import logging
from typing import TYPE_CHECKING, NoReturn

import aiohttp
import msgspec

from atfgraph.errors import AtfgraphError
from atfgraph.transport.endpoint import SILENCE_SECONDS
from atfgraph.wire import frames
from atfgraph.wire.access import PROTOCOL
from atfgraph.wire.headers import REFUSAL_HEADER
from atfgraph.wire.operations import API_PREFIX, HELLO
from atfgraph.wire.payload import Limits

if TYPE_CHECKING:
    from atfgraph.transport.connection import Connection

logger = logging.getLogger("atfgraph")

_MOST_STREAMS = 16


async def carry(connection: "Connection") -> BaseException:
    """Return what broke the transport. An `AtfgraphError` means that trying again is pointless."""
    try:
        await _carry(connection)
    except ExceptionGroup as group:
        return group.exceptions[0]
    except Exception as error:
        return error
    return ConnectionError("it closed")


async def _carry(connection: "Connection") -> None:
    endpoint = connection.endpoint
    api = endpoint.url + API_PREFIX
    async with endpoint.open_session() as session:
        limits = await _greet(connection, session, api)
        socket = None if endpoint.transport == "http" else await _open_link(connection, session, api)
        connection.opened(limits, is_link=socket is not None)
        async with asyncio.TaskGroup() as tasks:
            if socket is None:
                await _post_batches(connection, session, api, tasks)
            else:
                tasks.create_task(_read_link(connection, socket))
                await _write_link(connection, socket)


async def _greet(connection: "Connection", session: aiohttp.ClientSession, api: str) -> Limits:
    async with session.get(api + HELLO.path, params={"protocol": PROTOCOL}, allow_redirects=False) as response:
        await _require_success(connection, response, "application/json")
        try:
            return HELLO.decode_reply(await response.read()).limits
        except msgspec.DecodeError:
            raise _strangers_answer(connection, response.status, b"") from None


async def _require_success(connection: "Connection", response: aiohttp.ClientResponse, content_type: str) -> None:
    if response.status >= 500 or response.status in (408, 429):
        raise ConnectionError(f"it answered HTTP {response.status}")
    if response.status != 200 or response.content_type != content_type:
        body = await response.read()
        is_too_large = response.status == 413 and response.method == "POST"  # Whoever says so will say it again.
        if REFUSAL_HEADER in response.headers or is_too_large:
            raise frames.error_from(response.status, body)
        raise _strangers_answer(connection, response.status, body)


def _strangers_answer(connection: "Connection", status: int, body: bytes) -> Exception:
    """At first it means a wrong address. Later it means a proxy that has lost its route to the server for a while."""
    if connection.has_worked:
        return ConnectionError(f"something else answered in its place, with HTTP {status}")
    return frames.error_from(status, body)


async def _open_link(
    connection: "Connection", session: aiohttp.ClientSession, api: str
) -> aiohttp.ClientWebSocketResponse | None:
    try:
        async with asyncio.timeout(SILENCE_SECONDS):
            return await session.ws_connect(api + "/link", max_msg_size=0, heartbeat=SILENCE_SECONDS)
    except (aiohttp.WSServerHandshakeError, aiohttp.ServerDisconnectedError) as refusal:
        # Only the status: the text of a handshake error includes the request's headers, and so the key.
        status = getattr(refusal, "status", "a closed socket")
        if connection.endpoint.transport != "link":
            logger.info("The link was refused with %s, so this connection stays on HTTP.", status)
            return None
        if connection.has_worked:
            raise ConnectionError(f"the link was refused with {status}") from None
        raise AtfgraphError(f"The link was refused with {status}.", code="link_refused") from None


async def _read_link(connection: "Connection", socket: aiohttp.ClientWebSocketResponse) -> NoReturn:
    while (message := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
        connection.receive(message.data)
    raise ConnectionError("the link closed")


async def _write_link(connection: "Connection", socket: aiohttp.ClientWebSocketResponse) -> NoReturn:
    while True:
        frame, _ = await connection.next_frame()
        await socket.send_bytes(frame)


async def _post_batches(
    connection: "Connection", session: aiohttp.ClientSession, api: str, tasks: asyncio.TaskGroup
) -> NoReturn:
    """Send one batch at a time, so that they arrive in order, and read their replies side by side."""
    streams: dict[asyncio.Task[None], set[int]] = {}
    while True:
        frame, request_ids = await connection.next_frame()
        response = await session.post(
            api + "/batch", data=frame, headers={"Accept": frames.STREAM_TYPE}, allow_redirects=False
        )
        await _require_success(connection, response, frames.STREAM_TYPE)
        if len(streams) >= _MOST_STREAMS:
            # Each long wait holds a socket. The smallest streams are dropped and asked again as one.
            droppable = [task for task, waits in streams.items() if connection.can_repeat(waits)]
            for reader in sorted(droppable, key=lambda task: len(streams[task]))[: _MOST_STREAMS // 2]:
                reader.cancel()
                connection.abandoned(streams[reader])
        unanswered = set(request_ids)
        reader = tasks.create_task(_read_stream(connection, response, unanswered))
        streams[reader] = unanswered
        reader.add_done_callback(streams.pop)
        reader.add_done_callback(lambda _, response=response: response.close())  # type: ignore[misc]


async def _read_stream(connection: "Connection", response: aiohttp.ClientResponse, unanswered: set[int]) -> None:
    """Each line is a frame of answers."""
    pieces: list[bytes] = []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            unanswered.difference_update(answer.id for answer in connection.receive(b"".join([*pieces, end])))
            pieces.clear()
        pieces.append(rest)
    if unanswered:
        raise ConnectionError("a reply was cut short")
