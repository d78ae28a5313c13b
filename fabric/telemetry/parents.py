"""Sees to it that a span which others name as their parent gets exported.

A span is exported when it ends, which for a parent may be days after its children, or never. So one that
stays open is exported in two parts, and the store keeps a sketch of each until it is out.
"""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from itertools import filterfalse, groupby
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from reach_fabric.fabric.store.spans import Sketch
from reach_fabric.fabric.telemetry.naming import SCOPE, SKETCHED, run_name_of
from reach_fabric.protocols.wording import clip

logger = logging.getLogger("reach_fabric")

CUT_AFTER = 5.0
"""Seconds for which a parent may stay open before its first part is exported."""
_LOOK_EVERY = 0.5
_NANOSECONDS = 10**6


class Parents(SpanProcessor):
    """Stands in front of the SDK's batching. `keep` and `forget` are called from any thread."""

    def __init__(self, exporters: list[SpanExporter], queued: int | None, pause: int | None) -> None:
        self.keep: Callable[[dict[str, Sketch]], None] = lambda sketches: None
        self.forget: Callable[[list[str]], None] = lambda names: None
        # Weak, since a library may never end a span, and a full queue drops its oldest.
        self._unsent = weakref.WeakValueDictionary[int, ReadableSpan]()
        self._kept: dict[int, tuple[str, float]] = {}
        """The name of each stored sketch, and since when its span has been a parent."""
        self._rests: dict[int, ReadableSpan] = {}
        """For each open span that was cut, the beginning of its second part."""
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._watcher: threading.Thread | None = None
        self._batches = BatchSpanProcessor(_Exporters(exporters, self), queued, pause)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if not _is_send(span):
            self._unsent[span.context.span_id] = span

    def on_end(self, span: ReadableSpan) -> None:
        self._batches.on_end(span if _is_send(span) else self._ended(span))

    def _ended(self, span: ReadableSpan) -> ReadableSpan:
        """What is left to export of it."""
        with self._lock:
            if self._rests and (rest := self._rests.pop(span.context.span_id, None)):
                cut_at = rest.start_time or 0
                events = [event for event in span.events if event.timestamp >= cut_at]
                span = _copy(span, **_identity(rest), events=events, end_time=max(span.end_time or 0, cut_at))
            self._unsent[span.context.span_id] = span
        return span

    def vouch_for(self, span_id: int) -> None:
        """Something that may be exported first names this span, and so those above it, as its parent."""
        if span_id in self._kept:
            return
        with self._lock:
            sketches, span = {}, self._unsent.get(span_id)
            while span and span.context.span_id not in self._kept:
                sketch = _sketch(span)
                name = run_name_of(sketch.attributes) or sketch.span_id
                sketches[name], self._kept[span.context.span_id] = sketch, (name, time.monotonic())
                span = self._unsent.get(span.parent.span_id) if span.parent else None
            if sketches:
                self.keep(sketches)
                if not (self._watcher and self._watcher.is_alive()):
                    self._watcher = threading.Thread(target=self._watch, name="reach-spans", daemon=True)
                    self._watcher.start()

    def before_export(self, spans: Sequence[ReadableSpan]) -> None:
        parents = {span.parent.span_id for span in spans if span.parent and not span.parent.is_remote}
        for span_id in parents.difference(span.context.span_id for span in spans):
            self.vouch_for(span_id)

    def after_export(self, spans: Sequence[ReadableSpan]) -> None:
        with self._lock:
            for span in filterfalse(_is_send, spans):
                self._unsent.pop(span.context.span_id, None)
            self._release([span.context.span_id for span in spans if span.context.span_id in self._kept])

    def _release(self, span_ids: list[int]) -> None:
        names = {self._kept.pop(span_id)[0] for span_id in span_ids}
        for rest in filter(None, map(self._rests.get, span_ids)):
            # A crash must not report the first part again, so the second takes over the sketch.
            self.vouch_for(rest.context.span_id)
            names.discard(self._kept[rest.context.span_id][0])
        if names:
            self.forget(list(names))

    def _watch(self) -> None:
        """In a thread, since a handler can block the event loop."""
        while not self._stopped.wait(_LOOK_EVERY):
            self._cut_parents(time.monotonic() - CUT_AFTER)

    def _cut_parents(self, named_before: float) -> None:
        with self._lock:
            self._release([span_id for span_id in self._kept if span_id not in self._unsent])
            for span_id, (_, since) in list(self._kept.items()):
                if since <= named_before and isinstance(span := self._unsent.get(span_id), Span):
                    self._cut(span)

    def _cut(self, span: Span) -> None:
        """The span itself stays open, so its owner notices nothing, and later children name it too."""
        now, context = time.time_ns(), span.context
        first = _copy(span, attributes={**(span.attributes or {}), "reach.continued": True}, end_time=now)
        rest_id = RandomIdGenerator().generate_span_id()
        self._unsent[rest_id] = self._rests[context.span_id] = _copy(
            span,
            name=f"continued: {span.name}",
            context=SpanContext(context.trace_id, rest_id, False, context.trace_flags, context.trace_state),
            parent=context,
            start_time=now,
        )
        weakref.finalize(span, self._rests.pop, context.span_id, None)
        self._unsent[context.span_id] = first
        self._batches.on_end(first)

    def stand_in(self, sketch: Sketch, resource: Resource, crashed: bool) -> None:
        """Export a span in the name of a host that died."""

        def context(span_id: str) -> SpanContext:
            return SpanContext(int(sketch.trace_id, 16), int(span_id, 16), True, TraceFlags(1))

        ending = {"reach.outcome": "crashed", "error.type": "crashed"} if crashed else {"reach.lost": True}
        span = ReadableSpan(
            sketch.name,
            context(sketch.span_id),
            context(sketch.parent_id) if sketch.parent_id else None,
            resource,
            sketch.attributes | ending,
            status=Status(StatusCode.ERROR, "its actor died or fell silent") if crashed else Status(),
            start_time=round(sketch.start * _NANOSECONDS),
            end_time=round(max(sketch.start, sketch.end) * _NANOSECONDS),
        )
        self._batches.on_end(span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self._batches.force_flush(timeout_millis)

    def shutdown(self) -> None:
        self._stopped.set()
        # The store is closed by now. Parents that are still open will not end in time.
        self.keep, self.forget = lambda sketches: None, lambda names: None
        self._batches.force_flush()
        self._cut_parents(time.monotonic())
        self._batches.shutdown()  # type: ignore[no-untyped-call]


class _Exporters(SpanExporter):
    def __init__(self, exporters: list[SpanExporter], parents: Parents) -> None:
        self._exporters, self._parents = exporters, parents

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._parents.before_export(spans)
        # Zipkin's exporter gives a whole batch the service of its first span.
        batches = [list(batch) for _, batch in groupby(spans, lambda span: span.resource)]
        results = [self._send(exporter, batch) for exporter in self._exporters for batch in batches]
        self._parents.after_export(spans)
        return SpanExportResult.SUCCESS if all(results) else SpanExportResult.FAILURE

    @staticmethod
    def _send(exporter: SpanExporter, spans: list[ReadableSpan]) -> bool:
        try:
            return exporter.export(spans) is SpanExportResult.SUCCESS
        except Exception as error:
            # Its text can quote a URL with a credential.
            logger.warning(
                "%s dropped %d spans: %s. Is the collector running?",
                *(type(exporter).__name__, len(spans), type(error).__name__),
            )
            return False

    def shutdown(self) -> None:
        for exporter in self._exporters:
            exporter.shutdown()


def _is_ours(span: ReadableSpan) -> bool:
    scope = span.instrumentation_scope
    return scope is not None and scope.name == SCOPE


def _is_send(span: ReadableSpan) -> bool:
    """A caller's `send` ends at once, so following it would only cost time."""
    return span.kind is SpanKind.PRODUCER and _is_ours(span)


def _identity(span: ReadableSpan) -> dict[str, Any]:
    return {"name": span.name, "context": span.context, "parent": span.parent, "start_time": span.start_time}


def _copy(span: ReadableSpan, **changes: Any) -> ReadableSpan:
    parts = ("resource", "events", "links", "kind", "status", "instrumentation_scope")
    same: dict[str, Any] = {part: getattr(span, part) for part in parts}
    same["attributes"] = dict(span.attributes or {})
    return ReadableSpan(**_identity(span) | same | changes)


def _sketch(span: ReadableSpan) -> Sketch:
    # A library's attributes may hold prompts or secrets, which do not belong in Redis.
    attributes = dict(span.attributes or {}) if _is_ours(span) else {}
    return Sketch(
        service=str(span.resource.attributes["service.name"]),
        name=_storable(span.name),
        trace_id=f"{span.context.trace_id:032x}",
        span_id=f"{span.context.span_id:016x}",
        start=(span.start_time or 0) / _NANOSECONDS,
        end=(span.end_time or time.time_ns()) / _NANOSECONDS,
        parent_id=f"{span.parent.span_id:016x}" if span.parent else None,
        attributes={name: value for name, value in attributes.items() if name in SKETCHED},
    )


def _storable(name: str) -> str:
    return clip(str(name), 200).encode(errors="replace").decode()
