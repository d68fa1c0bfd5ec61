"""The OpenTelemetry span of a model call."""

import contextlib
from collections.abc import Iterator
from typing import Any

from atfgraph.attempt.attempt import running
from atfgraph.model.meter import Meter
from atfgraph.tracing import known, mark_failed

_REQUEST_OPTIONS = ("temperature", "max_tokens", "top_p", "seed", "frequency_penalty", "presence_penalty")


@contextlib.contextmanager
def model_call(model: str, options: dict[str, Any], meter: Meter) -> Iterator[None]:
    """Follows the GenAI conventions. It is never made current, since a stream's reader runs in between its pieces."""
    from opentelemetry import trace

    asked = {f"gen_ai.request.{name}": options.get(name) for name in _REQUEST_OPTIONS}
    attempt = running.get()
    asked["gen_ai.conversation.id"] = attempt.task.session_id if attempt else None
    # The conventions name a provider by the API that it speaks.
    facts = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": model}
    span = trace.get_tracer("atfgraph").start_span(
        f"chat {model}", kind=trace.SpanKind.CLIENT, attributes=known(facts | asked)
    )
    try:
        yield
    except Exception as error:
        mark_failed(span, error)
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
            span.set_attributes(known(used))
        span.end()
