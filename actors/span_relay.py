"""Spans for a collector on `localhost` go to the node that deployed the app, through Ray.

Collectors such as Jaeger take spans from anyone, so they should listen on loopback only. Ray's calls carry
its token. An exporter on another node is pointed at a port of its own process, and so needs no change.
"""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError

from reach_fabric.actors.placement import live_nodes
from reach_fabric.actors.release import HEALTH, Release, find_actor
from reach_fabric.fabric.telemetry.environment import wanted_exporters
from reach_fabric.protocols.loopback import is_loopback

_PATIENCE = 10


@dataclass(frozen=True)
class Export:
    node: str
    variable: str
    headers: dict[str, str]
    body: bytes


def _endpoints() -> dict[str, str]:
    """Where each exporter that posts over HTTP sends spans, by the variable that overrides it."""
    base = (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or "http://localhost:4318").rstrip("/")
    defaults = {"OTEL_EXPORTER_ZIPKIN_ENDPOINT": "http://localhost:9411/api/v2/spans"}
    if "grpc" not in {os.environ.get(f"OTEL_EXPORTER_OTLP_{part}PROTOCOL") for part in ("", "TRACES_")}:
        defaults["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{base}/v1/traces"
    return {variable: os.environ.get(variable) or default for variable, default in defaults.items()}


def relay_spans_home(app: str, node: str) -> None:
    """Call it before the exporters are made."""
    local = [variable for variable, url in _endpoints().items() if is_loopback(urlsplit(url).hostname or "")]
    if not local or not wanted_exporters():
        return

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
            self.send_response(_send_home(app, Export(node, self.path[1:], headers, body)))
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: Any) -> None: ...

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, name="reach-span-relay", daemon=True).start()
    os.environ.update({variable: f"http://127.0.0.1:{server.server_port}/{variable}" for variable in local})


@cache
def _home(app: str) -> Any:
    """The newest release's, since an older one's actors outlive their own."""
    return next(
        filter(None, (find_actor(release.name(HEALTH)) for release in Release.stored(app)[::-1])), None
    )


def _send_home(app: str, export: Export) -> int:
    for _ in range(2):
        with suppress(RayError):
            if home := _home(app):
                return int(ray.get(home.export.remote(export), timeout=_PATIENCE))
        _home.cache_clear()
    return HTTPStatus.SERVICE_UNAVAILABLE


def post_here(export: Export) -> int:
    import httpx

    # Others have stood in for the spans of a node that was cut off, and Jaeger would show both.
    if export.node not in live_nodes():
        return HTTPStatus.GONE
    try:
        url = _endpoints()[export.variable]
        return httpx.post(url, content=export.body, headers=export.headers, verify=_tls()).status_code
    except (httpx.HTTPError, KeyError):
        return HTTPStatus.SERVICE_UNAVAILABLE


@cache
def _tls() -> Any:
    import httpx

    return httpx.create_ssl_context()
