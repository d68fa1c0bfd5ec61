"""Time an attempt."""

import math

from atfgraph.errors import HandlerError

# A wait this long starts the time afresh, just as it would if the handler had been parked for it.
_RESTARTING_SECONDS = 1.0


class Deadline:
    """The clock is *paused* during waits that the attempt knows do not count, and *stopped* when a look at the server
    has shown that every awaited child is at a standstill, or that the server is away.
    """

    def __init__(self, seconds: float | None, now: float) -> None:
        self.seconds = self.left = seconds or math.inf
        self.is_paused = self.is_stopped = False
        self._counted_to = self._extended_at = now
        self._has_paused = False
        self._warm_since: float | None = None

    def pause(self, is_paused: bool, now: float) -> None:
        self._count(now, self.is_stopped)
        self.is_paused = is_paused
        self._has_paused = True

    def warm(self, is_warm: bool, now: float) -> None:
        if self._warm_since is not None and now - self._warm_since >= _RESTARTING_SECONDS:
            self.left, self._counted_to = self.seconds, now
        self._warm_since = now if is_warm else None

    def looked(self, is_stopped: bool, now: float) -> None:
        # Stopped at either end counts as stopped throughout: to end a step early is worse than to end it late.
        self._count(now, is_stopped or self.is_stopped)
        self.is_stopped = is_stopped

    def _count(self, now: float, is_stopped: bool) -> None:
        if not (is_stopped or self.is_paused):
            self.left -= now - self._counted_to
        self._counted_to = now

    def needs_extension(self, now: float) -> bool:
        """Say, once, that the server's own deadline for the lease should be put off, as time has not counted here."""
        if not self._has_paused or now - self._extended_at < min(self.seconds / 4, 30):
            return False
        self._extended_at, self._has_paused = now, self.is_paused
        return True

    def error(self, target: str, *, counts_children: bool) -> HandlerError:
        included = "waits for children included" if counts_children else "not counting its waits for children"
        return HandlerError(
            f"{target} ran past its timeout of {self.seconds:g} s, {included}. "
            "Raise timeout_seconds, or set it to None for no limit.",
            code="handler_timeout",
        )
