"""Send this process's spans where the standard OTEL_ variables say."""

import asyncio
import logging
import os
from importlib.metadata import entry_points

from atfgraph import tracing

logger = logging.getLogger("atfgraph")

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def _otlp(setting: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{setting}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{setting}")


def _asked_exporters() -> list[str]:
    """Unlike the standard's default, nothing is sent until an exporter or an endpoint is named."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    asked = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "")
    protocol = _otlp("PROTOCOL") or "http/protobuf"
    names = [name for each in asked.lower().split(",") if (name := each.strip()) not in ("", "none")]
    return [_OTLP_EXPORTERS.get(protocol, protocol) if name == "otlp" else name for name in names]


def export_traces(service_name: str) -> None:
    """A tracer provider that the program has set stands. `service_name` is for when the environment gives none."""
    names = _asked_exporters()
    if not names or tracing.is_on():
        return
    installed = entry_points(group="opentelemetry_traces_exporter")
    if missing := [name for name in names if name not in installed.names]:
        logger.warning(
            "No traces are sent, as the exporter %s is not installed. `pip install 'atfgraph[otel]'` gives OTLP over "
            "http/protobuf.",
            missing[0],
        )
        return
    from opentelemetry import trace
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": service_name}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)  # It flushes as the process exits.
    for name in names:
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
    trace.set_tracer_provider(provider)


async def flush_traces(seconds: float) -> None:
    """Send the spans that have ended, waiting at most `seconds` for a collector that is slow or down."""
    if tracing.is_on():
        from opentelemetry import trace

        if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            await asyncio.wait([asyncio.get_running_loop().run_in_executor(None, flush)], timeout=max(0, seconds))
