"""Close the streams that a handler left open."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator
from typing import Any, TypeVar

T = TypeVar("T")


class OpenStreams:
    """A traceback can keep a stream, and so its limiter's permit and its connection, until the collector comes."""

    def __init__(self) -> None:
        self._open: set[Any] = set()

    def add(self, stream: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        self._open.add(stream)
        return stream

    async def release(self, stream: AsyncGenerator[Any, None]) -> None:
        if stream in self._open:
            self._open.remove(stream)
            await stream.aclose()

    def close(self) -> None:
        if self._open:
            self._closing = asyncio.create_task(self._release_all(), context=contextvars.Context())

    async def _release_all(self) -> None:
        for stream in list(self._open):
            if not stream.ag_running:  # Else a task that the handler left behind is waiting on it.
                await self.release(stream)
