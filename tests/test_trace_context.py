"""Tracing in a process that is not an actor: a user's provider, log records, and Jaeger's address."""

import logging
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from reach_fabric import ConfigError
from reach_fabric.fabric.telemetry.environment import trace_ui
from tests.support import make_app
from tests.system.processes import finished

LOGGING_APP = """
import asyncio, logging
from reach_fabric import App
from reach_fabric.fabric.host.logs import log_with_ids

app = App("logs", config={{}})

@app.agent
def noisy(ctx, _: None) -> None:
    {}

async def main():
    async with app.test() as fabric:
        task = await fabric.submit(noisy, None)
        await task.result()
        logging.getLogger("mine").warning("outside")
        print((await task.status()).trace_id, task.id)

log_with_ids()
asyncio.run(main())
"""


async def test_a_users_own_provider_gets_a_conversation_as_one_trace_with_no_made_up_parent(monkeypatch):
    provider, exporter, app = TracerProvider(), InMemorySpanExporter(), make_app()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)

    @app.agent
    async def echo(ctx, text: str) -> str:
        return text

    async with app.test() as fabric:
        for text in "ab":
            await fabric.ask(echo, text, conversation="chat")

    spans = exporter.get_finished_spans()
    assert len({span.context.trace_id for span in spans}) == 1
    assert [span.name for span in spans if not span.parent] == ["send echo"] * 2


async def test_the_fabrics_records_carry_the_ids_and_the_process_keeps_its_logging(caplog):
    app, before = make_app(), (logging.getLogRecordFactory(), list(logging.root.handlers))

    @app.agent
    async def flaky(ctx, _: None) -> None:
        if ctx.attempt == 1:
            raise ConnectionError

    async with app.test() as fabric:
        task = await fabric.submit(flaky, None)
        await task.result()
        status = await task.status()

    (record,) = [record for record in caplog.records if "attempt 1" in record.message]
    assert (record.reach_trace_id, record.reach_task_id) == (status.trace_id, task.id)
    assert (logging.getLogRecordFactory(), logging.root.handlers) == before


@pytest.mark.parametrize(
    ("call", "inside", "outside"),
    [
        ("logging.getLogger('mine').warning('in')", "in [trace={} task={}]", "outside"),
        (
            "logging.warning('in', extra={'task_id': 1})",
            "WARNING:root:in [trace={} task={}]",
            "WARNING:mine:outside",
        ),
        ("logging.basicConfig(format='<%(reach_task_id)s>'); logging.error('in')", "<{1}>", "<>"),
    ],
)
async def test_an_actors_output_shows_the_ids_unless_its_format_was_chosen(call, inside, outside):
    _, out, err = await finished(sys.executable, "-c", LOGGING_APP.format(call))
    assert err.splitlines() == [inside.format(*out.split()), outside]


@pytest.mark.parametrize(
    ("environment", "deployed", "expected"),
    [
        ({}, None, None),
        ({}, "http://deployed", "http://deployed"),
        ({"REACH_JAEGER_URL": "https://me:secret@ui.test/j/"}, "http://deployed", "https://ui.test/j"),
        ({"REACH_JAEGER_URL": "none", "OTEL_TRACES_EXPORTER": "otlp"}, "http://deployed", None),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, None, "http://localhost:16686"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "http://deployed", "http://deployed"),
        ({"OTEL_TRACES_EXPORTER": "console"}, None, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://jaeger:4318"}, None, "http://jaeger:16686"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://[::1]:4317"}, None, "http://[::1]:16686"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "https://vendor.test:4318"}, None, None),
    ],
)
def test_jaegers_address_is_given_deployed_or_guessed(monkeypatch, environment, deployed, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert trace_ui(deployed) == expected


@pytest.mark.parametrize("given", ["localhost:16686", "http://", "http://localhost:port"])
def test_a_bad_address_of_jaeger_is_named(monkeypatch, given):
    monkeypatch.setenv("REACH_JAEGER_URL", given)
    with pytest.raises(ConfigError, match="REACH_JAEGER_URL"):
        trace_ui()
