"""Spans, exported by real actors and decoded from OTLP."""

import asyncio
import logging
import os
from collections import Counter
from itertools import product

import pytest
from opentelemetry import trace

from reach_fabric import ConfigError, Permanent, connect
from reach_fabric.fabric.telemetry.tracing import LONG_QUEUE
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
    backups = "handoff from worker: invoke_agent backup"
    top = ["caller: send planner", "planner: invoke_agent planner", f"backup: {backups}"]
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
    assert named[backups].events == [
        ("handoff", {"from": "worker", "to": "backup", "reason": "no luck"}),
        ("progress", {"text": "reading"}),
    ]
    assert named[backups].attributes.items() >= {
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
    runs = [
        span.attributes for span in spans if span.service == "parent" and "reach.attempt" in span.attributes
    ]
    assert sorted((run["reach.attempt"], run["reach.outcome"]) for run in runs) == [
        (1, "crashed"),
        (2, "done"),
    ]


def sampling(sampler):
    return {"runtime_env": {"env_vars": {"OTEL_TRACES_SAMPLER": sampler}}}


@pytest.mark.parametrize("caller", ["always_on", "always_off", "untraced"])
async def test_whoever_starts_a_trace_decides_its_sampling(run, collector, monkeypatch, caller):
    app = make_app()

    async def work(ctx, text: str) -> str:
        with trace.get_tracer("library").start_as_current_span("model call"):
            pass
        if ctx.handoffs or text == "leaf":
            return text
        if text == "asks":
            await ctx.ask("off" if ctx.address == "on" else "on", "leaf")
        raise ConnectionError

    for name, other in (("on", "off"), ("off", "on")):
        app.agent(name=name, handoff=other, attempts=2, ray=sampling(f"always_{name}"))(work)

    async with run(app) as deployed:
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", caller.replace("untraced", "always_off"))
        monkeypatch.setenv("OTEL_SDK_DISABLED", str(caller == "untraced"))
        monkeypatch.setenv("REACH_JAEGER_URL", "http://localhost:16686")
        async with connect(deployed.redis_url) as fabric:
            seen = {}
            for name, text in product(("on", "off"), ("asks", "fails")):
                task = await fabric.submit(name, text)
                await task.result()
                seen[name, text] = (await task.status()).trace_id, await task.trace_url()

    calls = Counter(span.trace_id for span in spans_of(collector) if span.name == "model call")
    for (name, text), (trace_id, url) in seen.items():
        is_sampled = caller == "always_on" or (caller, name) == ("untraced", "on")
        assert calls[trace_id] == is_sampled * (4 if text == "asks" else 3)
        assert url == (f"http://localhost:16686/trace/{trace_id}" if is_sampled else None)


async def test_a_long_queue_is_a_span_and_any_queue_is_an_attribute(run, collector):
    app = make_app()

    @app.agent
    async def slow(ctx, seconds: float) -> None:
        await ctx.sleep(seconds)

    async with run(app) as fabric:
        first, second = await fabric.submit(slow, 3600, key="a"), await fabric.submit(slow, 0, key="a")
        await asyncio.sleep(LONG_QUEUE / 1000 + 0.01)
        await first.cancel()
        await second.result()

    spans = [span for span in spans_of(collector) if span.attributes["messaging.message.id"] == second.id]
    named = {span.name: span for span in spans}
    assert named["queued for slow"].parent_id == named["send slow"].span_id
    assert named["invoke_agent slow"].attributes["reach.queued_ms"] >= LONG_QUEUE


async def test_an_actors_log_shows_the_trace_and_the_task(run, capsys):
    app = make_app()

    @app.agent
    async def noisy(ctx, _: None) -> None:
        logging.warning("careful")

    async with run(app) as fabric:
        task = await fabric.submit(noisy, None)
        await task.result()
        status = await task.status()
    assert f"careful [trace={status.trace_id} task={task.id}]" in capsys.readouterr().err


async def test_an_exporter_that_is_not_installed_is_named(run, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "jaegr")
    with pytest.raises(ConfigError, match="'jaegr' is not installed"):
        async with run(make_app()):
            pass
