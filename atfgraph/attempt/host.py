"""What an attempt needs of whatever runs it."""

import contextvars
from typing import Any, Protocol

from atfgraph.attempt.parking import WarmHandlers
from atfgraph.attempt.permits import Permits
from atfgraph.attempt.threads import Threads
from atfgraph.replay.hooks import Hooks
from atfgraph.transport.channel import StepChannel


class Host(Protocol):
    """A worker, or its stand-in for local calls."""

    @property
    def channel(self) -> StepChannel: ...

    @property
    def hooks(self) -> Hooks: ...

    permits: Permits
    threads: Threads
    warm: WarmHandlers
    variables: contextvars.Context

    def wall(self) -> float:
        """Return the seconds since the epoch."""

    def forget(self, attempt: Any) -> None:
        """The server knows how the attempt ended."""

    def clock_changed(self) -> None:
        """An attempt's clock has stopped, or started again."""
