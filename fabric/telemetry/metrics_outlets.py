"""The ways out for metrics: an endpoint that Prometheus scrapes, and exporters that push."""

import asyncio
import hmac
import logging
import math
import os
from contextlib import suppress

from aiohttp import web
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from reach_fabric.fabric.session import Session
from reach_fabric.fabric.telemetry.metrics import Endpoint, Push
from reach_fabric.fabric.telemetry.metrics_producer import StoreProducer

logger = logging.getLogger("reach_fabric")

_PAUSE_BETWEEN_BINDS = 0.5
_PATIENCE_WITH_LAST_PUSH = 3


def _provider(reader: MetricReader, app: str) -> MeterProvider:
    # The counts belong to the app, so every life of the health actor reports as the same instance.
    identity = {"service.name": os.environ.get("OTEL_SERVICE_NAME") or app, "service.instance.id": app}
    return MeterProvider([reader], Resource.create(identity), shutdown_on_exit=False)


async def _bind(runner: web.BaseRunner, endpoint: Endpoint) -> None:
    """During a deploy, the health actor that is being replaced holds the port for a while."""
    has_warned = False
    while True:
        site = web.TCPSite(runner, endpoint.host, endpoint.port)
        try:
            return await site.start()
        except OSError as error:
            if not has_warned:
                logger.warning("cannot serve metrics at %s yet (%s); trying again", site.name, error.strerror)
            has_warned = True
            await site.stop()
        await asyncio.sleep(_PAUSE_BETWEEN_BINDS)


async def _serve(endpoint: Endpoint, producer: StoreProducer, app: str) -> None:
    registry = CollectorRegistry()
    reader = PrometheusMetricReader(scope_info_enabled=False, registry=registry)
    # This reader's constructor does not yet pass `metric_producers` on to its base class.
    reader._metric_producers = (producer,)
    provider, render = _provider(reader, app), make_aiohttp_handler(registry)

    async def scrape(request: web.Request) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        is_known = hmac.compare_digest(token.encode(errors="replace"), endpoint.token.encode())
        if endpoint.token and not (is_known and scheme.lower() == "bearer"):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        await producer.refresh()
        return await render(request)

    application = web.Application()
    application.router.add_get("/metrics", scrape)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await _bind(runner, endpoint)
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
        provider.shutdown()


async def _push(push: Push, producer: StoreProducer, app: str) -> None:
    # The store is read on this loop, so the loop keeps the time and the reader has no thread of its own.
    reader = PeriodicExportingMetricReader(push.exporter.load()(), math.inf, metric_producers=[producer])
    provider = _provider(reader, app)
    try:
        while True:
            await producer.refresh()
            await asyncio.to_thread(reader.collect)
            await asyncio.sleep(push.seconds)
    except asyncio.CancelledError:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_WITH_LAST_PUSH):
                # A session that has closed is no outage to report.
                if await producer.refresh():
                    await asyncio.to_thread(reader.collect)
        raise
    finally:
        provider.shutdown()


async def run_outlet(outlet: Endpoint | Push, session: Session) -> None:
    producer, app = StoreProducer(session), session.store.app
    try:
        await (
            _serve(outlet, producer, app) if isinstance(outlet, Endpoint) else _push(outlet, producer, app)
        )
    except Exception:
        logger.exception("an exporter of metrics has stopped")
    finally:
        producer.close()
