"""The app's metrics, as the standard `OTEL_*` variables ask for them. The SDK is imported only if they do."""

import asyncio
import ipaddress
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint
from urllib.parse import urlsplit

from reach_fabric.fabric.session import Session
from reach_fabric.fabric.telemetry.exporters import find_exporter
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.loopback import is_loopback

TOKEN_VARIABLE = "REACH_METRICS_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,}")
_HOST_NAME = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?")


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    token: str = field(repr=False)


@dataclass(frozen=True)
class Push:
    exporter: EntryPoint
    seconds: float
    """Between two exports."""


def _variable(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def _whole_number(name: str, default: int, meaning: str, fits: Callable[[int], bool]) -> int:
    text = _variable(name, str(default))
    if not re.fullmatch(r"[0-9]{1,12}", text) or not fits(int(text)):
        raise ConfigError(f"{name} must be {meaning}, not {text!r}")
    return int(text)


def _check_host(host: str) -> None:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        if not _HOST_NAME.fullmatch(host):
            raise ConfigError(
                f"OTEL_EXPORTER_PROMETHEUS_HOST must be a bare address or host name, not {host!r}"
            ) from None


def _endpoint() -> Endpoint:
    host, token = _variable("OTEL_EXPORTER_PROMETHEUS_HOST", "127.0.0.1"), _variable(TOKEN_VARIABLE)
    port = _whole_number("OTEL_EXPORTER_PROMETHEUS_PORT", 9464, "from 1 to 65535", lambda n: 0 < n < 65536)
    cure = f"Set {TOKEN_VARIABLE} to the output of `openssl rand -hex 32`, and give it to Prometheus."
    _check_host(host)
    if not is_loopback(host) and not token:
        raise ConfigError(f"metrics on {host} (OTEL_EXPORTER_PROMETHEUS_HOST) need a bearer token. {cure}")
    if token and not _TOKEN.fullmatch(token):
        raise ConfigError(f"a metrics token needs 16 or more ASCII characters, with no space. {cure}")
    return Endpoint(host, port, token)


def _is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _check_otlp(exporter: str) -> None:
    preference = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"
    if _variable(preference, "cumulative").lower() != "cumulative":
        raise ConfigError(
            f"the metrics are cumulative. Unset {preference}, and use a collector's cumulativetodelta."
        )
    name = next(filter(_variable, (f"OTEL_EXPORTER_OTLP_{part}ENDPOINT" for part in ("METRICS_", ""))), None)
    # The value is not shown, since a URL can hold a password.
    if name and exporter.endswith("http") and not _is_http_url(_variable(name)):
        raise ConfigError(f"{name} must be an http:// or https:// URL")


def _push(name: str) -> Push:
    exporter = find_exporter("metrics", name)
    if exporter.name.startswith("otlp"):
        _check_otlp(exporter.name)
    interval = _whole_number("OTEL_METRIC_EXPORT_INTERVAL", 60_000, "milliseconds above 0", lambda n: n > 0)
    return Push(exporter, interval / 1000)


def check_metrics_environment() -> list[Endpoint | Push]:
    """Where the environment wants metrics to go, or a `ConfigError`.

    An OTLP endpoint alone asks for none, since it may be Jaeger's, which takes only traces.
    """
    if _variable("OTEL_SDK_DISABLED").lower() == "true":
        return []
    names = {name.strip() for name in _variable("OTEL_METRICS_EXPORTER").lower().split(",")} - {"", "none"}
    return [_endpoint() if name == "prometheus" else _push(name) for name in sorted(names)]


async def export_metrics_forever(session: Session) -> None:
    """Returns at once if none are wanted. Cancel and await it before closing the session, for a last push."""
    if outlets := check_metrics_environment():
        from reach_fabric.fabric.telemetry.metrics_outlets import run_outlet

        async with asyncio.TaskGroup() as group:
            for outlet in outlets:
                group.create_task(run_outlet(outlet, session))
