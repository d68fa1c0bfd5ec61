"""OpenTelemetry spans for calls, attempts and model calls. Nothing happens until the program sets a tracer provider."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from atfgraph.context import running

if TYPE_CHECKING:
    from atfgraph.model.meter import Meter
    from atfgraph.wire.workers import Task

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_REQUEST_OPTIONS = ("temperature", "max_tokens", "top_p", "seed", "frequency_penalty", "presence_penalty")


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


def _known(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value is not None}


def submitted(target: str) -> str | None:
    """Mark the start of a run, and return what its attempts are to hang from."""
    from opentelemetry import trace

    with trace.get_tracer("atfgraph").start_as_current_span(f"submit {target}", kind=trace.SpanKind.PRODUCER):
        return traceparent()


def _failed(span: Any, error: BaseException) -> None:
    """Only the code: a message may hold a payload."""
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", str(getattr(error, "code", None) or type(error).__name__))
    span.set_status(StatusCode.ERROR)


@contextlib.contextmanager
def attempt(task: "Task") -> Iterator[None]:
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
        _known(facts),
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except BaseException as error:
            execution = running.get()
            if execution is None or not execution.is_over:
                _failed(span, error)
            elif execution.exception:  # Its timeout, which reaches the handler only as a cancellation.
                _failed(span, execution.exception)
            else:
                span.set_attribute("atfgraph.unwound", "parked" if execution.context.parking else "interrupted")
            raise


@contextlib.contextmanager
def model_call(model: str, options: dict[str, Any], meter: "Meter") -> Iterator[None]:
    """Follows the GenAI conventions. It is never made current, since a stream's reader runs in between its pieces."""
    from opentelemetry import trace

    asked = {f"gen_ai.request.{name}": options.get(name) for name in _REQUEST_OPTIONS}
    execution = running.get()
    asked["gen_ai.conversation.id"] = execution.task.session_id if execution else None
    # The conventions name a provider by the API that it speaks.
    facts = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": model}
    span = trace.get_tracer("atfgraph").start_span(
        f"chat {model}", kind=trace.SpanKind.CLIENT, attributes=_known(facts | asked)
    )
    try:
        yield
    except Exception as error:
        _failed(span, error)
        raise
    finally:
        if meter.reply and meter.reply.finish_reason:
            span.set_attribute("gen_ai.response.finish_reasons", [meter.reply.finish_reason])
        for usage in meter.calls[-1:]:
            used = {
                "gen_ai.response.model": usage.model or None,
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_input_tokens,
            }
            span.set_attributes(_known(used))
        span.end()
