"""Putting the gateway together: its doors, the login before them, and the server."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import Any

from reach_fabric.adapters.gateway.api import HEALTH_PATHS, build_api
from reach_fabric.adapters.gateway.callers import Callers
from reach_fabric.adapters.gateway.door import Door, Gateway
from reach_fabric.adapters.gateway.login import Login
from reach_fabric.adapters.gateway.tokens import Tokens
from reach_fabric.adapters.http.guard import UrlGuard
from reach_fabric.adapters.serving import serving
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.link import settle
from reach_fabric.protocols.config import Config
from reach_fabric.protocols.gateway import GatewaySettings

DOORS = "audiences", "reports", "a2a", "mcp", "console"
"""The packages in `adapters` that have a `door.open_door`."""

_MOST_CONNECTIONS = 10_000
_GRACE_FOR_READS, _GRACE = 0.2, 4


@asynccontextmanager
async def serve_gateway(
    config: Config, session: Session, agents: Sequence[Agent[Any, Any]]
) -> AsyncIterator[None]:
    settings = config.gateway or GatewaySettings()
    async with AsyncExitStack() as stack:
        if session.store.link.patient:
            # During an outage, a caller is better told so than kept waiting.
            session = Session(session.store.link.url, session.store.app, session.tracing)
            await session.open()
            stack.push_async_callback(session.close)
        await Tokens(session).create_first()
        urls = UrlGuard(settings.allow_urls)
        stack.push_async_callback(urls.aclose)
        fabric = Fabric(session, {agent.address: agent for agent in agents if ":" not in agent.address})
        gateway = Gateway(session, agents, fabric, config, settings, urls)
        doors: list[Door] = []
        for name in DOORS:
            module = import_module(f"reach_fabric.adapters.{name}.door")
            doors.append(await stack.enter_async_context(module.open_door(gateway)))
        callers = Callers(gateway)
        stack.callback(asyncio.create_task(callers.watch()).cancel)
        public = [*HEALTH_PATHS, *(path for door in doors for path in door.public)]
        login = Login(build_api(gateway, callers, doors), gateway, callers, public)
        await stack.enter_async_context(
            serving(login, "gateway", settings.host, settings.port, _MOST_CONNECTIONS)
        )
        stack.callback(_wind_down, gateway, callers)
        yield


def _wind_down(gateway: Gateway, callers: Callers) -> None:
    """Waits are answered now. Streams would never end by themselves, and can be resumed."""

    def release_waits() -> None:
        for wait in gateway.waits:
            settle(wait, None)

    release_waits()
    loop = gateway.session.loop
    loop.call_later(_GRACE_FOR_READS, release_waits)
    loop.call_later(_GRACE_FOR_READS * 2, lambda: callers.cut(only_reads=True))
    loop.call_later(_GRACE, lambda: callers.cut(only_reads=False))
