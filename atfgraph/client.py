"""Start runs and look at them, from outside any handler."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, overload

import msgspec

from atfgraph import tracing
from atfgraph.attempt.attempt import running
from atfgraph.attempt.context import waiting
from atfgraph.attempt.reads import recorded, request_id
from atfgraph.handle import Handle, hold_for, result_json_of, until_finished
from atfgraph.targets import Target, resolve, result_reader
from atfgraph.transport.channel import all_items
from atfgraph.transport.connection import Connection
from atfgraph.transport.endpoint import Endpoint
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.access import Greeting
from atfgraph.wire.memory import DeleteSession
from atfgraph.wire.nodes import Capability, ListCapabilities
from atfgraph.wire.operations import A, Operation, Q
from atfgraph.wire.steps import ListRuns, Pruned, Run, Status, Step, Submit
from atfgraph.wire.usage import Budget
from atfgraph.wire.waits import Approval, Decide, ListApprovals

T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    version: str | None
    session_id: str | None
    idempotency_key: str | None
    priority: int
    labels: dict[str, str] | None
    budget: Budget | None
    delay: float | None
    if_busy: Literal["queue", "reject", "cancel"]


class RunFilters(TypedDict, total=False):
    status: Status | None
    target: str | None
    node: str | None
    session_id: str | None
    owner: str | None
    label: list[str] | str
    guardrail: str | None
    since: datetime | None
    until: datetime | None


class Client:
    """A connection to the server, opened at the first call.

    Calls wait `connect_seconds` for a server that has never answered, and ride out a later outage of up to
    `reconnect_seconds`. Then they raise `ServerUnavailable`. In a handler, what it says is recorded, and a replay
    starts no run again.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        transport: str | None = None,
        connect_seconds: float = 10,
        reconnect_seconds: float = 120,
    ) -> None:
        self.endpoint = Endpoint(url, api_key, transport)
        self._patience, self._first_patience = reconnect_seconds, connect_seconds
        self._connections: dict[asyncio.AbstractEventLoop, Connection] = {}

    @property
    def url(self) -> str:
        return self.endpoint.url

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if connection := self._connections.pop(asyncio.get_running_loop(), None):
            await connection.close()

    def channel(self) -> Connection:
        """A client made at import time may be used from several event loops, and each needs its own socket."""
        loop = asyncio.get_running_loop()
        connection = self._connections.get(loop)
        if connection is None:
            for closed in [other for other in list(self._connections) if other.is_closed()]:
                self._connections.pop(closed, None)
            connection = self._connections[loop] = Connection(self.endpoint, self._patience, None, self._first_patience)
        return connection

    async def request(self, operation: Operation[Q, A], body: Q) -> A:
        """Perform any of `atfgraph.wire.operations`."""
        return await self.channel().request(operation, body)

    @overload
    async def traverse(
        self,
        target: Target,
        input: Any = None,
        timeout: float | None = None,
        *,
        returns: type[T],
        **options: Unpack[RunOptions],
    ) -> T: ...

    @overload
    async def traverse(
        self,
        target: Callable[..., Awaitable[T]],
        input: Any = None,
        timeout: float | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...

    @overload
    async def traverse(
        self, target: Callable[..., T], input: Any = None, timeout: float | None = None, **options: Unpack[RunOptions]
    ) -> T: ...

    @overload
    async def traverse(
        self,
        target: Target,
        input: Any = None,
        timeout: float | None = None,
        *,
        returns: Any = None,
        **options: Unpack[RunOptions],
    ) -> Any: ...

    async def traverse(
        self,
        target: Target,
        input: Any = None,
        timeout: float | None = None,
        *,
        returns: Any = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Start a run and return its result. At `timeout` this raises `WaitTimeout`, and the run carries on.

        The result is plain values, unless `target` is a handler or `returns` gives its type.
        """
        target, returns = resolve(target, None, returns)
        read = result_reader(target, returns)
        return read(await self._traverse(target, input, timeout, read is not payload.decode, options))

    @recorded
    async def _traverse(
        self, target: str, input: Any, timeout: float | None, whole: bool, options: RunOptions
    ) -> msgspec.Raw:
        connection, request = self.channel(), _submission(target, input, hold_for(timeout), options)
        request.whole = whole
        ending = until_finished(connection, connection.request(ops.SUBMIT, request), timeout, {"whole": whole})
        if running.get() is None:
            return result_json_of(await ending)
        async with waiting():
            return result_json_of(await ending)

    async def submit(self, target: Target, input: Any = None, **options: Unpack[RunOptions]) -> Handle:
        """Start a run. When this returns, the run is stored and will reach an outcome."""
        return self.handle(await self._submit(resolve(target)[0], input, options))

    @recorded
    async def _submit(self, target: str, input: Any, options: RunOptions) -> str:
        return (await self.request(ops.SUBMIT, _submission(target, input, 0, options))).id

    def handle(self, step_id: str) -> Handle:
        return Handle(self.channel, str(step_id))

    async def get(self, step_id: str) -> Step:
        return await self.handle(step_id).get()

    @recorded
    async def runs(self, *, limit: int | None = 50, **filters: Unpack[RunFilters]) -> list[Run]:
        """Return up to `limit` matching runs, newest first."""
        label = filters.pop("label", [])
        chosen: dict[str, Any] = {**filters, "label": [label] if isinstance(label, str) else label}
        request = ListRuns(limit=min(limit or 1000, 1000), **chosen)
        return await all_items(self.channel(), ops.LIST_RUNS, request, limit or math.inf)

    @recorded
    async def discover(self, pattern: str = "*", tags: Sequence[str] = ()) -> list[Capability]:
        """Return what this key may call whose target matches the glob `pattern` and that has all of `tags`."""
        request = ListCapabilities(pattern=pattern, tags=list(tags or ()))
        return await all_items(self.channel(), ops.LIST_CAPABILITIES, request)

    @recorded
    async def approvals(self, root_id: str | None = None) -> list[Approval]:
        """Return the pending approvals that this key may see, oldest first."""
        return await all_items(self.channel(), ops.LIST_APPROVALS, ListApprovals(root_id, limit=200))

    @recorded
    async def decide(self, approval_id: str, approved: bool, comment: str | None = None) -> Approval:
        """Approve or refuse. The first decision stands: another raises `ConflictError`."""
        return await self.request(ops.DECIDE, Decide(approval_id, approved, comment))

    @recorded
    async def turns(self, session_id: str) -> list[Run]:
        """Return the runs of one of this key's sessions, oldest first."""
        caller = (await self.request(ops.HELLO, Greeting())).caller
        return (await self.runs(session_id=session_id, owner=caller, limit=None))[::-1]

    @recorded
    async def delete_session(self, session_id: str) -> Pruned:
        """Cancel the session's unfinished turns, and erase all of its turns and its memory."""
        return await self.request(ops.DELETE_SESSION, DeleteSession(session_id))


def _submission(target: str, input: Any, wait: float, options: Mapping[str, Any]) -> Submit:
    body = payload.write({} if input is None else input, "input", repeatable=bool(options.get("idempotency_key")))
    trace = tracing.submitted(target) if tracing.is_on() else None
    return Submit(target, body, trace=trace, request_id=request_id(), wait=wait, **options)
