"""Finds the exporter that a standard `OTEL_*_EXPORTER` variable names."""

import os
from importlib.metadata import EntryPoint, entry_points
from typing import Literal

from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.wording import suggest

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def find_exporter(signal: Literal["traces", "metrics"], name: str) -> EntryPoint:
    if name == "otlp":
        protocol = (
            os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL")
            or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
            or "http/protobuf"
        )
        if protocol not in _OTLP_EXPORTERS:
            raise ConfigError(f"the OTLP protocol {protocol!r} is not supported. Use http/protobuf or grpc.")
        name = _OTLP_EXPORTERS[protocol]
    elif name == "zipkin":
        name = "zipkin_json"
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    if name not in installed.names:
        cure = (
            f"Install opentelemetry-exporter-{name.replace('_', '-')}."
            if name in _OTLP_EXPORTERS.values()
            else suggest(name, {"otlp", "none", *installed.names})
        )
        raise ConfigError(f"the exporter {name!r} is not installed (OTEL_{signal.upper()}_EXPORTER). {cure}")
    return installed[name]
