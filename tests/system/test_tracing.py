"""Spans, exported by real actors and decoded from OTLP."""

import os

import pytest
from opentelemetry import trace

from reach_fabric import ConfigError, Permanent
from tests.otlp import spans_of
from tests.servers import http_server
from tests.support import make_app
from tests.system.processes import kill

CALLERS_SPAN = trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDEF, False, trace.TraceFlags(1)))


@pytest.fixture
async def collector(monkeypatch):
    async with http_server() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        monkeypatch.setenv("OTEL_SERVICE_NAME", "caller")
        yield server


def lineage(span, spans):
    by_id, names = {span.span_id: span for span in spans}, []
    while span:
        names.append(f"{span.service}: {span.name}")
        span = by_id.get(span.parent_id)
    return names[::-1]


async def test_one_trace_spans_caller_planner_worker_router_and_channel(run, collector):
    app = make_app(people={"editor": {"addresses": {"console": "ed"}}})

    @app.agent
    async def backup(ctx, text: str) -> str:
        ctx.progress("reading")
        with trace.get_tracer("library").start_as_current_span("model call"):
            await ctx.step(os.getcwd)
        ctx.tell("person:editor", text)
        return text

    @app.agent(handoff=backup)
    async def worker(ctx, text: str) -> str:
        raise ConnectionError if ctx.attempt == 1 else Permanent("no luck")

    @app.agent
    async def planner(ctx, text: str) -> str:
        return await ctx.ask(worker, text)

    async with run(app) as fabric:
        with trace.use_span(CALLERS_SPAN):
            task = await fabric.submit(planner, "private words", conversation="chat-1")
        await task.result()
        status = await task.status()

    spans = spans_of(collector)
    named = {span.name: span for span in spans}
    assert {span.trace_id for span in spans} == {f"{0xABC:032x}"} == {status.trace_id}
    top = ["caller: send planner", "planner: invoke_agent planner", "backup: invoke_agent backup"]
    assert lineage(named["execute_tool console"], spans) == [
        *top,
        "system:router: route person:editor",
        "channel:console: execute_tool console",
    ]
    assert lineage(named["execute_tool getcwd"], spans) == [
        *top,
        "backup: model call",
        "backup: execute_tool getcwd",
    ]
    assert named["send planner"].parent_id == f"{0xDEF:016x}"
    assert [span.error for span in spans if span.service == "worker"] == ["ConnectionError", "no luck"]
    assert named["invoke_agent backup"].events == [("progress", {"text": "reading"})]
    assert named["invoke_agent backup"].attributes.items() >= {
        ("gen_ai.operation.name", "invoke_agent"),
        ("gen_ai.agent.name", "backup"),
        ("gen_ai.conversation.id", "chat-1"),
        ("messaging.system", "reach_fabric"),
        ("messaging.destination.name", "backup"),
        ("reach.handoff.reason", "no luck"),
    }
    assert "private words" not in repr(spans)


async def test_a_conversation_is_one_trace_across_requests_and_a_kill(run, collector, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    app = make_app()

    @app.agent
    async def child(ctx, text: str) -> str:
        return text

    @app.agent
    async def parent(ctx, text: str) -> None:
        await ctx.ask(child, text)
        if ctx.attempt == 1:
            kill(os.getpid())
        await ctx.ask(child, "detached", detach=True)

    async with run(app) as fabric:
        await fabric.ask(parent, "first", conversation="chat-2")
        await fabric.ask(child, "second", conversation="chat-2")

    spans = spans_of(collector)
    (detached,) = [span for span in spans if span.attributes.get("reach.payload") == '"detached"']
    assert {span.trace_id for span in spans if span is not detached} == {
        detached.attributes["reach.detached_from"]
    }
    assert detached.trace_id != detached.attributes["reach.detached_from"]
    assert {span.parent_id for span in spans} <= {"", *(span.span_id for span in spans)}
    assert [span.attributes.get("error.type") for span in spans if span.service == "parent"] == [
        "crashed",
        None,
    ]


async def test_an_exporter_that_is_not_installed_is_named(run, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "jaegr")
    with pytest.raises(ConfigError, match="'jaegr' is not installed"):
        async with run(make_app()):
            pass
