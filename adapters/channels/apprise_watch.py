"""Sees what an Apprise plugin does, since all that it returns is True or False.

The hooks are set once for the process, and do nothing outside `watching`.
"""

import importlib
import logging
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from reach_fabric.adapters.http.answer import HttpAnswer

_LIBRARIES_THAT_LOG_URLS = ("apprise", "urllib3", "requests", "oauthlib")
_LONGEST_ANSWER = 64 * 1024


class Halt(BaseException):
    """Ends a plugin's send before it can wait and try again. Plugins catch any `Exception`."""


@dataclass
class Watch:
    warnings: list[str] = field(default_factory=list)
    """Not redacted."""
    answers: list[HttpAnswer] = field(default_factory=list)
    error: BaseException | None = None
    """What ended a request, or what a plugin that speaks no HTTP caught."""
    is_abandoned: bool = False

    @property
    def never_connected(self) -> bool:
        from urllib3.exceptions import ConnectTimeoutError

        unconnected = (
            ConnectTimeoutError | ConnectionRefusedError | socket.gaierror | ssl.SSLCertVerificationError
        )
        error = self.error
        while error is not None and not isinstance(error, unconnected):
            error = error.__cause__ or error.__context__
        return error is not None


_current: ContextVar[Watch | None] = ContextVar("apprise_watch", default=None)


@contextmanager
def watching(watch: Watch) -> Iterator[Watch]:
    """Meanwhile nothing is logged by Apprise or the libraries under it, which write out URLs."""
    _watch_requests()
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.startswith(_LIBRARIES_THAT_LOG_URLS) and isinstance(logger, logging.Logger):
            logger.addFilter(_keep_from_the_log)
    if not (logger := logging.getLogger("apprise")).isEnabledFor(logging.WARNING):
        logger.setLevel(logging.WARNING)
    token = _current.set(watch)
    try:
        yield watch
    finally:
        _current.reset(token)


def _keep_from_the_log(record: logging.LogRecord) -> bool:
    watch = _current.get()
    # Above ERROR is Apprise's level for deprecations.
    if watch and record.name.startswith("apprise") and logging.WARNING <= record.levelno <= logging.ERROR:
        watch.warnings.append(record.getMessage())
        watch.error = watch.error or sys.exception()
    return watch is None


@cache
def _watch_requests() -> None:
    transport: Any = importlib.import_module("requests.adapters").HTTPAdapter
    send = transport.send

    def watched_send(*args: Any, **kwargs: Any) -> Any:
        if (watch := _current.get()) is None:
            return send(*args, **kwargs)
        if watch.is_abandoned:
            raise Halt
        try:
            response = send(*args, **kwargs)
            body = response.content[:_LONGEST_ANSWER]
        except Exception as error:
            watch.error = error
            raise Halt from None
        watch.answers.append(HttpAnswer(response.status_code, response.headers, body))
        if response.status_code == 429 or response.status_code >= 500:
            raise Halt
        return response

    transport.send = watched_send
