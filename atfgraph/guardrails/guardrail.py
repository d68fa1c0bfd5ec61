"""Define a named check on a handler's input or output."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from atfgraph.attempt.context import ExecutionContext

Phase: TypeAlias = Literal["input", "output", "both"]
Verdict: TypeAlias = bool | str | Sequence[str] | None
Check: TypeAlias = Callable[..., Verdict | Awaitable[Verdict]]


@dataclass(frozen=True, slots=True)
class Guardrail:
    """`check(value, ctx)` or `check(value)`, sync or async, judges the JSON value of the given phase.

    It passes the value by returning None, True or an empty list, and refuses it by returning False, a reason or a list
    of reasons. Callers see those reasons, so keep the refused data out of them.
    """

    name: str
    check: Check
    phase: Phase = "output"
    description: str = ""
    _call: Callable[[Any, ExecutionContext], object] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(
                f"A guardrail's first argument is its name, a string that is not empty, not {self.name!r}."
            )
        if self.phase not in get_args(Phase):
            raise ValueError(f'Guardrail "{self.name}" has phase {self.phase!r}. Use "input", "output" or "both".')
        object.__setattr__(self, "_call", _taking_value_and_context(self.name, self.check))

    def applies_to(self, phase: str) -> bool:
        return self.phase in (phase, "both")

    async def verdict(self, value: Any, ctx: ExecutionContext) -> object:
        """Return whatever the check returns."""
        returned = self._call(value, ctx)
        return await returned if inspect.isawaitable(returned) else returned


class ValueRule(Guardrail):
    """A built-in check of values. It has no effects, so it judges an input again once that has been converted."""

    __slots__ = ()


def _taking_value_and_context(name: str, check: Check) -> Callable[[Any, ExecutionContext], object]:
    try:
        signature = inspect.signature(check)
    except ValueError:  # Some built-ins, such as bool, have no signature to read.
        return lambda value, _: check(value)
    except TypeError:
        raise TypeError(f'The check of guardrail "{name}" must be a function, not {check!r}.') from None

    def accepts(*args: None, **kwargs: None) -> bool:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            return False
        return True

    keyword = "ctx" if "ctx" in signature.parameters else "context"
    if keyword in signature.parameters and accepts(None, **{keyword: None}):
        return lambda value, ctx: check(value, **{keyword: ctx})
    takes_any_number = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in signature.parameters.values())
    # Any other optional parameter is the check's own, as in `lambda value, word=word: ...`, and keeps its default.
    if accepts(None) and not takes_any_number:
        return lambda value, _: check(value)
    if accepts(None, None):
        return check
    raise TypeError(f'The check of guardrail "{name}" must take (value, ctx) or (value), not {signature}.')
