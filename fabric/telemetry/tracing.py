"""Spans, and the trace context in the envelope. With no exporter set, only the context passes on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    TraceState,
)

from reach_fabric.fabric.store.records import Past
from reach_fabric.protocols.address import CHANNEL, PERSON
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.identity import derived_id, trace_id_of
from reach_fabric.protocols.outcomes import Outcome

_chosen_ids: ContextVar[tuple[int, int]] = ContextVar("chosen_ids", default=(0, 0))
_NO_PARENT = Context()


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() == "true"


def _wanted_exporters() -> list[str]:
    has_endpoint = any(os.environ.get(f"OTEL_EXPORTER_OTLP_{part}ENDPOINT") for part in ("", "TRACES_"))
    names = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    wanted = [name.strip().lower() for name in names.split(",")]
    return [] if _is_set("OTEL_SDK_DISABLED") else [name for name in wanted if name not in ("", "none")]


def header_of(span: Span) -> str | None:
    context = span.get_span_context()
    if not context.is_valid:
        return None
    parent = f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"
    return f"{parent} {context.trace_state.to_header()}" if context.trace_state else parent


def _span_context(header: str) -> SpanContext:
    state = TraceState.from_header([header[56:]]) if len(header) > 56 else None
    return SpanContext(
        int(header[3:35], 16), int(header[36:52], 16), True, TraceFlags(int(header[53:55], 16)), state
    )


def _attributes(envelope: Envelope, operation: str) -> dict[str, Any]:
    conversation = envelope.conversation or envelope.id
    attributes = {
        "messaging.system": "reach_fabric",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": envelope.to,
        "messaging.message.id": envelope.id,
        "messaging.message.conversation_id": conversation,
        "gen_ai.conversation.id": conversation,
    }
    if envelope.key:
        attributes["reach.key"] = envelope.key
    return attributes


class Tracing:
    """`service` names an agent's process. A caller keeps the provider and name that it has."""

    def __init__(self, service: str | None = None, *, read_environment: bool = True) -> None:
        exporters, provider = _wanted_exporters() if read_environment else [], trace.get_tracer_provider()
        has_provider = not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
        self._own = None
        if exporters and (service or not has_provider):
            from reach_fabric.fabric.telemetry.provider import make_provider

            name = service or os.environ.get("OTEL_SERVICE_NAME") or "reach-caller"
            provider = self._own = make_provider(name, exporters, _chosen_ids)
        self._has_global = has_provider
        self.enabled = has_provider or self._own is not None
        self._tracer = provider.get_tracer("reach_fabric")
        self._captures = read_environment and _is_set("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")

    def serve_whole_process(self) -> None:
        """Let the spans of a handler's own libraries use this provider too."""
        if self._own and not self._has_global:
            trace.set_tracer_provider(self._own)

    def close(self) -> None:
        if self._own:
            self._own.shutdown()

    def _start(
        self, name: str, parent: str | None, conversation: str | None, span_id: int = 0, **details: Any
    ) -> Span:
        trace_id = int(trace_id_of(None, conversation), 16) if conversation and not parent else 0
        if trace_id and not self._own:
            # Another's provider cannot be told a trace id, except by a parent.
            parent = f"00-{trace_id:032x}-{trace_id >> 64:016x}-01"
        context = trace.set_span_in_context(NonRecordingSpan(_span_context(parent))) if parent else _NO_PARENT
        token = _chosen_ids.set((trace_id, span_id))
        try:
            return self._tracer.start_span(name, context, **details)
        finally:
            _chosen_ids.reset(token)

    def mark_send(self, envelope: Envelope) -> None:
        """Put the caller's context in the envelope, through a `send` span that all attempts hang from."""
        envelope.trace = header_of(trace.get_current_span())
        if self.enabled:
            span = self._start(
                f"send {envelope.to}",
                envelope.trace,
                envelope.conversation,
                kind=SpanKind.PRODUCER,
                attributes=_attributes(envelope, "send"),
            )
            envelope.trace = header_of(span)
            span.end()

    def start_attempt(self, envelope: Envelope, past: Past) -> Span:
        """Also reports the runs whose hosts died, since the spans below them name them as parents."""
        for run, claimed_at, noticed_at in past.lost if self._own else ():
            lost = self._start_run(envelope, past, run, claimed_at * 10**6)
            lost.set_attribute("error.type", "crashed")
            lost.set_status(StatusCode.ERROR, "its actor died or fell silent")
            lost.end(noticed_at * 10**6)
        span = self._start_run(envelope, past, envelope.run, None)
        span.set_attribute("reach.attempt", envelope.attempt)
        if self._captures and envelope.body:
            span.set_attribute("reach.payload", envelope.body)
        return span

    def _start_run(self, envelope: Envelope, past: Past, run: int, start_time: int | None) -> Span:
        attributes, address = _attributes(envelope, "process"), envelope.to
        if address.startswith(PERSON):
            name = f"route {address}"
        elif address.startswith(CHANNEL):
            name = _name_tool(attributes, address.removeprefix(CHANNEL))
        else:
            name = f"invoke_agent {address}"
            attributes["gen_ai.operation.name"], attributes["gen_ai.agent.name"] = "invoke_agent", address
        if past.handoffs:
            latest = past.handoffs[-1]
            attributes["reach.handoff.from"], attributes["reach.handoff.reason"] = (
                latest.address,
                latest.reason,
            )
        parent, links = envelope.trace, None
        if past.linked and parent:
            # Some backends drop links, so the id is an attribute too.
            links, attributes["reach.detached_from"] = [Link(_span_context(parent))], parent[3:35]
            parent = None
        return self._start(
            name,
            parent,
            envelope.conversation or envelope.id,
            int(derived_id("span", envelope.id, run)[:16], 16),
            kind=SpanKind.CONSUMER,
            attributes=attributes,
            links=links,
            start_time=start_time,
        )

    def end_attempt(self, span: Span, outcome: Outcome | None) -> None:
        span.set_attribute("reach.outcome", outcome.kind if outcome else "stopped")
        envelope = outcome and outcome.envelope
        if outcome and envelope and envelope.causes and outcome.kind != "hand_off":
            span.set_attribute("error.type", envelope.causes[0].reason)
            span.set_status(StatusCode.ERROR, envelope.causes[0].message)
        elif self._captures and envelope and envelope.body:
            span.set_attribute("reach.result", envelope.body)
        span.end()

    @contextmanager
    def tool(self, name: str) -> Iterator[None]:
        if not self.enabled:
            yield
            return
        attributes: dict[str, Any] = {}
        # An exception's text can quote the arguments; the attempt's span gives a safe form of it.
        with self._tracer.start_as_current_span(
            _name_tool(attributes, name),
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(StatusCode.ERROR)
                raise


def _name_tool(attributes: dict[str, Any], tool: str) -> str:
    attributes["gen_ai.operation.name"], attributes["gen_ai.tool.name"] = "execute_tool", tool
    return f"execute_tool {tool}"
