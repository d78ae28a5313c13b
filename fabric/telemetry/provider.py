"""A tracer provider, set up by the standard `OTEL_*` variables. Imported only when they ask for one."""

import os
from contextvars import ContextVar
from importlib.metadata import entry_points

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.wording import suggest

# The SDK's default of 2,048 is less than a second of a busy host's spans.
_QUEUED_SPANS = 65536
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class ChosenIds(RandomIdGenerator):
    """Lets the next span of this context take ids that another process can derive too."""

    def __init__(self, chosen: ContextVar[tuple[int, int]]) -> None:
        self._chosen = chosen

    def generate_trace_id(self) -> int:
        return self._chosen.get()[0] or super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self._chosen.get()[1] or super().generate_span_id()


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
            "OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"
        )
        if protocol not in _OTLP_EXPORTERS:
            raise ConfigError(f"the OTLP protocol {protocol!r} is not supported. Use http/protobuf or grpc.")
        name = _OTLP_EXPORTERS[protocol]
    elif name == "zipkin":
        name = "zipkin_json"
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name not in installed.names:
        raise ConfigError(
            f"the trace exporter {name!r} is not installed (OTEL_TRACES_EXPORTER). "
            f"{suggest(name, installed.names)}"
        )
    exporter: SpanExporter = installed[name].load()()
    return exporter


def make_provider(service: str, exporters: list[str], chosen: ContextVar[tuple[int, int]]) -> TracerProvider:
    provider = TracerProvider(
        resource=Resource.create({"service.name": service}), id_generator=ChosenIds(chosen)
    )
    queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
    # A kill takes the queued spans with it, so they leave sooner than the SDK's 5 seconds.
    pause = None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else 500
    for name in exporters:
        provider.add_span_processor(BatchSpanProcessor(_exporter(name), queued, pause))
    return provider
