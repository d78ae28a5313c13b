"""What the environment says of tracing: where spans go, and where a person can read them."""

import os
from urllib.parse import urlsplit

from reach_fabric.protocols.errors import ConfigError

_UI_PORT = 16686
_COLLECTOR_PORTS = (4317, 4318, 9411)
_OTLP_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() == "true"


def _otlp_endpoint() -> str | None:
    return next(filter(None, map(os.environ.get, _OTLP_ENDPOINTS)), None)


def wanted_exporters() -> list[str]:
    names = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_endpoint() else "none")
    wanted = [name.strip().lower() for name in names.split(",")]
    return [] if is_set("OTEL_SDK_DISABLED") else [name for name in wanted if name not in ("", "none")]


def _checked_ui(given: str) -> str:
    """Without its credential, if it has one, since it is stored and printed."""
    try:
        url = urlsplit(given)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
    except ValueError:
        pass
    raise ConfigError(
        "REACH_JAEGER_URL is not an http or https address. "
        f"Give that of Jaeger's UI, such as http://localhost:{_UI_PORT}, or none."
    )


def _guessed_ui(exporter: str) -> str | None:
    """Only a collector on a usual port, of this machine or named for it, is taken for Jaeger."""
    if exporter.startswith("otlp"):
        endpoint = _otlp_endpoint() or "localhost:4318"
    elif exporter.startswith("zipkin"):
        endpoint = os.environ.get("OTEL_EXPORTER_ZIPKIN_ENDPOINT") or "localhost:9411"
    else:
        return None
    try:
        url = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}")
        host, port = url.hostname or "", url.port
    except ValueError:
        return None
    if port in _COLLECTOR_PORTS and (host in ("localhost", "127.0.0.1", "::1") or "jaeger" in host):
        return f"http://{'[::1]' if host == '::1' else host}:{_UI_PORT}"
    return None


def trace_ui(deployed: str | None = None) -> str | None:
    """The address of Jaeger's UI: REACH_JAEGER_URL, else the deployed app's, else a guess."""
    if given := os.environ.get("REACH_JAEGER_URL", "").strip():
        return None if given.lower() == "none" else _checked_ui(given)
    return deployed or next(filter(None, map(_guessed_ui, wanted_exporters())), None)
