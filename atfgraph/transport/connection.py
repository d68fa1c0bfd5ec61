"""Keep requests until they are answered, through any number of reconnections."""

import asyncio
import contextvars
import logging
import math
import random
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from atfgraph.errors import APIError, AtfgraphError, InvalidPayload, ServerUnavailable
from atfgraph.transport.endpoint import Endpoint
from atfgraph.wire import frames
from atfgraph.wire.operations import A, Operation, Q
from atfgraph.wire.payload import FRAME_BYTES, FRAME_ITEMS, Limits

logger = logging.getLogger("atfgraph")

_LINGER_SECONDS = 0.01
_LEAST_TIDIED = 1000


@dataclass(slots=True)
class _Pending:
    operation: Operation[Any, Any]
    body: Any
    future: asyncio.Future[Any] | None
    repeat: bool
    refused_since: float | None = None


class Listener(Protocol):
    """A worker's view of its connection."""

    def connected(self) -> None: ...

    def pushed(self, body: msgspec.Raw) -> None: ...

    def before_send(self) -> None: ...


class Connection:
    """Every operation is safe to repeat, so whatever is unanswered when a transport breaks is simply sent again.

    `patience` is how long an outage may last before requests fail. With a listener it reconnects even when idle.
    """

    def __init__(
        self, endpoint: Endpoint, patience: float, listener: Listener | None = None, first_patience: float = math.inf
    ) -> None:
        self.endpoint = endpoint
        self.loop = asyncio.get_running_loop()
        self.is_open = False
        self.is_link = False
        self.longest_pause = 1.0  # Between attempts to connect, in seconds.
        self._patience = patience
        self._first_patience = min(patience, first_patience)
        self._listener = listener
        self._limits: Limits | None = None
        self._pending: dict[int, _Pending] = {}
        self._outbox: list[int] = []
        self._is_shuffled = False
        self._has_heard = False
        self._last_id = 0
        self._tidy_at = _LEAST_TIDIED
        self._wanted = asyncio.Event()
        self._lingering: asyncio.TimerHandle | None = None
        self._notified_at: float | None = None  # If no request has been made since.
        self._is_brisk = False  # The last notice was followed by a request soon enough to share its frame.
        self._task: asyncio.Task[None] | None = None

    def request(self, operation: Operation[Q, A], body: Q, *, repeat: bool = True) -> asyncio.Future[A]:
        """Send a request. Without `repeat` it fails with `ServerUnavailable` instead of being sent a second time."""
        future = self.loop.create_future()
        self._add(_Pending(operation, body, future, repeat))
        self._wanted.set()
        if self._notified_at is not None:
            self._is_brisk, self._notified_at = time.monotonic() - self._notified_at < _LINGER_SECONDS, None
        return future

    def notify(self, operation: Operation[Q, A], body: Q) -> None:
        """Send a request that gets no reply and is dropped if the transport breaks.

        While requests are frequent it waits a moment to share a frame. Otherwise that would cost a wake-up in vain.
        """
        self._add(_Pending(operation, body, None, repeat=False))
        self._notified_at = time.monotonic()
        if not self._is_brisk:
            self._wanted.set()
        elif self._lingering is None:
            self._lingering = self.loop.call_later(_LINGER_SECONDS, self._stop_lingering)

    def _stop_lingering(self) -> None:
        self._lingering = None
        if self._outbox:
            self._is_brisk = False
            self._wanted.set()

    @property
    def has_worked(self) -> bool:
        return self._limits is not None

    def nudge(self) -> None:
        """Have the listener's `before_send` called soon."""
        self._wanted.set()

    async def close(self) -> None:
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])
        self._fail_all(ServerUnavailable("The connection was closed before the server answered."))

    def _add(self, pending: _Pending) -> None:
        if len(self._pending) > self._tidy_at:
            # A wait that was cancelled, as a parked handler's is, would hold that handler until the server answered.
            self._pending = {
                key: each for key, each in self._pending.items() if not (each.future and each.future.done())
            }
            self._tidy_at = max(_LEAST_TIDIED, 2 * len(self._pending))
        self._last_id += 1
        self._pending[self._last_id] = pending
        self._outbox.append(self._last_id)
        if self._task is None:
            # An empty context: this task outlives the handler that happened to start it.
            self._task = self.loop.create_task(self._stay_connected(), context=contextvars.Context())

    async def _stay_connected(self) -> None:
        from atfgraph.transport.carriers import carry  # Keeps aiohttp out of `import atfgraph`.

        down_since, pause, reported = time.monotonic(), 0.02, False
        try:
            while self._pending or self._listener:
                carrier = asyncio.create_task(carry(self))
                try:
                    await asyncio.wait([carrier])
                finally:
                    carrier.cancel()
                    await asyncio.wait([carrier])
                cause = carrier.result()
                if self.is_open:
                    self.is_open = False
                    self._send_again(list(self._pending))
                if self._has_heard:  # A greeting alone ends no outage: a proxy may pass that and nothing else.
                    self._has_heard, down_since, pause, reported = False, time.monotonic(), 0.02, False
                if isinstance(cause, AtfgraphError):
                    self._fail_all(cause)
                    return
                message = f"The server at {self.endpoint.url} cannot be reached: {str(cause) or 'it is silent'}."
                if self._out_of_patience(down_since):
                    self._fail_all(ServerUnavailable(f"{message} Start it with `atfg server`, or set ATFGRAPH_SERVER."))
                    return
                if self._listener and not reported:
                    logger.warning("%s Trying again.", message)
                    reported = True
                await asyncio.sleep(random.uniform(pause / 2, pause))
                pause = min(pause * 2, self.longest_pause)
        finally:
            self._task, self.is_open = None, False

    def _out_of_patience(self, since: float) -> bool:
        # A server that has never answered is more likely absent than restarting.
        return time.monotonic() - since > (self._patience if self.has_worked else self._first_patience)

    def _fail(self, request_id: int, error: Exception) -> None:
        future = self._pending.pop(request_id).future
        if future and not future.done():
            future.set_exception(error)

    def _fail_all(self, error: Exception) -> None:
        self._outbox.clear()
        for request_id in list(self._pending):
            self._fail(request_id, error)

    def _send_again(self, request_ids: Iterable[int]) -> None:
        for request_id in request_ids:
            if pending := self._pending.get(request_id):
                if pending.repeat:
                    self._outbox.append(request_id)
                else:
                    self._fail(request_id, ServerUnavailable("The connection broke before the server answered."))
        self._is_shuffled = True
        self._wanted.set()

    # What follows is called by the carriers.

    def opened(self, limits: Limits, *, is_link: bool) -> None:
        self._limits, self.is_open, self.is_link = limits, True, is_link
        if self._listener:
            self._listener.connected()

    def can_repeat(self, request_ids: Iterable[int]) -> bool:
        return all(self._pending[each].repeat for each in request_ids if each in self._pending)

    def abandoned(self, request_ids: Iterable[int]) -> None:
        """The replies to these requests will not come."""
        self._send_again(request_ids)

    async def next_frame(self) -> tuple[bytes, list[int]]:
        """Wait for requests, and return as many as fit one frame, with the ids of those that will be answered."""
        while True:
            await self._wanted.wait()
            if self._listener:
                self._listener.before_send()
            if self._is_shuffled:  # What is sent again keeps its order, and goes once.
                self._outbox, self._is_shuffled = sorted(set(self._outbox)), False
            parts: list[bytes] = []
            request_ids: list[int] = []
            size = taken = 0
            for request_id in self._outbox[:FRAME_ITEMS]:
                part = self._encode(request_id)
                size += len(part)
                if parts and size > FRAME_BYTES:
                    break
                taken += 1
                if part:
                    parts.append(part)
                    if self._pending[request_id].future is None:
                        del self._pending[request_id]
                    else:
                        request_ids.append(request_id)
            del self._outbox[:taken]
            if not self._outbox:
                self._wanted.clear()
            if parts:
                return b"[%b]" % b",".join(parts), request_ids

    def _encode(self, request_id: int) -> bytes:
        """Return nothing for a request that was withdrawn, or that would break the frame for the others."""
        pending = self._pending.get(request_id)
        if pending is None or (pending.future and pending.future.done()):
            self._pending.pop(request_id, None)
            return b""
        assert self._limits is not None
        operation, wire_id = pending.operation, request_id if pending.future else frames.PUSH
        try:
            if field := operation.payload_field:
                self._limits.check(getattr(pending.body, field), field)
            part = frames.encode(frames.Asking(wire_id, operation.name, pending.body))
            if len(part) + 2 > self._limits.message_bytes:
                raise self._limits.too_large("request", len(part))
        except APIError as error:
            self._fail(request_id, error)
        except (TypeError, ValueError, RecursionError) as error:
            self._fail(request_id, InvalidPayload(f"An option of {operation.name} is not JSON: {error}."))
        else:
            return part
        return b""

    def receive(self, frame: bytes) -> list[frames.Answer]:
        answers = frames.decode_answers(frame)
        self._has_heard = True
        for answer in answers:
            pending = self._pending.get(answer.id)
            if pending is None:
                if answer.id == frames.PUSH and self._listener:
                    self._listener.pushed(answer.body)
            elif answer.status == 200:
                reply = pending.operation.decode_reply(answer.body)
                del self._pending[answer.id]
                if pending.future and not pending.future.done():
                    pending.future.set_result(reply)
            else:
                self._refused(answer, pending)
        return answers

    def _refused(self, answer: frames.Answer, pending: _Pending) -> None:
        error = frames.error_from(answer.status, answer.body)
        if error.code in ("overloaded", "reader_behind"):
            self.loop.call_later(random.uniform(1, 5), self._send_again, [answer.id])
            return
        if answer.status == 503:  # The server is up and its database is not.
            pending.refused_since = pending.refused_since or time.monotonic()
            if not self._out_of_patience(pending.refused_since):
                self.loop.call_later(0.25, self._send_again, [answer.id])
                return
        self._fail(answer.id, error)
