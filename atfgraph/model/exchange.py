"""Read one provider response through to its reply."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from atfgraph.errors import ModelError
from atfgraph.model.assembly import Assembly, Frame
from atfgraph.model.endpoint import Endpoint
from atfgraph.model.event_stream import EventStream
from atfgraph.model.failures import provider_error
from atfgraph.model.reply import Delta, Reply

if TYPE_CHECKING:
    from atfgraph.model.posting import Response

_decode_frame = msgspec.json.Decoder(Frame, strict=False).decode
_DRAIN_SECONDS = 0.25


class Exchange(msgspec.Struct):
    endpoint: Endpoint
    request: dict[str, Any]
    response: "Response"
    assembly: Assembly

    async def read_whole(self) -> Reply:
        with self.response:
            content = self.response.content
            self._take(content.read_nowait() if content.is_eof() else await content.read())
        return self.assembly.finish()

    async def read_stream(self) -> AsyncGenerator[Delta, None]:
        if self.response.content_type == "application/json":  # The server ignored `stream`, or has an error to give.
            async with self.endpoint.deadline(self.assembly.asked_for):
                reply = await self.read_whole()
            yield Delta(reply.text, reply)
            return

        events = EventStream()
        done = False
        with self.response:
            while not done:
                chunk = await self._next_chunk()
                # Reading goes on past `finish_reason`, since usage comes after it.
                for data, is_error in events.feed(chunk):
                    if is_error:
                        self._raise_reported(data)
                    if done := data == b"[DONE]":
                        await self._drain()
                        break
                    if text := self._take(data):
                        yield Delta(text)
                if not chunk:
                    break
        if not (done or self.assembly.finish_reason):
            raise self.assembly.failure("stopped streaming before its reply was complete. Try again", retryable=True)
        yield Delta("", self.assembly.finish())

    async def _next_chunk(self) -> bytes:
        try:
            async with self.endpoint.deadline(self.assembly.asked_for):
                return await self.response.content.readany()
        except ModelError as error:
            if self.assembly.finish_reason:
                return b""  # The answer is whole and paid for; only its usage can be missing.
            error.usage = self.assembly.usage() or error.usage
            raise

    async def _drain(self) -> None:
        """A connection is reused only if its response was read to the end, which may come just after [DONE]."""
        if self.response.content.is_eof():
            return
        from aiohttp import ClientError

        with suppress(ClientError, OSError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self.response.content.read()

    def _take(self, data: bytes) -> str:
        try:
            frame = _decode_frame(data)
            text = self.assembly.add(frame)
        except (ValueError, TypeError, AttributeError, KeyError):
            problem = f"sent something other than a chat completion. Check that {self.endpoint.url} is the right URL"
            raise self.assembly.failure(problem, retryable=True) from None
        if frame.error or frame.object == "error":
            self._raise_reported(data)
        for choice in frame.choices or ():
            if choice.error or choice.finish_reason == "error":
                self._raise_reported(msgspec.json.encode(choice.error))
        return text

    def _raise_reported(self, data: bytes) -> NoReturn:
        error = provider_error(self.endpoint, self.request, 200, self.response.headers, data)
        error.usage = self.assembly.usage()
        raise error
