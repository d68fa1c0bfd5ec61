"""OpenTelemetry spans for calls and attempts. Nothing happens until the program sets a tracer provider."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

from atfgraph.attempt.attempt import running
from atfgraph.wire.workers import Task

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def is_on() -> bool:
    trace: Any = sys.modules.get("opentelemetry.trace")
    # Not `get_tracer_provider()`, which reads the environment at every call while there is none.
    return trace is not None and getattr(trace, "_TRACER_PROVIDER", None) is not None


def traceparent() -> str | None:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")


def trace_id(parent: str | None) -> str | None:
    """Return the id of the current trace or, in a process that does not trace, that of the traceparent `parent`."""
    found = _TRACEPARENT.fullmatch((traceparent() if is_on() else parent) or "")
    return found[1] if found else None


def is_traceparent(text: str) -> bool:
    return _TRACEPARENT.fullmatch(text) is not None


def known(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value is not None}


def submitted(target: str) -> str | None:
    """Mark the start of a run, and return what its attempts are to hang from."""
    from opentelemetry import trace

    with trace.get_tracer("atfgraph").start_as_current_span(f"submit {target}", kind=trace.SpanKind.PRODUCER):
        return traceparent()


def mark_failed(span: Any, error: BaseException) -> None:
    """Only the code: a message may hold a payload."""
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", str(getattr(error, "code", None) or type(error).__name__))
    span.set_status(StatusCode.ERROR)


@contextlib.contextmanager
def attempt(task: Task) -> Iterator[None]:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    facts = {
        "atfgraph.step_id": task.step_id,
        "atfgraph.run_id": task.root_id,
        "atfgraph.attempt": task.attempt,
        "atfgraph.caller": task.caller,
        "session.id": task.session_id,
    }
    with trace.get_tracer("atfgraph").start_as_current_span(
        task.target,
        TraceContextTextMapPropagator().extract({"traceparent": task.trace}) if task.trace else None,
        trace.SpanKind.CONSUMER,
        known(facts),
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except BaseException as error:
            current = running.get()
            if current is None or not current.is_over:
                mark_failed(span, error)
            elif current.exception is not None:  # Its timeout, which reaches the handler only as a cancellation.
                mark_failed(span, current.exception)
            else:
                span.set_attribute("atfgraph.unwound", "parked" if current.is_parked else "interrupted")
            raise
