"""What model calls use, and the limits put on that."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from atfgraph.wire.fields import Count, Reply, Request, Text

Tokens = Annotated[int, Meta(ge=0, le=2**50)]
Dollars = Annotated[float, Meta(ge=0, le=1e12)]


class Budget(Request):
    """Limits on a step and everything below it. `cost` is in US dollars, and `steps` counts the step itself."""

    tokens: Tokens | None = None
    cost: Dollars | None = None
    model_calls: Count | None = None
    steps: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None

    def within(self, other: "Budget | None") -> "Budget":
        """Return the tighter of each limit."""
        pairs = ((getattr(self, name), getattr(other, name, None)) for name in self.__struct_fields__)
        return Budget(*(min((limit for limit in pair if limit is not None), default=None) for pair in pairs))


class CallUsage(Request, omit_defaults=False):
    """What one model call used. None means unknown."""

    model: Text
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost: Dollars | None = None
    cut_off: bool = False  # It gave its handler no answer. A cost budget goes on without knowing what it cost.


class ModelUsage(Reply):
    """A sum of calls. `cost` is None if that of any is unknown.

    The tokens leave out those of the `unmetered_calls`, which were cut off or whose provider did not report them.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    unmetered_calls: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, other: "ModelUsage") -> None:
        self.calls += other.calls
        self.unmetered_calls += other.unmetered_calls
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cost = None if self.cost is None or other.cost is None else self.cost + other.cost


class Usage(ModelUsage):
    """The model calls of a step and everything below it."""

    by_model: dict[str, ModelUsage] = {}

    @classmethod
    def of(cls, parts: Iterable[tuple[str, ModelUsage]]) -> "Usage":
        total = cls()
        for model, part in parts:
            total.add(part)
            total.by_model.setdefault(model, ModelUsage()).add(part)
        return total

    @classmethod
    def of_calls(cls, calls: Iterable[CallUsage]) -> "Usage":
        def alone(call: CallUsage) -> ModelUsage:
            is_unmetered = call.input_tokens is None or call.output_tokens is None
            return ModelUsage(1, call.input_tokens or 0, call.output_tokens or 0, call.cost, int(is_unmetered))

        return cls.of((call.model, alone(call)) for call in calls)
