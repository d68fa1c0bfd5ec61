"""Post to one URL again and again, with aiohttp's pool, writer and parser but without its session.

A session works out the URL, headers, login and cookies anew for each request, which was a quarter of the CPU of a
model call in a step. aiohttp promises less about these lower parts, so pyproject.toml holds it below its next major
version, and tests/model/test_http.py covers what is asked of them.
"""

import asyncio
from collections.abc import Mapping
from typing import Self

from aiohttp import BaseConnector, ClientRequest, ClientTimeout, StreamReader, hdrs
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage, StreamWriter
from yarl import URL

_NO_TIMEOUT = ClientTimeout()  # Each model keeps its own deadline.
_LONG_BODY = 2**18


class Response:
    """Read `content` inside `with response:`, which drops the connection if any of it is still to come."""

    def __init__(self, connection: Connection, head: RawResponseMessage, content: StreamReader, was_long: bool) -> None:
        self.status, self.headers, self.content = head.code, head.headers, content
        self._connection = connection
        self._may_be_sending = was_long and head.code != 200  # A refusal can come before the request is all read.
        content.on_eof(self._release)

    @property
    def content_type(self) -> str:
        return self.headers.get(hdrs.CONTENT_TYPE, "").partition(";")[0].strip().lower()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _drop(self._connection)

    def _release(self) -> None:
        # llama.cpp offers keep-alive and then hangs up after each stream, which would fail a call that follows at once.
        hangs_up = self.headers.get(hdrs.SERVER) == "llama.cpp" and self.content_type == "text/event-stream"
        if hangs_up or self._may_be_sending:
            _drop(self._connection)
        else:
            self._connection.release()


class Poster:
    """It follows no redirect, which would hand the prompt to another host, and keeps no cookie."""

    def __init__(self, url: str, headers: Mapping[str, str], proxy: str | None) -> None:
        address = URL(url)
        self._request = ClientRequest("POST", address, proxy=URL(proxy) if proxy else None)
        for name, value in headers.items():
            self._request.headers[name] = value
        is_relayed = proxy and not self._request.is_ssl()
        self._first_line = f"POST {address.with_user(None) if is_relayed else address.raw_path_qs} HTTP/1.1"

    async def post(self, pool: BaseConnector, body: bytes) -> Response:
        connection = await pool.connect(self._request, [], _NO_TIMEOUT)
        try:
            protocol = connection.protocol
            assert protocol is not None
            protocol.set_response_params(read_until_eof=True)
            headers = self._request.headers.copy()  # Only now, as connecting adds a proxy's login.
            headers[hdrs.CONTENT_LENGTH] = str(len(body))
            writer = StreamWriter(protocol, asyncio.get_running_loop())
            await writer.write_headers(self._first_line, headers)
            if is_long := len(body) > _LONG_BODY:  # A short one is joined to its headers, which saves a system call.
                writer.send_headers()
            await writer.write(body, drain=False)
            del body  # It may hold images, and the wait is long.
            while True:
                head, content = await protocol.read()
                if head.code >= 200 or head.upgrade:
                    return Response(connection, head, content, is_long)
        except BaseException:
            _drop(connection)
            raise


def _drop(connection: Connection) -> None:
    if transport := connection.transport:
        transport.abort()  # Closing would first send the rest of a long request, and the provider would bill for it.
    connection.close()
