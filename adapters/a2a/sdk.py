"""Loading the official SDK, which is an extra."""

import logging
import os
from importlib.util import find_spec

_TRACING = "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"


def is_installed() -> bool:
    return find_spec("a2a") is not None


def load() -> None:
    """Call it before any module that imports the SDK."""
    # Its own tracing is deprecated, and makes a span of every method. It reads this once, on import.
    is_chosen = _TRACING in os.environ
    os.environ.setdefault(_TRACING, "false")
    try:
        import a2a.utils.telemetry  # noqa: F401
    finally:
        if not is_chosen:
            del os.environ[_TRACING]


def keep_requests_out_of_logs() -> None:
    """These log whole requests, push credentials included, and each of a caller's mistakes."""
    for name in ("server.routes", "utils.error_handlers", "utils.version_validator"):
        logging.getLogger(f"a2a.{name}").setLevel(logging.CRITICAL)
