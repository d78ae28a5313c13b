"""The ways into one running app, behind the same two calls."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks import a2a
from benchmarks.load import Payload
from benchmarks.over_http import poster, session
from reach_fabric import Fabric, connect_sync

THREADS = 32


@dataclass(frozen=True)
class Interface:
    ask: Callable[[str, Payload, str | None], Awaitable[Any]]
    """Takes an agent's name, a payload and a key."""
    most_callers: int
    stream: Callable[[str, Payload], Awaitable[list[Any]]] | None = None
    """Gives what the agent emitted, and last its result."""


def in_python(fabric: Fabric) -> Interface:
    async def stream(agent: str, payload: Payload) -> list[Any]:
        return [event.data async for event in (await fabric.submit(agent, payload)).events()]

    return Interface(lambda agent, payload, key: fabric.ask(agent, payload, key=key), sys.maxsize, stream)


@asynccontextmanager
async def _blocking(redis_url: str) -> AsyncIterator[Interface]:
    with connect_sync(redis_url) as fabric, ThreadPoolExecutor(THREADS) as pool:

        def threaded(work: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
            return partial(asyncio.get_running_loop().run_in_executor, pool, work)

        yield Interface(
            threaded(lambda agent, payload, key: fabric.ask(agent, payload, key=key)),
            THREADS,
            threaded(lambda agent, payload: [event.data for event in fabric.submit(agent, payload).events()]),
        )


@asynccontextmanager
async def _http(url: str, headers: dict[str, str]) -> AsyncIterator[Interface]:
    async with poster(**headers) as post, session(**headers) as reader:

        async def ask(agent: str, payload: Payload, key: str | None) -> Any:
            return (await post(f"{url}/v1/tasks?wait=60", {"to": agent, "payload": payload, "key": key}))[
                "result"
            ]

        async def stream(agent: str, payload: Payload) -> list[Any]:
            task = await post(f"{url}/v1/tasks", {"to": agent, "payload": payload})
            async with reader.get(f"{url}/v1/tasks/{task['id']}/events") as events:
                return [json.loads(line)["data"] async for line in events.content]

        yield Interface(ask, 256, stream)


@asynccontextmanager
async def _a2a(url: str, headers: dict[str, str]) -> AsyncIterator[Interface]:
    async with poster(**headers, **a2a.HEADERS) as post:
        yield Interface(lambda agent, payload, key: a2a.send(post, f"{url}/a2a/{agent}", payload, key), 64)


@asynccontextmanager
async def _mcp(url: str, headers: dict[str, str]) -> AsyncIterator[Interface]:
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
    ):
        await client.list_tools()

        async def ask(agent: str, payload: Payload, key: str | None) -> Any:
            meta = {"reach-fabric/key": key} if key else None
            answer = await client.call_tool(agent, {"payload": payload}, meta=meta)
            if answer.is_error:
                raise RuntimeError(answer.content[0].text)
            return answer.structured_content["result"]

        yield Interface(ask, 32)


def _command(redis_url: str) -> Interface:
    async def ask(agent: str, payload: Payload, key: str | None) -> Any:
        arguments = ["ask", agent, "-", "--json", "--redis", redis_url, *(["--key", key] if key else [])]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("reach"), *arguments, **pipes
        )
        output, errors = await process.communicate(json.dumps(payload, ensure_ascii=False).encode())
        if process.returncode:
            raise RuntimeError(errors.decode())
        return json.loads(output)["result"]

    return Interface(ask, 1)


@asynccontextmanager
async def interfaces(fabric: Fabric, port: int, folder: Path) -> AsyncIterator[dict[str, Interface]]:
    url, headers = (
        f"http://127.0.0.1:{port}",
        {"authorization": f"Bearer {(folder / 'token').read_text().strip()}"},
    )
    async with AsyncExitStack() as stack:
        yield {
            "Async": in_python(fabric),
            "Sync": await stack.enter_async_context(_blocking(fabric.redis_url)),
            "HTTP": await stack.enter_async_context(_http(url, headers)),
            "A2A": await stack.enter_async_context(_a2a(url, headers)),
            "MCP": await stack.enter_async_context(_mcp(url, headers)),
            "Command": _command(fabric.redis_url),
        }
