"""A limiter's answer to a handler, which a replay gets again."""

from collections.abc import Awaitable, Callable
from typing import Any

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.effect import Body, observed_value

_ADMITTED = observed_value(b"null")


def count_permit(attempt: Attempt, key: str, change: int) -> None:
    """Keep track of the permits that a handler holds, if it has been replayed."""
    if attempt.stored.history:
        held = attempt.state.setdefault(Admission, {})
        if count := held.pop(key, 0) + change:
            held[key] = count


class Admission(Body):
    """A replay that was admitted takes a permit again, as it repeats any plain I/O, but it is never refused one.

    It cannot give back the permits that it holds until their turn on the tape, so it may exceed a concurrency limit
    to get another. Otherwise two replays that each need two permits, and each have one, would wait for ever.
    """

    is_optional = True
    starts_in_turn = True  # Else a branch could take the permit of one that the tape admits first.

    def __init__(
        self,
        attempt: Attempt,
        key: str,
        timeout: float | None,
        try_to_enter: Callable[[str], bool],
        enter: Callable[[float | None, Callable[[], bool] | None], Awaitable[None]],
        leave: Callable[[], None],
    ) -> None:
        super().__init__(attempt, "limiter", "", str(key).encode(errors="replace"))
        self._key, self._timeout, self._try_to_enter, self._enter, self._leave = (
            key,
            timeout,
            try_to_enter,
            enter,
            leave,
        )

    def recall(self, observed: str) -> bool:
        return observed != _ADMITTED and super().recall(observed)

    def encode(self, value: Any) -> bytes:
        return b"null"

    def begin(self) -> None:
        if self._try_to_enter(self._key):
            self.succeed()
        elif self.observed is None:
            self.run(lambda: self._enter(self._timeout, None), self.context)
        else:
            self.run(lambda: self._enter(None, self._holds_another), self.context)

    def _holds_another(self) -> bool:
        return bool(self.attempt.state.get(Admission, {}).get(self._key, 0) > 0)

    def finish(self, value: Any = None, error: BaseException | None = None) -> None:
        if error is None and self.on_finish is None:
            self._leave()
        super().finish(value, error)

    def stop(self) -> None:
        super().stop()
        if self.outcome and self.outcome[1] is None:  # It was admitted, and nobody will release that permit.
            self.outcome = None
            self._leave()
