"""Spans, and the trace context in the envelope. With no exporter set, only the context passes on."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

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
from reach_fabric.fabric.telemetry.environment import is_set, wanted_exporters
from reach_fabric.fabric.telemetry.naming import SCOPE, describe_run, message_attributes, name_tool
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.identity import is_sampled, span_id_of, trace_id_of
from reach_fabric.protocols.outcomes import Outcome

if TYPE_CHECKING:
    from reach_fabric.fabric.session import Session
    from reach_fabric.fabric.telemetry.parents import Parents
    from reach_fabric.fabric.telemetry.salvage import Salvage

LONG_QUEUE = 1000
"""Milliseconds in a queue from which the wait gets a span of its own."""
_SHOWN_HANDOFFS = 10

_choices: ContextVar[tuple[int, int, bool]] = ContextVar("choices", default=(0, 0, False))
_NO_PARENT = Context()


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


def _made_up_header(conversation: str, flags: str) -> str:
    trace_id = trace_id_of(None, conversation)
    return f"00-{trace_id}-{trace_id[:16]}-{flags}"


class Tracing:
    """`service` names an agent's process. A caller keeps the provider and name that it has."""

    _parents: "Parents | None" = None
    _salvage: "Salvage | None" = None
    _is_steered = False

    def __init__(self, service: str | None = None, *, read_environment: bool = True) -> None:
        exporters, provider = wanted_exporters() if read_environment else [], trace.get_tracer_provider()
        has_provider = not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
        self._own = None
        if exporters and (service or not has_provider):
            from reach_fabric.fabric.telemetry.provider import make_provider

            name = service or os.environ.get("OTEL_SERVICE_NAME") or "reach-caller"
            self._own, self._parents = make_provider(name, exporters)
            provider = self._own
        self._has_global = has_provider
        self.enabled = has_provider or self._own is not None
        self._tracer = provider.get_tracer(SCOPE)
        if self.enabled:
            from reach_fabric.fabric.telemetry.provider import steer

            self._is_steered = steer(self._tracer, provider, _choices)
        self._captures = read_environment and is_set("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")

    def serve_whole_process(self) -> None:
        """Let the spans of a handler's own libraries use this provider too."""
        if self._own and not self._has_global:
            trace.set_tracer_provider(self._own)

    def serve_host(self, session: "Session") -> None:
        """Keep this host's unexported parents in the store, and export those of hosts that die."""
        if self._own and self._parents:
            from reach_fabric.fabric.telemetry.salvage import Salvage

            self._salvage = Salvage(session.store.link, self._parents, self._own.sampler)
            session.spawn(self._salvage.run())

    def close(self) -> None:
        if self._own:
            self._own.shutdown()

    def _start(
        self,
        name: str,
        parent: str | None,
        conversation: str | None,
        span_id: int = 0,
        sampled: bool = False,
        **details: Any,
    ) -> Span:
        trace_id = 0
        if conversation and not parent:
            trace_id = int(trace_id_of(None, conversation), 16)
            if not self._is_steered:
                # A provider that is not the SDK's cannot be told a trace id, except by a parent.
                parent = _made_up_header(conversation, "01")
        context = trace.set_span_in_context(NonRecordingSpan(_span_context(parent))) if parent else _NO_PARENT
        token = _choices.set((trace_id, span_id, sampled))
        try:
            return self._tracer.start_span(name, context, **details)
        finally:
            _choices.reset(token)

    def mark_send(self, envelope: Envelope) -> None:
        """Put the caller's context in the envelope, through a `send` span that all attempts hang from."""
        parent = envelope.trace = header_of(trace.get_current_span())
        if self.enabled and (not parent or is_sampled(parent)):
            if parent and self._parents:
                self._parents.vouch_for(int(parent[36:52], 16))
            attributes = message_attributes(envelope, "send")
            span = self._start(
                f"send {envelope.to}",
                parent,
                envelope.conversation,
                kind=SpanKind.PRODUCER,
                attributes=attributes,
            )
            envelope.trace = header_of(span)
            span.end()

    def mark_answer(
        self, task_id: str, address: str, channel: str | None, parent: str, conversation: str
    ) -> None:
        """A span for a person's answer, in the trace of the question's task."""
        if self.enabled and (not parent or is_sampled(parent)):
            attributes = message_attributes(
                Envelope("result", task_id, address, conversation=conversation), "receive"
            )
            attributes |= {"reach.channel": channel} if channel else {}
            self._start(f"answer from {address}", parent or None, conversation, attributes=attributes).end()

    def mark_subtask(self, envelope: Envelope, attempt_span: Span) -> None:
        """Its parent is the span that asks for it, unless that one has left the tree or its sampling."""
        span = trace.get_current_span()
        current, attempt = span.get_span_context(), attempt_span.get_span_context()
        if current.trace_id != attempt.trace_id or current.trace_flags.sampled != attempt.trace_flags.sampled:
            span, current = attempt_span, attempt
        envelope.trace = header_of(span)
        if self._parents and current.trace_flags.sampled:
            self._parents.vouch_for(current.span_id)

    def start_attempt(self, envelope: Envelope, past: Past) -> Span:
        parent, conversation = None if past.linked else envelope.trace, envelope.conversation or envelope.id
        if not parent and past.sampled is False:
            parent = _made_up_header(conversation, "00")
        if parent and not is_sampled(parent):
            return NonRecordingSpan(_span_context(parent))
        name, attributes = describe_run(envelope, past)
        if self._captures and envelope.body:
            attributes["reach.payload"] = envelope.body
        span = self._start(
            name,
            parent,
            conversation,
            int(span_id_of(envelope.id, envelope.run), 16),
            bool(past.sampled),
            kind=SpanKind.CONSUMER,
            attributes=attributes,
            links=[Link(_span_context(envelope.trace))] if past.linked and envelope.trace else None,
        )
        for handoff in past.handoffs[-_SHOWN_HANDOFFS:]:
            span.add_event("handoff", {"from": handoff.address, "to": handoff.to, "reason": handoff.reason})
        if envelope.queued >= LONG_QUEUE and span.is_recording():
            self._show_queue(envelope, parent, conversation)
        return span

    def _show_queue(self, envelope: Envelope, parent: str | None, conversation: str) -> None:
        now, attributes = time.time_ns(), message_attributes(envelope, "receive")
        since = now - envelope.queued * 10**6
        name = f"queued for {envelope.to}"
        self._start(name, parent, conversation, 0, True, attributes=attributes, start_time=since).end(now)

    def end_attempt(self, span: Span, task: Envelope, past: Past, outcome: Outcome | None) -> None:
        if past.crashes and self._salvage:
            self._salvage.look_now.set()
        if not span.is_recording():
            return
        span.set_attribute("reach.outcome", outcome.kind if outcome else "stopped")
        if outcome and outcome.envelope:
            self._describe_outcome(span, outcome, outcome.envelope)
            if outcome.kind == "hand_off":
                span.update_name(f"handoff to {outcome.envelope.to}: {describe_run(task, past)[0]}")
        span.end()

    def _describe_outcome(self, span: Span, outcome: Outcome, envelope: Envelope) -> None:
        if envelope.causes:
            reason = envelope.causes[0].message
            if outcome.kind == "hand_off":
                return span.add_event("handoff", {"to": envelope.to, "reason": reason})
            span.set_attribute("error.type", envelope.causes[0].reason)
            span.set_status(StatusCode.ERROR, reason)
        elif outcome.kind == "defer":
            span.add_event("put off", {"reason": envelope.text or "", "for_ms": outcome.pause or 0})
        elif self._captures and envelope.body:
            span.set_attribute("reach.result", envelope.body)
        return None

    @contextmanager
    def tool(self, name: str) -> Iterator[None]:
        if not self.enabled:
            yield
            return
        attributes: dict[str, Any] = {}
        # An exception's text can quote the arguments; the attempt's span gives a safe form of it.
        with self._tracer.start_as_current_span(
            name_tool(attributes, name),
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
