"""The callback server's life: it waits for its port, serves, and finishes what it has begun."""

import asyncio
import errno
import logging
import socket
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from itertools import count
from typing import Any

import uvicorn

from reach_fabric.adapters.callbacks.routes import build_app
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.delivery.upkeep import channels_among
from reach_fabric.fabric.replies.answering import results_of
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.callbacks import Callbacks
from reach_fabric.protocols.errors import ConfigError

logger = logging.getLogger("reach_fabric")

_RETRY_EVERY, _WARN_AFTER, _FINISHING = 0.1, 30, 5
_MOST_CONNECTIONS = 1000


@asynccontextmanager
async def serve_callbacks(session: Session, hosted: Iterable[Agent[Any, Any]]) -> AsyncIterator[None]:
    """Serve links and the channels among `hosted`, if the app has a `public_url`.

    The release before this one may hold the port for a while, so entering does not wait for it.
    """
    where, agents = session.settings.callbacks, list(hosted)
    if not where.public_url:
        yield
        return
    async with AsyncExitStack() as stack:
        channels = {}
        for name, adapter, settings in channels_among(agents):
            if adapter.defines("verify"):
                channels[name] = adapter(name, settings)
                stack.push_async_callback(channels[name].aclose)
        server = _Server(
            uvicorn.Config(
                build_app(session, channels, results_of(agents)),
                lifespan="off",
                ws="none",
                # The access log would hold each link.
                access_log=False,
                log_config=None,
                server_header=False,
                proxy_headers=False,
                limit_concurrency=_MOST_CONNECTIONS,
                timeout_graceful_shutdown=_FINISHING,
            )
        )
        serving = asyncio.create_task(_serve(server, where, _listen(where)))
        try:
            yield
        finally:
            server.should_exit = True
            await serving


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They belong to the process that hosts it."""
        yield


def _listen(where: Callbacks) -> socket.socket | None:
    """None while another process has the port."""
    host = where.host.strip("[]")
    try:
        return socket.create_server(
            (host, where.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return None
        raise ConfigError(
            f"callbacks: cannot listen on {where.host} port {where.port}: {error.strerror}"
        ) from None


async def _serve(server: _Server, where: Callbacks, listener: socket.socket | None) -> None:
    for tries in count():
        if listener:
            with listener:
                return await server.serve([listener])
        if server.should_exit:
            return None
        if tries == round(_WARN_AFTER / _RETRY_EVERY):
            logger.warning(
                "port %d is in use, so links and replies are not served until it is free", where.port
            )
        await asyncio.sleep(_RETRY_EVERY)
        listener = _listen(where)
    return None
