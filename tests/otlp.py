"""Decodes what an OTLP exporter posted to a test's HTTP server."""

from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status


@dataclass
class Span:
    name: str
    service: str
    trace_id: str
    span_id: str
    parent_id: str
    attributes: dict
    events: list
    """(name, attributes) pairs."""
    error: str | None


def _plain(attributes):
    kinds = {attribute.key: attribute.value.WhichOneof("value") for attribute in attributes}
    return {a.key: kinds[a.key] and getattr(a.value, kinds[a.key]) for a in attributes}


def spans_of(server):
    """Takes every request that the server has received so far."""
    spans = []
    while not server.received.empty():
        request = ExportTraceServiceRequest.FromString(server.received.get_nowait().body)
        for resource in request.resource_spans:
            service = _plain(resource.resource.attributes)["service.name"]
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                events = [(event.name, _plain(event.attributes)) for event in span.events]
                error = span.status.message if span.status.code == Status.STATUS_CODE_ERROR else None
                spans.append(Span(span.name, service, *ids, _plain(span.attributes), events, error))
    return spans
