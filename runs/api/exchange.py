"""Perform the operations in a frame, and gather their answers into frames."""

import asyncio
import functools
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from django.conf import settings

from atfgraph.errors import APIError
from atfgraph.wire import frames
from atfgraph.wire.operations import OPERATIONS
from atfgraph.wire.payload import FRAME_BYTES, FRAME_ITEMS
from runs.engine.payloads import INLINE_BYTES
from runs.operations import Peer, perform
from runs.operations.refusals import check_role

logger = logging.getLogger("atfgraph.api")

_MOST_UNSENT = 8 * settings.LIMITS.message_bytes
_MOST_IN_ONE_REPLY = 4 * settings.LIMITS.message_bytes  # A thousand answers could come to gigabytes.
_DOES_NOT_FIT = APIError(
    f"The operation was performed, but its answer would take this reply past {_MOST_IN_ONE_REPLY:,} bytes. "
    "Ask for it in a smaller batch.",
    code="reply_too_large",
    status=413,
)
_READER_BEHIND = APIError(
    f"The operation was performed, but {_MOST_UNSENT:,} bytes of earlier answers have yet to be read. "
    "Ask for this one again.",
    code="reader_behind",
    status=429,
    retry_after=1,
)


def refusal_for(error: BaseException) -> APIError:
    if isinstance(error, APIError):
        return error
    if isinstance(error, RecursionError):
        too_deep: APIError = settings.LIMITS.too_deep("request")
        return too_deep
    if isinstance(error, msgspec.ValidationError):
        return APIError(f"The request is invalid: {error}.")
    if isinstance(error, msgspec.DecodeError | UnicodeDecodeError):
        return APIError(f"The request is not JSON in UTF-8: {error}.", code="invalid_json")
    logger.error("An operation failed.", exc_info=error)
    return APIError("The server failed; its log says why.", code="internal", status=500)


def checked_json(body: bytes) -> bytes:
    """Payloads pass through unparsed, so nothing later would notice bytes that are not UTF-8."""
    return body if body.isascii() else body.decode("utf-8-sig").encode()


@contextmanager
def until_revoked(peer: Peer, close: Callable[[], Any]) -> Iterator[None]:
    peer.service.guests[close] = peer.principal
    try:
        yield
    finally:
        del peer.service.guests[close]


class Exchange:
    def __init__(self, peer: Peer, *, is_one_reply: bool = False) -> None:
        self.peer = peer
        self.is_closed = False
        self._answers: list[bytes] = []
        self._unsent_bytes = 0
        self._room_bytes = _MOST_IN_ONE_REPLY if is_one_reply else math.inf
        self._unanswered: set[asyncio.Future[Any]] = set()
        self._has_news = asyncio.Event()
        self._has_room = asyncio.Event()
        self._keepalive: asyncio.TimerHandle | None = None
        self._keep_alive()
        self._has_news.clear()

    @property
    def is_settled(self) -> bool:
        return not (self._answers or self._unanswered)

    def receive(self, frame: bytes) -> None:
        """Raises if the frame as a whole is malformed. A bad operation in a good frame is refused alone."""
        items = frames.decode_asked(checked_json(frame))
        if len(items) > FRAME_ITEMS:
            raise APIError(f"A frame holds at most {FRAME_ITEMS:,} operations.", code="frame_too_large")
        for asked in items:
            try:
                operation = OPERATIONS.get(asked.op)
                if operation is None:
                    raise APIError(f"There is no operation {asked.op[:100]!r}.", code="unknown_operation")
                check_role(self.peer, operation)
                future = perform(self.peer, operation, operation.decode_request(asked.request))
            except Exception as error:
                self._refuse(asked.id, error)
            else:
                self._unanswered.add(future)
                future.add_done_callback(functools.partial(self._answer, asked.id))

    def push(self, body: Any) -> asyncio.Event:
        """Returns an event that is set once the reader is ready for more, or has gone."""
        self._send(frames.PUSH, 200, body)
        if self._unsent_bytes > FRAME_BYTES and not self.is_closed:
            self._has_room.clear()
        return self._has_room

    async def next_frame(self) -> bytes:
        """Wait for answers. When there have been none for a while, an empty frame shows that the server is there."""
        await self._has_news.wait()
        count = size = 0
        for answer in self._answers:
            if size > FRAME_BYTES:
                break
            count, size = count + 1, size + len(answer)
        frame = b"[%b]" % b",".join(self._answers[:count])
        del self._answers[:count]
        self._unsent_bytes -= size
        if self._unsent_bytes <= FRAME_BYTES:
            self._has_room.set()
        if not self._answers:
            self._has_news.clear()
        return frame

    def close(self) -> None:
        """Changes that were accepted are still committed. Only the waits end."""
        self.is_closed = True
        self._has_news.set()
        self._has_room.set()
        if self._keepalive:
            self._keepalive.cancel()
        for future in self._unanswered:
            future.cancel()
        if self.peer.seat:
            self.peer.seat.abandon()

    def _keep_alive(self) -> None:
        self._has_news.set()
        self._keepalive = self.peer.service.loop.call_later(frames.KEEPALIVE_SECONDS, self._keep_alive)

    def _answer(self, request_id: int, future: asyncio.Future[Any]) -> None:
        self._unanswered.remove(future)
        if future.cancelled():
            return
        if error := future.exception():
            self._refuse(request_id, error)
        elif request_id != frames.PUSH:
            self._send(request_id, 200, future.result())
        if self.peer.push is None and not self._unanswered:  # An HTTP reply ends now, even with nothing left to say.
            self._has_news.set()

    def _refuse(self, request_id: int, error: BaseException) -> None:
        refusal = refusal_for(error)
        if request_id != frames.PUSH:
            self._send(request_id, refusal.status, frames.refusal_of(refusal))

    def _send(self, request_id: int, status: int, body: Any) -> None:
        if self.is_closed:
            return
        answer = frames.encode(frames.Answering(request_id, status, body))
        if len(answer) > self._room_bytes and status == 200:
            self._refuse(request_id, _DOES_NOT_FIT)
            return
        if self._unsent_bytes > _MOST_UNSENT:
            if len(answer) > INLINE_BYTES and request_id != frames.PUSH:
                self._refuse(request_id, _READER_BEHIND)
                return
            if self._unsent_bytes > 2 * _MOST_UNSENT:  # It keeps asking, and reads not even the refusals.
                self._answers.clear()
                self.close()
                return
        self._answers.append(answer)
        self._room_bytes -= len(answer)
        self._unsent_bytes += len(answer)
        self._has_news.set()
