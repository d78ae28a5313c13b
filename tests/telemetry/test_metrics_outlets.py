import asyncio
import subprocess
import sys

import psutil
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE

from benchmarks.load import free_port
from reach_fabric import ConfigError
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.telemetry import metrics_producer
from reach_fabric.fabric.telemetry.metrics import check_metrics_environment
from tests.metrics import Endpoint, exporting, get, serving
from tests.servers import http_server
from tests.store.proxy import proxy_to
from tests.support import until
from tests.telemetry.test_metrics import echo_app

TOKEN = "0123456789abcdef"
PROMETHEUS, OTLP = {"OTEL_METRICS_EXPORTER": "prometheus"}, {"OTEL_METRICS_EXPORTER": "otlp"}


def set_all(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"OTEL_METRICS_EXPORTER": "console,promethus"}, "Did you mean 'prometheus'"),
        (PROMETHEUS | {"OTEL_EXPORTER_PROMETHEUS_PORT": "http"}, "PORT must be from 1 to 65535"),
        (PROMETHEUS | {"OTEL_EXPORTER_PROMETHEUS_PORT": "65536"}, "PORT must be from 1 to 65535"),
        (PROMETHEUS | {"OTEL_EXPORTER_PROMETHEUS_HOST": "localhost:9464"}, "bare address"),
        (PROMETHEUS | {"OTEL_EXPORTER_PROMETHEUS_HOST": "0.0.0.0"}, "need a bearer token"),
        (PROMETHEUS | {"OTEL_EXPORTER_PROMETHEUS_HOST": "::"}, "need a bearer token"),
        (PROMETHEUS | {"OTEL_EXPORTER_PROMETHEUS_HOST": "head.invalid"}, "need a bearer token"),
        (PROMETHEUS | {"REACH_METRICS_TOKEN": "hunter2"}, "16 or more"),
        (OTLP | {"OTEL_EXPORTER_OTLP_METRICS_PROTOCOL": "http/json"}, "not supported"),
        (OTLP | {"OTEL_EXPORTER_OTLP_ENDPOINT": "me:hunter2@localhost:4318"}, "must be an http"),
        (OTLP | {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta"}, "cumulative"),
        (OTLP | {"OTEL_METRIC_EXPORT_INTERVAL": "0"}, "milliseconds above 0"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, variables, complaint):
    set_all(monkeypatch, variables)
    with pytest.raises(ConfigError, match=complaint) as raised:
        check_metrics_environment()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("variables", "hosts"),
    [
        ({"OTEL_METRICS_EXPORTER": "none"}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:4318"}, []),
        (PROMETHEUS | {"OTEL_SDK_DISABLED": "true"}, []),
        ({"OTEL_METRICS_EXPORTER": " Prometheus, prometheus"}, ["127.0.0.1"]),
        (PROMETHEUS | {"OTEL_EXPORTER_PROMETHEUS_HOST": "::1"}, ["::1"]),
        (
            PROMETHEUS | {"OTEL_EXPORTER_PROMETHEUS_HOST": "0.0.0.0", "REACH_METRICS_TOKEN": TOKEN},
            ["0.0.0.0"],
        ),
    ],
)
def test_what_the_variables_ask_for(monkeypatch, variables, hosts):
    set_all(monkeypatch, variables)
    assert [endpoint.host for endpoint in check_metrics_environment()] == hosts


def test_with_no_exporter_nothing_is_imported_or_done():
    program = (
        "import asyncio, sys; from reach_fabric.fabric.telemetry.metrics import export_metrics_forever;"
        "asyncio.run(export_metrics_forever(None)); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"opentelemetry.exporter", "prometheus_client", "aiohttp"} & set(imported)


async def test_the_endpoint_is_on_loopback_and_wants_its_token(reach, monkeypatch):
    monkeypatch.setenv("REACH_METRICS_TOKEN", TOKEN)
    async with serving((await reach(echo_app()))._session, monkeypatch) as endpoint:
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        assert [address.ip for address in listening if address.port == endpoint.port] == ["127.0.0.1"]
        assert (await get(endpoint.url)).status_code == 401
        for header in (b"Bearer", b"Bearer wrong\xff", f"Basic {TOKEN}", f"Bearer {TOKEN}0"):
            assert (await get(endpoint.url, headers={"Authorization": header})).status_code == 401
        assert (
            "reach_store_up" in (await get(endpoint.url, headers={"Authorization": f"Bearer {TOKEN}"})).text
        )


async def test_a_new_exporter_waits_for_the_port_and_says_so_once(reach, monkeypatch, caplog):
    session, port = (await reach(echo_app()))._session, free_port()
    monkeypatch.setattr("reach_fabric.fabric.telemetry.metrics_outlets._PAUSE_BETWEEN_BINDS", 0)
    old, new = serving(session, monkeypatch, port), exporting(session)
    await old.__aenter__()
    async with new:
        await until(lambda: "cannot serve metrics" in caplog.text)
        await Endpoint(port).scrape()
        await old.__aexit__(None, None, None)
        assert (await Endpoint(port).scrape())("reach_store_up") == 1
    assert caplog.text.count("cannot serve metrics") == 1


async def test_during_an_outage_the_endpoint_says_so_and_shows_no_old_figure(reach, monkeypatch):
    fabric = await reach(echo_app())
    await fabric.ask("echo", 1)
    async with proxy_to(fabric.redis_url) as proxy:
        session = Session(proxy.url, "test", fabric._session.tracing, patient=True)
        await session.open()
        async with serving(session, monkeypatch) as endpoint:
            await endpoint.showing(1, "reach_attempts_total")
            proxy.refuses = True
            proxy.cut()
            with monkeypatch.context() as hurried:
                hurried.setattr(metrics_producer, "PATIENCE", 0.05)
                for scrape in await asyncio.gather(*(endpoint.scrape() for _ in range(3))):
                    assert [sample.name for sample in scrape.samples] == ["target_info", "reach_store_up"]
                    assert scrape("reach_store_up") == 0
            await fabric.ask("echo", 2)
            proxy.refuses = False
            await endpoint.showing(1, "reach_store_up")
            await endpoint.showing(2, "reach_attempts_total")
        await session.close()


async def test_otlp_is_pushed_at_the_start_and_the_end_with_one_start_time(reach, monkeypatch):
    fabric = await reach(echo_app())
    async with serving(fabric._session, monkeypatch) as endpoint, http_server() as collector:
        set_all(monkeypatch, OTLP | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
        async with exporting(fabric._session):
            requests = [await collector.received.get()]
            await fabric.ask("echo", 1)
            await endpoint.showing(1, "reach_attempts_total")
        requests.append(collector.received.get_nowait())

    points = []
    for request in requests:
        assert request.path == "/in/v1/metrics"
        [resource] = ExportMetricsServiceRequest.FromString(request.body).resource_metrics
        assert {a.key: a.value.string_value for a in resource.resource.attributes}["service.name"] == "test"
        metrics = {metric.name: metric for metric in resource.scope_metrics[0].metrics}
        assert metrics["reach.attempts"].sum.is_monotonic
        histogram = metrics["reach.attempt.duration"].histogram
        assert histogram.aggregation_temporality == AGGREGATION_TEMPORALITY_CUMULATIVE
        points.append(max(histogram.data_points, key=lambda point: point.count))
    first, last = points
    assert (first.count, last.count, sum(last.bucket_counts)) == (0, 1, 1)
    assert 0 < first.start_time_unix_nano == last.start_time_unix_nano < last.time_unix_nano


async def test_pushes_go_on_after_the_collector_refuses_one(reach, monkeypatch):
    async with http_server() as collector:
        collector.answer(400)
        variables = {
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": collector.url,
            "OTEL_METRIC_EXPORT_INTERVAL": "10",
        }
        set_all(monkeypatch, OTLP | variables)
        async with exporting((await reach(echo_app()))._session):
            assert [(await collector.received.get()).path for _ in range(3)] == ["/in"] * 3
