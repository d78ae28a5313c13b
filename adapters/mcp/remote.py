"""A remote server as the agent `mcp:NAME`, so that its calls are tasks like any other."""

import asyncio
import contextvars
import shlex
from collections.abc import Container, Mapping
from typing import Any
from urllib.parse import urlsplit

from reach_fabric.adapters.mcp.extra import require_package
from reach_fabric.adapters.mcp.secrets import Secrets, secrets_of
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.tools import offer_tools
from reach_fabric.protocols.address import check_name
from reach_fabric.protocols.loopback import is_loopback
from reach_fabric.protocols.mcp import MCP, McpServer, ToolCall
from reach_fabric.protocols.outcomes import Permanent
from reach_fabric.protocols.section import config_fault

_HOLDS_UP_START = 15
"""Seconds for which a start waits for the first list of tools."""
_SLACK = 60
"""Seconds by which a handler may outlast its call."""


class RemoteServer:
    def __init__(self, address: str, server: McpServer, secrets: Secrets) -> None:
        self._address, self._server, self._secrets = address, server, secrets
        self._watch: asyncio.Task[None] | None = None
        self._has_started = asyncio.Event()

    async def _on_hosted(self, session: Session) -> None:
        from reach_fabric.adapters.mcp.calling import Caller
        from reach_fabric.adapters.mcp.connection import Connection

        connection = Connection(self._address, self._server, self._secrets, session)
        self._caller = Caller(connection, self._server, self._secrets)
        self._watch = asyncio.create_task(connection.keep_up(), context=contextvars.Context())
        try:
            await asyncio.wait_for(connection.was_tried.wait(), _HOLDS_UP_START)
        except TimeoutError:
            await offer_tools(session.store, self._address, None)
        self._has_started.set()

    async def __call__(self, ctx: Context, call: ToolCall) -> Any:
        await self._has_started.wait()
        return await self._caller.call(ctx, call)

    async def aclose(self) -> None:
        if self._watch:
            self._watch.cancel()
            await asyncio.wait([self._watch])


class LeftOut:
    """Stands in, under `app.test`, for a server that a test must not reach."""

    async def __call__(self, ctx: Context, call: ToolCall) -> Any:
        raise Permanent(
            "app.test reaches only servers that it starts or that are on this machine, and reads no "
            "${NAME}. Name such a server in config=."
        )


def mcp_agents(
    servers: Mapping[str, McpServer], origin: str, *, but: Container[str] = (), is_test: bool = False
) -> dict[str, Agent[Any, Any]]:
    """By address, for each server whose address is not in `but`."""
    if servers:
        require_package("the `mcp` section of the config")
    wanted = {name: server for name, server in servers.items() if MCP + name not in but}
    return {MCP + name: _agent(name, server, origin, is_test) for name, server in wanted.items()}


def _agent(name: str, server: McpServer, origin: str, is_test: bool) -> Agent[Any, Any]:
    address = MCP + check_name(name, "an MCP server")
    options = server.model_dump(include={"attempts", "concurrency", "handoff", "repeatable"})
    options |= {"name": address, "timeout": server.timeout + _HOLDS_UP_START + _SLACK}
    if is_test and not _is_local(server):
        return Agent(LeftOut, options, address=address)
    if fault := _fault_in(server):
        raise config_fault(origin, ("mcp", name), fault)
    return Agent(RemoteServer, options, address=address, arguments=(address, server, secrets_of(server)))


def _is_local(server: McpServer) -> bool:
    if server.url:
        return is_loopback(urlsplit(server.url.get_secret_value()).hostname or "")
    return bool(server.command) and not any("${" in arg.get_secret_value() for arg in server.args)


def _fault_in(server: McpServer) -> str | None:
    command = server.command.get_secret_value().strip() if server.command else ""
    if not (server.url or command):
        return "a server needs a `url` or a `command`"
    try:
        shlex.split("" if server.args else command)
    except ValueError:
        return "a quote in `command` is not closed. Close it, or put the arguments under `args`."
    return None
