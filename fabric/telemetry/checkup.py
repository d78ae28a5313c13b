"""`reach doctor`'s look at the exporters. Each sends an empty batch, with its real headers and TLS."""

import logging
import re
from collections.abc import Callable
from logging.handlers import BufferingHandler
from typing import Any
from unittest import mock

from opentelemetry.sdk.metrics.export import MetricsData

from reach_fabric.fabric.telemetry.environment import wanted_exporters
from reach_fabric.fabric.telemetry.exporters import find_exporter
from reach_fabric.fabric.telemetry.metrics import Endpoint, check_metrics_environment
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.findings import Finding


def check_exporters() -> list[Finding]:
    """It blocks for as long as the exporters' own timeouts allow."""
    return [*_guarded("traces", _traces), *_guarded("metrics", _metrics)]


def _guarded(signal: str, look: Callable[[], list[Finding]]) -> list[Finding]:
    try:
        return look() or [Finding(signal, "ok", "no exporter is set")]
    except (ConfigError, ValueError) as error:
        return [Finding(signal, "problem", str(error))]


def _traces() -> list[Finding]:
    return [_try_out("traces", find_exporter("traces", name).load()(), []) for name in wanted_exporters()]


def _metrics() -> list[Finding]:
    return [
        Finding("metrics", "ok", f"to be served on {outlet.host}:{outlet.port}")
        if isinstance(outlet, Endpoint)
        else _try_out("metrics", outlet.exporter.load()(), MetricsData([]))
        for outlet in check_metrics_environment()
    ]


def _try_out(signal: str, exporter: Any, nothing: object) -> Finding:
    endpoint = getattr(exporter, "endpoint", None) or getattr(exporter, "_endpoint", None)
    place = re.sub(r"(?<=//).*@|\?.*", "", endpoint) if endpoint else type(exporter).__name__
    # What an exporter logs or raises can quote a credential, so only the status is taken from it.
    logged = BufferingHandler(1000)
    with mock.patch.multiple(logging.getLogger("opentelemetry"), handlers=[logged], propagate=False):
        try:
            if exporter.export(nothing).name == "SUCCESS":
                return Finding(signal, "ok", f"{place} takes them")
        except OSError:
            pass
        finally:
            exporter.shutdown()
    status = re.search(r"code: (\d{3})\b", " ".join(record.getMessage() for record in logged.buffer))
    trouble = f"answers {status[1]}" if status else "does not take them"
    cure = "Start the collector, or mend the OTEL_EXPORTER_* variables for its endpoint and headers."
    return Finding(signal, "problem", f"{place} {trouble}. {cure}")
