"""Turn the first refusal among a capability's guardrails into a violation."""

import traceback
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, Literal

from atfgraph.attempt.context import ExecutionContext
from atfgraph.errors import GuardrailViolation
from atfgraph.guardrails.guardrail import Guardrail


async def enforce(
    guardrails: Iterable[Guardrail], phase: Literal["input", "output"], value: Any, ctx: ExecutionContext
) -> None:
    """Run the guardrails of `phase` on a JSON value in order, and raise `GuardrailViolation` at the first refusal."""
    if phase not in ("input", "output"):
        raise ValueError(f'Guardrails are enforced on the "input" or the "output", not on {phase!r}.')
    for guardrail in guardrails:
        if not guardrail.applies_to(phase):
            continue
        try:
            reason = _reason_in(await guardrail.verdict(value, ctx))
        except (Exception, SystemExit) as error:
            reason = _reason_for_crash(error)
        # Outside the except block, or the check's exception would travel on as __context__ with the data in its text.
        if reason is not None:
            raise GuardrailViolation(guardrail.name, phase, reason)


def _reason_in(verdict: object) -> str | None:
    if verdict is None or verdict is True:
        return None
    if verdict is False:
        return "the check returned False"
    reasons = [verdict] if isinstance(verdict, str) else verdict
    if isinstance(reasons, list | tuple) and all(isinstance(reason, str) for reason in reasons):
        # An empty string still refuses: it is what `return str(error)` gives for many errors.
        return ("; ".join(filter(None, reasons)) or "the check gave an empty reason") if reasons else None
    return (
        f"the check returned a value of type {type(verdict).__name__}; "
        "it must return None, a boolean, a string or a list of strings"
    )


def _reason_for_crash(error: BaseException) -> str:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    place = f"{PurePath(frame.f_code.co_filename).name}:{line} in {frame.f_code.co_name}"
    return f"the check raised {type(error).__name__} at {place} (its message is withheld, as it may quote the data)"
