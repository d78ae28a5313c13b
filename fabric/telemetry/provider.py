"""A tracer provider, set up by the standard `OTEL_*` variables. Imported only when there is tracing."""

import os
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Tracer, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased, Sampler, SamplingResult

from reach_fabric.fabric.telemetry.exporters import find_exporter
from reach_fabric.fabric.telemetry.parents import Parents

Choices = ContextVar[tuple[int, int, bool]]
"""For the next span of a context: its trace's id and its own, or 0, and whether it is already sampled."""

# The SDK's default of 2,048 is less than a second of a busy host's spans.
_QUEUED_SPANS = 65536


class _ChosenIds(IdGenerator):
    """Lets the next span of this context take ids that another process can derive too."""

    def __init__(self, usual: IdGenerator, choices: Choices) -> None:
        self._usual, self._choices = usual, choices

    def generate_trace_id(self) -> int:
        return self._choices.get()[0] or self._usual.generate_trace_id()

    def generate_span_id(self) -> int:
        return self._choices.get()[1] or self._usual.generate_span_id()


class _RootSampler(Sampler):
    """Leaves a root to the usual sampler, unless an earlier run of its task has decided."""

    def __init__(self, usual: Sampler, choices: Choices) -> None:
        self._usual, self._choices = usual, choices

    def should_sample(self, *span: Any, **details: Any) -> SamplingResult:
        return (ALWAYS_ON if self._choices.get()[2] else self._usual).should_sample(*span, **details)

    def get_description(self) -> str:
        return self._usual.get_description()


def steer(tracer: trace.Tracer, provider: trace.TracerProvider, choices: Choices) -> bool:
    """Have our own tracer take chosen ids and follow its tree's sampling. Only the SDK's can."""
    if not (isinstance(tracer, Tracer) and isinstance(provider, TracerProvider)):
        return False
    tracer.id_generator = _ChosenIds(provider.id_generator, choices)
    tracer.sampler = ParentBased(_RootSampler(provider.sampler, choices))
    return True


def _exporter(name: str) -> SpanExporter:
    found = find_exporter("traces", name)
    # Between spans of different addresses, Jaeger takes a child that outlasts its parent for a wrong
    # clock, and warns. Here that is any one-way message.
    options = {"local_node_ipv4": "127.0.0.1"} if found.name.startswith("zipkin_") else {}
    exporter: SpanExporter = found.load()(**options)
    return exporter


def resource_of(service: str) -> Resource:
    return Resource.create({"service.name": service})


def make_provider(service: str, exporters: list[str]) -> tuple[TracerProvider, Parents]:
    queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
    # A kill takes the queued spans with it, so they leave sooner than the SDK's 5 seconds.
    pause = None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else 500
    parents = Parents([_exporter(name) for name in exporters], queued, pause)
    provider = TracerProvider(resource=resource_of(service))
    # The spans of a handler's libraries follow their tree too.
    provider.sampler = ParentBased(provider.sampler)
    provider.add_span_processor(parents)
    return provider, parents
