"""What a cache gives a handler, which a replay gets again whatever the cache holds by then."""

import contextlib
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

import msgspec

from atfgraph.attempt import values
from atfgraph.attempt.attempt import Attempt, running
from atfgraph.attempt.context import handlers_loop
from atfgraph.attempt.effect import Body, Effect
from atfgraph.replay.content import content_of
from atfgraph.replay.hooks import is_scheduled

MISSING: Any = object()


def spelled(key: object) -> bytes:
    """As `repr`, which would give a set's members in another order in each process."""
    if not isinstance(key, tuple | frozenset):
        return repr(key).encode(errors="backslashreplace")
    parts = [spelled(part) for part in key]
    return b"%b(%b)" % (type(key).__name__.encode(), b", ".join(parts if isinstance(key, tuple) else sorted(parts)))


def recording_attempt() -> Attempt | None:
    return running.get() if is_scheduled() and not handlers_loop() else None


def _written(value: Any) -> bytes | None:
    with contextlib.suppress(values.UnrecordableError, RecursionError):
        return msgspec.json.encode(values.written(value))
    return None


class Lookup(Body):
    """`get_or_compute`. A value that is not data is not recorded, so a replay asks the cache for it again."""

    def __init__(
        self, attempt: Attempt, key: Hashable, cached: Callable[[], Any], computed: Callable[[], Awaitable[Any]]
    ) -> None:
        self.spelling = spelled(key)
        has_address = b" at 0x" in self.spelling  # Which would be another in the next process.
        super().__init__(attempt, "cache", "", content_of(key) if has_address else self.spelling)
        self._cached, self._computed = cached, computed

    def encode(self, value: Any) -> bytes | None:
        return _written(value)

    def decode(self, text: msgspec.Raw) -> Any:
        return values.read(msgspec.json.decode(text))

    def begin(self) -> None:
        if (value := self._cached()) is MISSING:
            self.run(self._compute, self.context)
        else:
            self.succeed(value)

    async def _compute(self) -> Any:
        await self.after_tape()
        return await self._computed()


class Peek(Effect):
    is_optional = True


def peeked(name: str, key: Hashable, read: Callable[[], Any]) -> Any:
    """Return what `read` gives, which may be `MISSING`, or what it gave in an earlier pass of this handler."""
    if (attempt := recording_attempt()) is None:
        return read()
    seen: list[Any] = []

    def observe() -> str:
        seen.append(value := read())
        return "[]" if value is MISSING else (_written([value]) or b"null").decode()

    text = attempt.scheduler.observe(Peek(attempt, "cache", name, name.encode(), spelled(key)), observe)
    if seen:
        return seen[0]
    with contextlib.suppress(values.UnrecordableError):
        if (before := values.read(msgspec.json.decode(text))) is not None:
            return before[0] if before else MISSING
    return read()
