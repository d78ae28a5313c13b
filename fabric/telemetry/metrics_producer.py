"""Turns readings of the store into OpenTelemetry's data points.

The SDK's instruments take one measurement at a time, and none takes a histogram that was counted
elsewhere. A `MetricProducer` is its way in for such data.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    DataT,
    Gauge,
    Histogram,
    HistogramDataPoint,
    Metric,
    MetricProducer,
    NumberDataPoint,
    ScopeMetrics,
    Sum,
)
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.measure import measure
from reach_fabric.fabric.telemetry.metrics_series import STORE_UP, Family, Sample, Value, samples_of
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.tally import BOUNDS, Spread

logger = logging.getLogger("reach_fabric")

PATIENCE = 3.0
"""Seconds that Redis has to answer, well within the 10 that Prometheus gives a scrape."""
_NANOSECONDS_PER_MS = 10**6


def _larger(value: Any, earlier: Any) -> Any:
    if isinstance(value, Spread):
        return Spread(list(map(max, value.buckets, earlier.buckets)), max(value.seconds, earlier.seconds))
    return max(value, earlier)


def _point(labels: dict[str, str], value: Value, since: int, at: int) -> NumberDataPoint | HistogramDataPoint:
    if isinstance(value, Spread):
        count = sum(value.buckets)
        return HistogramDataPoint(labels, since, at, count, value.seconds, value.buckets, BOUNDS, None, None)
    return NumberDataPoint(labels, since, at, value)


def _data(family: Family, points: list[Any]) -> DataT:
    if family.kind == "histogram":
        return Histogram(points, AggregationTemporality.CUMULATIVE)
    if family.kind == "counter":
        return Sum(points, AggregationTemporality.CUMULATIVE, is_monotonic=True)
    return Gauge(points)


class StoreProducer(MetricProducer):
    """Await `refresh` before each collection."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._metrics: list[Metric] = []
        self._asking: asyncio.Task[list[Metric] | None] | None = None
        self._highest: dict[tuple[object, ...], Value] = {}

    def produce(self, timeout_millis: float = 10_000) -> Iterable[ScopeMetrics]:
        return [ScopeMetrics(InstrumentationScope("reach_fabric"), self._metrics, "")]

    async def refresh(self) -> bool:
        """Whether Redis answered."""
        # A patient session keeps its requests through an outage, so only one is made.
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._read())
        answered, _ = await asyncio.wait([self._asking], timeout=PATIENCE)
        metrics, now = answered.pop().result() if answered else None, time.time_ns()
        self._metrics = metrics or self._metrics_of([(STORE_UP, {}, 0)], now, now)
        return metrics is not None

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    async def _read(self) -> list[Metric] | None:
        rates = self._session.settings.rates
        try:
            reading = await measure(self._session.store, rates)
        except ReachError as error:
            logger.warning("cannot read the metrics: %s", error)
            return None
        since, at = reading.since * _NANOSECONDS_PER_MS, reading.at * _NANOSECONDS_PER_MS
        return self._metrics_of(samples_of(reading, rates, self._session.settings.channels), since, at)

    def _metrics_of(self, samples: Iterable[Sample], since: int, at: int) -> list[Metric]:
        points = defaultdict(list)
        for family, labels, value in samples:
            if family.kind != "gauge":
                # A failover can lose the last counts. Prometheus would take a step back for a new start
                # from zero, and show the whole total as one burst.
                series = since, family, *labels.values()
                value = self._highest[series] = _larger(value, self._highest.get(series, value))
            points[family].append(_point({"reach.app": self._session.store.app, **labels}, value, since, at))
        return [
            Metric(family.name, family.description, family.unit, _data(family, its_points))
            for family, its_points in points.items()
        ]
