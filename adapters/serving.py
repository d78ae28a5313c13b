"""An HTTP server's life: it waits for its port, serves, and finishes what it has begun."""

import asyncio
import errno
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import count
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from reach_fabric.protocols.errors import ConfigError

logger = logging.getLogger("reach_fabric")

_RETRY_EVERY, _WARN_AFTER, _FINISHING = 0.1, 30, 5
_LARGEST_HEAD, _HEAD_PATIENCE = 64 * 1024, 30
# Longer than proxies and clients keep an idle connection, so that it is they who close it.
_KEEP_ALIVE = 95
_BACKLOG = 2048


@asynccontextmanager
async def serving(app: ASGIApp, name: str, host: str, port: int, connections: int) -> AsyncIterator[None]:
    """`name` is the config's section. Entering does not wait for an earlier release to free the port."""
    server = _Server(
        uvicorn.Config(
            app,
            http=_Connection,
            lifespan="off",
            ws="none",
            # The access log would hold each link, and people's ids.
            access_log=False,
            log_config=None,
            server_header=False,
            proxy_headers=False,
            backlog=_BACKLOG,
            limit_concurrency=connections,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=_FINISHING,
        )
    )
    served = asyncio.create_task(_serve(server, name, host, port, _listen(name, host, port)))
    try:
        yield
    finally:
        server.should_exit = True
        await served


def hang_up(scope: Scope) -> None:
    """Drop a request's connection, with whatever its caller has not read."""
    scope["state"]["transport"].abort()


class _Connection(HttpToolsProtocol):
    """uvicorn bounds neither the size of a request's head nor the time that it may take."""

    _head: int | None = 0
    """The bytes of an unfinished head, or None during a body."""
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.app_state = {"transport": transport}
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_awaiting_head()

    def data_received(self, data: bytes) -> None:
        before = self.cycle, self._head
        super().data_received(data)
        if self._head is not None and before == (self.cycle, self._head):
            self._head += len(data)
            self._await_head()
            if self._head > _LARGEST_HEAD:
                self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self._head = None
        self._stop_awaiting_head()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head = 0
        super().on_message_complete()

    def _await_head(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(_HEAD_PATIENCE, self.transport.close)

    def _stop_awaiting_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They belong to the process that hosts it."""
        yield


def _listen(name: str, host: str, port: int) -> socket.socket | None:
    """None while another process has the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return None
        raise ConfigError(f"{name}: cannot listen on {host} port {port}: {error.strerror}") from None
    # Connections inherit it. Without it, an answer's body would wait for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _serve(server: _Server, name: str, host: str, port: int, listener: socket.socket | None) -> None:
    for tries in count():
        if listener:
            with listener:
                return await server.serve([listener])
        if server.should_exit:
            return None
        if tries == round(_WARN_AFTER / _RETRY_EVERY):
            logger.warning("%s: port %d is in use, so nothing is served there until it is free", name, port)
        await asyncio.sleep(_RETRY_EVERY)
        listener = _listen(name, host, port)
    return None
