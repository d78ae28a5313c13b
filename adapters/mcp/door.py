"""`/mcp` in the gateway."""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from fastapi import APIRouter
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from reach_fabric.adapters.gateway.door import Door, Gateway
from reach_fabric.adapters.mcp.extra import require_package


class _OnFirstUse:
    """The package takes a second to import, which a gateway with no MCP client never spends."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._server: ASGIApp | None = None
        self._running: asyncio.Task[None] | None = None
        self._started = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server = self._server or await self._load()
        await self._started.wait()
        await server(scope, receive, send)

    async def _load(self) -> ASGIApp:
        require_package("serving /mcp")
        module = await asyncio.to_thread(import_module, "reach_fabric.adapters.mcp.http")
        if self._server is None:
            self._server = server = module.HttpServer(self._gateway)
            self._running = asyncio.create_task(server.run(self._started), context=contextvars.Context())
        return self._server

    async def aclose(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])


@asynccontextmanager
async def open_door(gateway: Gateway) -> AsyncIterator[Door]:
    server = _OnFirstUse(gateway)
    try:
        yield Door(
            APIRouter(routes=[Route(path, server, include_in_schema=False) for path in ("/mcp", "/mcp/")])
        )
    finally:
        await server.aclose()
