"""Asks through MCP, beside what the official package does alone: `python -m benchmarks.mcp`.

The bare server echoes in its own process and stores nothing, so it is the most that its client can get.
"""

import argparse
import asyncio
import os
import socket
import statistics
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import httpx2
import uvloop
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from benchmarks.load import Call, Payload, drive
from reach_fabric import App, Context

CALLERS = 32
_BARE = ["-m", "benchmarks.mcp", "--bare"]
_ENVIRONMENT = {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}


def _serve_bare(port: int) -> None:
    server = MCPServer("bare", log_level="WARNING")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def echo(payload: Payload) -> dict[str, Payload]:
        return {"result": payload}

    server.run("streamable-http", port=port) if port else server.run()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def _bare_http() -> AsyncIterator[str]:
    port = _free_port()
    process = await asyncio.create_subprocess_exec(sys.executable, *_BARE, str(port))
    try:
        async with asyncio.timeout(60):
            while True:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                await asyncio.sleep(0.1)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        await process.wait()


@asynccontextmanager
async def _calls(folder: Path) -> AsyncIterator[dict[str, Call]]:
    port, program = _free_port(), str(Path(sys.executable).with_name("reach"))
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
            "bare server, stdio": await through(StdioServerParameters(**remote)),
            "an agent, stdio": await through(ours),
            "bare server, HTTP": await through(streamable_http_client(bare_url, http_client=http)),
            "an agent, HTTP": await through(
                streamable_http_client(f"http://127.0.0.1:{port}/mcp", http_client=http)
            ),
            "bare server as a task, stdio": remote_call,
        }


async def measure(folder: Path, seconds: float, rounds: int) -> None:
    async with _calls(folder) as calls:
        found: dict[str, list[tuple[float, float]]] = {name: [] for name in calls}
        for _ in range(rounds):
            for name, call in calls.items():
                alone, together = await drive(call, 1, seconds), await drive(call, CALLERS, seconds)
                found[name].append((together.rate, alone.median_ms))
    print(f"{'the official client calls':30}{f'calls/s, {CALLERS} callers':>22}{'ms, one caller':>16}")
    for name, figures in found.items():
        rate, latency = map(statistics.median, zip(*figures, strict=True))
        print(f"{name:30}{rate:22,.0f}{latency:16.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--bare", type=int, metavar="PORT", help="be the bare server; 0 is stdio")
    arguments = parser.parse_args()
    if arguments.bare is not None:
        return _serve_bare(arguments.bare)
    os.environ.pop("REACH_REDIS_URL", None)
    # Not under /tmp, which may be in memory, where a disk sync costs nothing.
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as folder:
        return uvloop.run(measure(Path(folder).absolute(), arguments.seconds, arguments.rounds))


if __name__ == "__main__":
    main()
