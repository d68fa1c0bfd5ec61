"""Ask the server now and then whether the children that an attempt awaits can move, since only it knows."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from atfgraph.replay.hooks import Hooks
from atfgraph.wire.waits import WaitState

MOVING = WaitState(stopped=False, parkable=False)

_OUTAGE_SECONDS = 1.0  # An answer that takes longer shows that the server or its database was away.
_HURRIED_SECONDS = 0.01


class Lookout:
    """`ask` returns the server's answer, or else the attempt's last write. `tell` is given how things stand, and
    returns the most seconds until it wants to hear again, or None for not until `resume`.
    """

    def __init__(
        self,
        hooks: Hooks,
        timeout_seconds: float | None,
        ask: Callable[[], asyncio.Future[Any] | None],
        tell: Callable[[WaitState], float | None],
    ) -> None:
        self._hooks = hooks
        self._ask, self._tell = ask, tell
        self._longest = min(2.0, (timeout_seconds or math.inf) / 4)
        self._period = first_look(timeout_seconds)
        self._timer: asyncio.TimerHandle | None = None
        self._is_asking = self._is_server_away = False
        self.resume()

    def resume(self) -> None:
        if self._timer is None and not self._is_asking:
            self._period = min(0.5, self._longest)
            self._after(self._period, self.look)

    def hurry(self) -> None:
        """The attempt is keeping a permit from other work."""
        if not self._is_asking:
            self._period = _HURRIED_SECONDS
            self._after(self._period, self.look)

    def close(self) -> None:
        self._ask, self._tell = lambda: None, lambda _: None
        if self._timer:
            self._timer.cancel()

    def _after(self, seconds: float, callback: Callable[..., None], *args: Any) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._hooks.real_call_later(seconds, callback, *args)

    def look(self) -> None:
        asked, self._is_asking, self._is_server_away = self._ask(), True, False
        if asked is None or asked.done():
            self._report(MOVING)
        else:
            self._after(_OUTAGE_SECONDS, self._miss, asked)
            asked.add_done_callback(self._heard)

    def _miss(self, asked: asyncio.Future[Any]) -> None:
        """Not by the time at which the answer is heard, which a handler that blocks the loop would put off."""
        self._is_server_away = not asked.done()

    def _heard(self, asked: asyncio.Future[Any]) -> None:
        answer = None if asked.cancelled() or asked.exception() else asked.result()
        state = answer if isinstance(answer, WaitState) else MOVING
        self._report(WaitState(True, state.parkable) if self._is_server_away else state)

    def _report(self, state: WaitState) -> None:
        if self._timer:
            self._timer.cancel()
        most = self._tell(state)
        self._timer, self._is_asking = None, False
        if most is not None:
            self._period = min(self._period * (2 if self._period < 0.5 else 1.2), self._longest)
            self._after(min(self._period, most), self.look)


def first_look(timeout_seconds: float | None) -> float:
    return min(0.5, (timeout_seconds or math.inf) / 4)
