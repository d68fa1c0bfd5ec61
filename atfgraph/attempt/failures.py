"""Describe an exception as the error of an attempt."""

import contextlib
import traceback
from pathlib import Path
from typing import Any

from atfgraph.errors import (
    AtfgraphError,
    BudgetExceeded,
    GuardrailViolation,
    HandlerError,
    InvalidPayload,
    TraversalCancelled,
    TraversalFailed,
    TraversalTimedOut,
)
from atfgraph.wire import payload
from atfgraph.wire.joins import JoinFailed
from atfgraph.wire.steps import StepError

_SDK_FOLDER = str(Path(__file__).parent.parent)
_NEVER_RETRIED = ("budget_exceeded", "guardrail_violation", "invalid_input", "replay_diverged", "handler_timeout")
_CHILD_ENDINGS = (TraversalFailed, TraversalCancelled, TraversalTimedOut)


def describe(error: BaseException, retry_on: tuple[type[BaseException], ...]) -> StepError:
    cause = _sole(error)
    details: dict[str, Any] | None = None
    if isinstance(cause, _CHILD_ENDINGS):
        # A chain of parents that fail with their child all point at the step where it began.
        first = cause.details.get("cause") or {"step_id": cause.step_id, "code": cause.code}
        details = {"cause": first | {"targets": sorted({*first.get("targets", ()), cause.target or ""})}}
    if isinstance(cause, HandlerError) and cause.details:
        with contextlib.suppress(InvalidPayload):
            encoded = payload.encode(cause.details, "details")
            payload.Limits(payload_bytes=20_000, nesting=20).check(encoded, "details")
            details = payload.decode(encoded)
    if isinstance(cause, JoinFailed):
        details = {"cause": {"targets": sorted({outcome.target for outcome in cause.outcomes if outcome.error})[:100]}}
    return StepError(
        code="".join(filter(str.isprintable, _code_of(cause)))[:255] or "error",
        message=_storable(_text_of(cause), 4000),
        retryable=_may_retry(error, retry_on),
        traceback=None if isinstance(cause, GuardrailViolation) else _storable(_traceback_of(error), 16_000),
        details=details,
    )


def retry_after(error: BaseException) -> float | None:
    """Return the delay that the error, or what caused it, asks for. Of a group's, the longest."""
    if isinstance(error, BaseExceptionGroup):
        return max((delay for delay in map(retry_after, error.exceptions) if delay is not None), default=None)
    for each in (error, error.__cause__):
        seconds = getattr(each, "retry_after", None)
        if isinstance(seconds, int | float) and 0 <= seconds <= 1e9:
            return float(seconds)
    return None


def _code_of(error: BaseException) -> str:
    if isinstance(error, _CHILD_ENDINGS) and error.code != BudgetExceeded.code:
        return type(error).__name__
    return str(error.code) if isinstance(error, AtfgraphError) else type(error).__name__


def _may_retry(error: BaseException, retry_on: tuple[type[BaseException], ...]) -> bool:
    """A group may be retried if each error in it may: one that would fail the step alone does so in company too."""
    if isinstance(error, BaseExceptionGroup):
        named = (BaseException,) if isinstance(error, retry_on) else retry_on
        return all(_may_retry(each, named) for each in error.exceptions)
    is_asked = isinstance(error, retry_on) or (isinstance(error, HandlerError) and bool(error.retryable))
    return is_asked and _code_of(error) not in _NEVER_RETRIED


def _sole(error: BaseException) -> BaseException:
    """A task group wraps even a lone error, which would hide its code and whether it may be retried."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def _text_of(error: BaseException) -> str:
    try:
        return str(error) or type(error).__name__
    except Exception:
        return type(error).__name__


def _traceback_of(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_SDK_FOLDER)]
    return "".join(report.format())


def _storable(text: str, longest: int) -> str:
    """Keep both ends of a long text, and escape what UTF-8 or a database would refuse."""
    text = text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    return text if len(text) <= longest else f"{text[: longest // 2]} […] {text[-longest // 2 :]}"
