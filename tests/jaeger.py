"""Starts a real Jaeger, and reads traces through the API behind its UI."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.otlp import Span
from tests.servers import HOST, closed_port

SCRIPT = Path(__file__).parents[1] / "scripts" / "jaeger.sh"


@dataclass
class Jaeger:
    ui: str
    environment: dict
    """The variables that make a process export to it."""
    pid: int


@dataclass
class Trace:
    id: str
    spans: list[Span]
    """In the order of their starts. Zipkin's format makes every attribute a string."""
    warnings: list[str]
    """Those of the trace and of all its spans, such as a missing parent."""


@contextmanager
def running_jaeger():
    with closed_port() as ui_port, closed_port() as zipkin_port:
        ports = {"JAEGER_UI_PORT": str(ui_port), "JAEGER_ZIPKIN_PORT": str(zipkin_port)}
    ui, zipkin = f"http://{HOST}:{ui_port}", f"http://{HOST}:{zipkin_port}/api/v2/spans"
    environment = {
        "OTEL_TRACES_EXPORTER": "zipkin",
        "OTEL_EXPORTER_ZIPKIN_ENDPOINT": zipkin,
        "REACH_JAEGER_URL": ui,
    }
    with subprocess.Popen([SCRIPT], env=os.environ | ports) as process:
        try:
            while not (_answers(ui) and _answers(zipkin)):
                assert process.poll() is None, "Jaeger did not start"
                time.sleep(0.02)
            yield Jaeger(ui, environment, process.pid)
        finally:
            process.kill()


def _answers(url):
    try:
        return httpx.get(url, trust_env=False)
    except httpx.TransportError:
        return None


def _get(ui, path, **query):
    response = httpx.get(f"{ui}/api/{path}", params=query, trust_env=False, timeout=30)
    return [] if response.status_code == 404 else response.raise_for_status().json()["data"] or []


def _event(log):
    text = log["fields"][0]["value"]
    return next(iter(json.loads(text).items())) if text.startswith("{") else (text, {})


def _span(span, processes):
    tags = {tag["key"]: tag["value"] for tag in span["tags"]}
    return Span(
        name=span["operationName"],
        service=processes[span["processID"]]["serviceName"],
        trace_id=span["traceID"].zfill(32),
        span_id=span["spanID"],
        parent_id=span["references"][0]["spanID"] if span["references"] else "",
        attributes=tags,
        events=[_event(log) for log in span["logs"]],
        error=tags.get("error.message", "") if tags.get("error") else None,
    )


def _trace(found):
    spans = sorted(found["spans"], key=lambda span: span["startTime"])
    return Trace(
        found["traceID"].zfill(32),
        [_span(span, found["processes"]) for span in spans],
        [warning for part in (found, *spans) for warning in part["warnings"] or ()],
    )


def read_trace(ui, trace_id):
    """What Jaeger holds of the trace so far, or None."""
    return next(map(_trace, _get(ui, f"traces/{trace_id}")), None)


def search(ui, service, tags=None):
    """The traces in which a span of that service has all the tags, as the UI's search finds them."""
    return [_trace(found) for found in _get(ui, "traces", service=service, tags=json.dumps(tags or {}))]
