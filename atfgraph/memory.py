"""Values that steps share. Each scope is apart from the others: nothing falls through."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from atfgraph.context import current_execution, on_handlers_loop
from atfgraph.errors import AccessDenied, APIError, ConflictError
from atfgraph.runtime.additions import item_tag
from atfgraph.runtime.execution import Execution
from atfgraph.runtime.refusals import recall_refusal, record_refusal
from atfgraph.transport.channel import all_items
from atfgraph.wire import frames, payload
from atfgraph.wire import operations as ops
from atfgraph.wire.likeness import likeness
from atfgraph.wire.memory import ADDITIONS, VALUE_BYTES, Action, ListMemory, Remembered, Scope, UseMemory
from atfgraph.wire.workers import RecordKind

_PROBLEMS = {
    "not_a_number": "does not hold a number",
    "not_a_list": "does not hold a list",
    "value_too_large": f"would be over the limit of {VALUE_BYTES:,} bytes",
}


@dataclass(frozen=True, slots=True)
class Entry:
    """`version` is 0 for an item that does not exist, and rises by one at each write."""

    value: Any
    version: int


async def _recorded(
    execution: Execution, name: str, kind: RecordKind | None, compute: Callable[[], Awaitable[msgspec.Raw]]
) -> msgspec.Raw:
    if earlier := recall_refusal(execution, refused := f"refused:{name}"):
        raise earlier
    try:
        return await execution.recorded(name, kind, compute)
    except AccessDenied as refusal:
        await record_refusal(execution, refused, refusal)
        raise


class MemoryScope:
    """A replay gets back what it read before. Neither a replay nor a retry applies `append` or `incr` again."""

    def __init__(self, scope: Scope, shared: str | None = None) -> None:
        self._scope: Scope = scope
        self._shared = shared

    async def get(self, key: str, default: Any = None) -> Any:
        entry = await self.entry(key)
        return entry.value if entry.version else default

    async def entry(self, key: str) -> Entry:
        """Return the value with its version, for `if_version`."""
        reply = await self._use("get", key)
        return Entry(payload.decode(reply.value), reply.version)

    async def set(self, key: str, value: Any, *, ttl: float | None = None, if_version: int | None = None) -> int:
        """Return the new version. With `if_version`, raise `ConflictError` unless the item is at that version."""
        return (await self._use("set", key, value, ttl, if_version)).version

    async def delete(self, key: str, *, if_version: int | None = None) -> bool:
        """Return whether there was such an item."""
        return (await self._use("delete", key, if_version=if_version)).version > 0

    async def append(self, key: str, value: Any, *, ttl: float | None = None) -> int:
        """Add to a list, which is made if need be, and return the new version."""
        return (await self._use("append", key, value, ttl)).version

    async def incr(self, key: str, amount: float = 1, *, ttl: float | None = None) -> Any:
        """Add to a number, which starts at 0, and return the sum."""
        return payload.decode((await self._use("incr", key, amount, ttl)).value)

    @on_handlers_loop
    async def list(self, prefix: str = "") -> list[str]:
        """Return the keys that begin with `prefix`, in order."""
        execution = current_execution("Memory")
        request = ListMemory(execution.task.step_id, execution.task.lease_token, self._scope, self._shared, prefix)

        async def read() -> msgspec.Raw:
            return payload.encode(await all_items(execution.host.channel, ops.LIST_MEMORY, request), "list of keys")

        name = execution.journal.key(b"memory", f"list {self._scope} {self._shared} {prefix}".encode())
        keys: list[str] = payload.decode(await _recorded(execution, name, "outcome", read))
        return keys

    @on_handlers_loop
    async def _use(
        self, action: Action, key: str, value: Any = None, ttl: float | None = None, if_version: int | None = None
    ) -> Remembered:
        execution, body = current_execution("Memory"), payload.encode(value, "value")
        journal, task, place = execution.journal, execution.task, f"{self._scope} {self._shared} {key}"
        asked, item = f"{action} {place} {value if action == 'incr' else ''}".encode(), item_tag(place)
        if action == "append":
            name = execution.lasting_key(b"memory", asked, given=likeness(value))
        else:
            name = journal.key(b"memory", asked)
        if action in ADDITIONS:
            name = await journal.additions.key(name, item)
        request = UseMemory(
            task.step_id, task.lease_token, name, self._scope, key, action, self._shared, body, ttl, if_version
        )

        async def use() -> msgspec.Raw:
            if action in ("set", "delete"):
                request.undoes = journal.additions.ahead(item)
            answer = execution.write(ops.USE_MEMORY, request)
            if request.undoes:
                journal.additions.undo_with(answer, item, request.undoes)
            return msgspec.Raw(frames.encode(await answer))

        reply = ops.USE_MEMORY.decode_reply(await _recorded(execution, name, None, use))
        if reply.problem == "version_conflict":
            raise ConflictError(f'"{key}" is at version {reply.version}, not {if_version}.', code=reply.problem)
        if reply.problem:
            raise APIError(f'"{key}" {_PROBLEMS[reply.problem]}, so {action} changed nothing.', code=reply.problem)
        return reply


class Memory:
    """`app.memory`."""

    run = MemoryScope("run")
    session = MemoryScope("session")
    node = MemoryScope("node")

    @staticmethod
    def shared(name: str) -> MemoryScope:
        """Open to every node that a policy lets call the target `memory:NAME`."""
        return MemoryScope("shared", name)
