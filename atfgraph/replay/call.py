"""One thing that a handler asks for, as the scheduler sees it."""

import asyncio
from collections.abc import Callable
from typing import Any

from atfgraph.replay.branches import Branch
from atfgraph.replay.entries import Called


class Call:
    """A subclass says in `start` what the call does, and ends that with `finish`.

    `content` is a digest of all that the call asks for. An outcome only ever goes to a call with the same content.
    `kind` and `name` are for people.
    """

    is_optional = False  # It changes nothing that matters, so a replay may leave it out, or add it.
    is_wait = False  # It is a durable wait, after which replays are strict.
    starts_in_turn = False  # In a replay, it starts only when its outcome is the next on the tape.
    keeps_failure = False  # In a retry, it stands for a call that had failed, and is not tried afresh.
    similar = ""  # A digest without what may differ harmlessly. A strict replay accepts that in the same place.
    parts: dict[str, str] | None = None  # A short digest of each part of the content, to say which one differs.

    # Set by the call itself.
    observed: str | None = None  # Its outcome, if only the tape keeps that. A replay sets it before `start`.
    is_newly_observed = False
    ended_at: float | None = None  # When its outcome came about, if that is stored. It may be set before `finish`.
    outcome: tuple[Any, BaseException | None] | None = None
    has_failed = False

    # Set by the scheduler.
    id = ""  # Its content and occurrence. No two calls of a handler share one.
    occurrence = 0
    branch: Branch
    subtasks: tuple[int, int, int] | None = None
    serial = 0
    is_replayed = False
    was_delivered = False  # In an earlier pass.
    is_unordered = False
    is_started = False
    waiter: asyncio.Future[None] | None = None
    arrival: object = None
    on_finish: Callable[["Call"], None] | None = None  # None unless it is open.

    def __init__(self, kind: str, name: str, content: str) -> None:
        self.kind, self.name, self.content = kind, name, content

    @property
    def awaits_step(self) -> bool:
        """Whether all that it does now is wait for a step, which it can do as well with its handler parked."""
        return False

    def shown(self) -> str | None:
        """Return its input as text, if the server has that of the call that it is compared with."""
        return None

    def start(self) -> None:
        """Begin the work, outside the handler's context. A stream is started again for each piece."""
        raise NotImplementedError

    def stop(self) -> None:
        """Let go of whatever is under way, as nobody waits for it any more. It must write nothing."""

    def abandon(self) -> None:
        """Act on the handler's having cancelled the call. This is not called when the whole attempt is ending."""

    def finish(self, value: Any = None, error: BaseException | None = None) -> None:
        if self.on_finish:
            self.outcome = value, error
            self.has_failed |= error is not None
            self.on_finish(self)

    def result(self) -> Any:
        assert self.outcome
        (value, error), self.outcome = self.outcome, None
        if error is None:
            return value
        try:
            raise error
        finally:
            error = None  # Or this frame and the traceback would keep each other alive.

    def take_name(self, content: str, occurrence: int) -> None:
        self.content, self.occurrence, self.id = content, occurrence, f"{content}.{occurrence}"


class Diverged(Exception):
    """A strict replay made the call `new`, or ended, without having made the call `recorded`."""

    def __init__(self, recorded: Called, new: Call | None) -> None:
        self.recorded, self.new = recorded, new
