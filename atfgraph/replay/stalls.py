"""Notice when a replay gets no further."""

from collections.abc import Callable

from atfgraph.replay.hooks import Hooks
from atfgraph.replay.replay import Replay

PATIENCE_SECONDS = 30.0
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.01, 1.0
_LEAST_PATIENCE_SECONDS = 0.1


class StallWatch:
    """A handler that is idle is deadlocked for sure. Any other may only be in slow I/O, so it is given a long time."""

    def __init__(
        self, hooks: Hooks, replay: Replay, is_deadlocked: Callable[[], bool], unblock: Callable[[bool], bool]
    ) -> None:
        self._hooks, self._replay, self._is_deadlocked, self._unblock = hooks, replay, is_deadlocked, unblock
        self._patience = PATIENCE_SECONDS
        self._progress, self._stalled_seconds = replay.progress, 0.0
        self._timer = hooks.real_call_later(_FIRST_LOOK_SECONDS, self._look, _FIRST_LOOK_SECONDS)

    def stop(self) -> None:
        self._timer.cancel()

    def _look(self, seconds: float) -> None:
        """Time is counted in looks, so that a loop which was blocked does not seem to have waited."""
        replay = self._replay
        is_stalled = replay.progress == self._progress and not replay.awaits_outcome
        self._progress, self._stalled_seconds = replay.progress, self._stalled_seconds + seconds if is_stalled else 0
        pause = min(max(self._stalled_seconds, _FIRST_LOOK_SECONDS), _LONGEST_LOOK_SECONDS)
        self._timer = self._hooks.real_call_later(pause, self._look, pause)
        if not is_stalled:
            return
        if self._is_deadlocked():
            self._unblock(True)
        elif self._stalled_seconds >= (self._patience + replay.patience() if replay.order else PATIENCE_SECONDS):
            self._stalled_seconds = 0
            if self._unblock(False):  # Once the order has been left, it is likely to be in the way again.
                self._patience = max(self._patience / 4, _LEAST_PATIENCE_SECONDS)
