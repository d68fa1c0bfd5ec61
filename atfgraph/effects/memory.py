"""Values that steps share. Each scope is apart from the others: nothing falls through."""

from dataclasses import dataclass
from typing import Any

import msgspec

from atfgraph import hints
from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.context import current_attempt, on_handlers_loop
from atfgraph.attempt.effect import Effect, perform
from atfgraph.attempt.reads import Read
from atfgraph.effects.additions import Additions
from atfgraph.errors import APIError, ConflictError
from atfgraph.replay.content import content_of
from atfgraph.transport.channel import all_items
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.memory import ADDITIONS, VALUE_BYTES, Action, ListMemory, Remembered, Scope, UseMemory

_PROBLEMS = {
    "not_a_number": "does not hold a number",
    "not_a_list": "does not hold a list",
    "value_too_large": f"would be over the limit of {VALUE_BYTES:,} bytes",
}


@dataclass(frozen=True, slots=True)
class Entry:
    """`version` is 0 for an item that does not exist. It rises at each write, and no key has the same one twice."""

    value: Any
    version: int


class MemoryUse(Effect):
    """The server records a change together with making it. What was read is kept on the tape."""

    def __init__(self, attempt: Attempt, request: UseMemory, value: Any) -> None:
        self.request, self.value = request, value
        self.place = f"{request.scope} {request.shared} {request.item}"
        asked = f"{request.action} {self.place}".encode(errors="replace")
        super().__init__(attempt, "memory", f"{request.action} {request.item}"[:100], asked, content_of(value))
        if request.action == "get":
            self.is_optional = True
        elif request.action != "incr":  # The value may hold the time, and the reply says nothing of it.
            self.similar = self.digest(asked)

    def encode(self, value: Remembered) -> bytes | None:
        """The value first, so that a list which has grown begins as it did."""
        return b'{"value":%b,"version":%d}' % (value.value, value.version) if self.request.action == "get" else None

    def decode(self, text: msgspec.Raw) -> Remembered:
        return ops.USE_MEMORY.decode_reply(text)

    def begin(self) -> None:
        attempt, request = self.attempt, self.request
        if request.action == "get":
            self.follow(attempt.send(ops.USE_MEMORY, request))
            return
        if Additions not in attempt.state:
            attempt.state[Additions] = Additions(attempt.stored.records.values())
        additions: Additions = attempt.state[Additions]
        item, request.key = additions.tag(self.place), self.key
        if request.action in ADDITIONS:
            if overwrite := additions.overwrite_under_way(item):
                overwrite.add_done_callback(lambda _: self.start() if self.on_finish else None)
                return
            request.key, request.tag = additions.key(self.key, item), item
        if record := attempt.stored.records.get(request.key):
            self.finish(self.decode(record.value))
            return
        request.undoes = [] if request.action in ADDITIONS else additions.ahead(item)
        self.follow(answer := attempt.write(ops.USE_MEMORY, request))
        if request.undoes:
            additions.undo_with(answer, item, request.undoes)


class MemoryScope:
    """A replay gets back what it read before. Neither a replay nor a retry applies `append` or `incr` again."""

    def __init__(self, scope: Scope, shared: str | None = None) -> None:
        self._scope: Scope = scope
        self._shared = shared

    async def get(self, key: str, default: Any = None, *, returns: Any = None) -> Any:
        """Return plain values or, given the type that the item `returns`, one of that."""
        entry = await self.entry(key, returns=returns)
        return entry.value if entry.version else default

    async def entry(self, key: str, *, returns: Any = None) -> Entry:
        """Return the value with its version, for `if_version`."""
        read = hints.reader(returns, f'item "{key}"')
        reply = await self._use("get", key)
        return Entry(read(reply.value) if reply.version else None, reply.version)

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
        attempt = current_attempt("Memory")
        request = ListMemory(attempt.task.step_id, attempt.task.lease_token, self._scope, self._shared, prefix)
        asked = f"list {self._scope} {self._shared} {prefix}"
        keys: list[str] = await perform(
            Read(attempt, "memory", asked, lambda: all_items(attempt.host.channel, ops.LIST_MEMORY, request))
        )
        return keys

    @on_handlers_loop
    async def _use(
        self, action: Action, key: str, value: Any = None, ttl: float | None = None, if_version: int | None = None
    ) -> Remembered:
        attempt, body = current_attempt("Memory"), payload.write(value, "value")
        task = attempt.task
        request = UseMemory(
            task.step_id, task.lease_token, None, self._scope, key, action, self._shared, body, ttl, if_version
        )
        reply: Remembered = await perform(MemoryUse(attempt, request, value))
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
