"""What a join gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from atfgraph.errors import AtfgraphError
from atfgraph.wire.steps import StepError

OutcomeStatus = Literal["completed", "failed", "cancelled", "timed_out", "skipped"]


@dataclass(slots=True)
class Outcome:
    """What became of one call. A `skipped` one was never started, as it was no longer needed."""

    target: str
    status: OutcomeStatus = "skipped"
    result: Any = None
    error: StepError | None = None
    step_id: str | None = None


@dataclass(frozen=True, slots=True)
class Joined:
    outcomes: list[Outcome]  # One for each call, in the order given.

    @property
    def results(self) -> list[Any]:
        """The values of the calls that succeeded, in the order given."""
        return [outcome.result for outcome in self.outcomes if outcome.status == "completed"]


class JoinFailed(AtfgraphError):
    """`outcomes` has one entry for each call, in the order given, and `results` the values of those that succeeded."""

    code = "join_failed"

    def __init__(self, message: str = "", *, outcomes: Sequence[Outcome] = (), code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.outcomes = list(outcomes)
        self.results = [outcome.result for outcome in outcomes if outcome.status == "completed"]
