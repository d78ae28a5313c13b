"""Serves a session's metrics as the health actor does, and reads them over HTTP."""

import asyncio
from contextlib import asynccontextmanager, suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.load import free_port
from reach_fabric.fabric.telemetry.metrics import export_metrics_forever
from tests.servers import HOST
from tests.support import until


async def get(url, **options):
    """None while nothing listens."""
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as client:
        with suppress(httpx.ConnectError):
            return await client.get(url, **options)


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def __call__(self, name, **labels):
        """The sum of the matching series, of which there must be one."""
        values = [s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items()]
        assert values, f"no series {name} {labels}"
        return sum(values)


class Endpoint:
    def __init__(self, port):
        self.port, self.url = port, f"http://{HOST}:{port}/metrics"

    async def scrape(self):
        return Scrape((await until(lambda: get(self.url))).raise_for_status().text)

    async def showing(self, value, name, **labels):
        """The first scrape with this value. Hosts report theirs at each heartbeat."""

        async def look():
            scrape = await self.scrape()
            return scrape(name, **labels) == value and scrape

        return await until(look)


@asynccontextmanager
async def exporting(session):
    exporter = asyncio.create_task(export_metrics_forever(session))
    try:
        yield
    finally:
        exporter.cancel()
        with suppress(asyncio.CancelledError):
            await exporter


@asynccontextmanager
async def serving(session, monkeypatch, port=None):
    endpoint = Endpoint(port or free_port())
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "prometheus")
    monkeypatch.setenv("OTEL_EXPORTER_PROMETHEUS_PORT", str(endpoint.port))
    async with exporting(session):
        await until(lambda: get(endpoint.url))
        yield endpoint
