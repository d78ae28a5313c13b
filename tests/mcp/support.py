"""Servers and clients of the official package, on real sockets and pipes."""

import asyncio
import os
import socket
import sys
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import httpx2
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from starlette.responses import Response

from tests.support import until

WORKSHOP = str(Path(__file__).with_name("workshop.py"))
PEOPLE = {"editor": {"addresses": {"console": "ed"}}}


def lines(log):
    return log.read_text().split() if log.exists() else []


def let_go(log):
    log.with_suffix(".go").touch()


def text_of(result):
    return "\n".join(block.text for block in result.content)


class Front:
    """Stands before a server. It notes each request's headers, and can refuse calls or newer clients."""

    def __init__(self, app, legacy):
        self._app, self._legacy, self.seen, self.refusals = app, legacy, [], []

    async def __call__(self, scope, receive, send):
        headers = {name.decode(): value.decode() for name, value in scope.get("headers", ())}
        self.seen.append(headers)
        if self._legacy and headers.get("mcp-protocol-version", "") >= "2026":
            return await Response(status_code=400)(scope, receive, send)
        if self.refusals and headers.get("mcp-method") == "tools/call":
            return await self.refusals.pop(0)(scope, receive, send)
        return await self._app(scope, receive, send)


@asynccontextmanager
async def served(server, port=0, *, legacy=False):
    """Leaving it cuts every connection, as the server's death would."""
    front = Front(server.streamable_http_app(), legacy)
    listener = socket.create_server(("127.0.0.1", port))
    front.port = listener.getsockname()[1]
    front.url = f"http://127.0.0.1:{front.port}/mcp"
    web = uvicorn.Server(uvicorn.Config(front, log_config=None, access_log=False, interface="asgi3"))
    web.capture_signals = nullcontext
    running = asyncio.create_task(web.serve([listener]))
    await until(lambda: web.started)
    try:
        yield front
    finally:
        for one in web.servers:
            one.close()
        for connection in list(web.server_state.connections):
            connection.transport.abort()
        web.should_exit = True
        await running


@asynccontextmanager
async def http_client(url, token, query="", **options):
    headers = {"authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=60) as http:
        transport = streamable_http_client(
            f"{url}/mcp{query}", http_client=http, keep_open_on_network_error=True
        )
        async with Client(transport, **options) as client:
            yield client


def stdio_client(fabric, *arguments, **options):
    program = str(Path(sys.executable).with_name("reach"))
    env = {name: os.environ[name] for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE") if name in os.environ}
    command = StdioServerParameters(
        command=program, args=["mcp", "--redis", fabric.redis_url, *arguments], env=env
    )
    return Client(command, **options)
