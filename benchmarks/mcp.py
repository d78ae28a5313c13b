"""Asks through MCP, beside what the official package does alone.

The bare server echoes in its own process and stores nothing, so it is the most that its client can get.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from benchmarks.load import Call, Payload, free_port, scratch, until_listening
from benchmarks.results import Effort, note_calls
from reach_fabric import App, Context

CALLERS = 32
_BARE = ["-m", "benchmarks.mcp"]
_ENVIRONMENT = {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}


def _serve_bare(port: int) -> None:
    server = MCPServer("bare", log_level="WARNING")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def echo(payload: Payload) -> dict[str, Payload]:
        return {"result": payload}

    server.run("streamable-http", port=port) if port else server.run()


@asynccontextmanager
async def _bare_http() -> AsyncIterator[str]:
    port = free_port()
    process = await asyncio.create_subprocess_exec(sys.executable, *_BARE, str(port))
    try:
        await until_listening(port)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        await process.wait()


@asynccontextmanager
async def _calls(folder: Path) -> AsyncIterator[dict[str, Call]]:
    port, program = free_port(), str(Path(sys.executable).with_name("reach"))
    remote = {"command": sys.executable, "args": [*_BARE, "0"], "env": _ENVIRONMENT}
    app = App("bench", config={"gateway": {"port": port}, "mcp": {"bare": remote}})

    @app.agent
    async def echo(ctx: Context, payload: Payload) -> Payload:
        return payload

    async with AsyncExitStack() as stack:
        fabric = await stack.enter_async_context(app.run(None, "local", folder))
        headers = {"authorization": f"Bearer {(folder / 'token').read_text().strip()}"}
        http = await stack.enter_async_context(
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60)
        )

        async def through(transport: object) -> Call:
            client = await stack.enter_async_context(Client(transport))
            await client.list_tools()

            async def call(_: int, payload: Payload) -> Payload:
                return (await client.call_tool("echo", {"payload": payload})).structured_content["result"]

            return call

        async def remote_call(_: int, payload: Payload) -> Payload:
            return (await fabric.ask("mcp:bare", {"tool": "echo", "arguments": {"payload": payload}}))[
                "result"
            ]

        ours = StdioServerParameters(
            command=program, args=["mcp", "--redis", fabric.redis_url], env=_ENVIRONMENT
        )
        bare_url = await stack.enter_async_context(_bare_http())
        yield {
            "Bare server, stdio": await through(StdioServerParameters(**remote)),
            "An agent, stdio": await through(ours),
            "Bare server, HTTP": await through(streamable_http_client(bare_url, http_client=http)),
            "An agent, HTTP": await through(
                streamable_http_client(f"http://127.0.0.1:{port}/mcp", http_client=http)
            ),
            "Bare server as a task, stdio": remote_call,
        }


async def measure(effort: Effort) -> None:
    with scratch() as folder:
        async with _calls(folder) as calls:
            await note_calls("MCP beside the official package alone", calls, CALLERS, effort)


if __name__ == "__main__":
    _serve_bare(int(sys.argv[1]))
