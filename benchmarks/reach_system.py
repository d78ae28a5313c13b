"""Reach Fabric as a user would write it: the public API, default settings, Ray actors."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.load import Call, Payload, free_port, merge, parts, scratch
from benchmarks.over_http import poster
from reach_fabric import App, Context, Fabric

app = App("bench", config={})


@app.agent
async def echo(ctx: Context, payload: Payload) -> Payload:
    return payload


@app.agent
async def planner(ctx: Context, whole: Payload) -> Payload:
    asks = (ctx.ask(echo, part, key=ctx.key and f"{ctx.key}/{part['part']}") for part in parts(whole))
    return merge(whole, await asyncio.gather(*asks))


@asynccontextmanager
async def calls(redis_url: str) -> AsyncIterator[dict[str, Call]]:
    async with AsyncExitStack() as stack:
        fabric = await stack.enter_async_context(app.run(redis_url, "local", stack.enter_context(scratch())))
        yield {
            "ask": lambda _, payload: fabric.ask(echo, payload),
            "keyed ask": lambda caller, payload: fabric.ask(echo, payload, key=f"user-{caller}"),
            "tree": lambda _, payload: fabric.ask(planner, payload),
            "keyed tree": lambda caller, payload: fabric.ask(planner, payload, key=f"user-{caller}"),
        }


async def flood(ctx: Context, shape: tuple[int, int]) -> None:
    for _ in range(shape[0]):
        ctx.emit({"text": "x" * shape[1]})
        await asyncio.sleep(0)


@dataclass(frozen=True)
class Served:
    fabric: Fabric
    port: int
    token: str
    ask: Call


@asynccontextmanager
async def served(redis_url: str | None) -> AsyncIterator[Served]:
    """The echo agent behind the gateway. One request submits a task and waits for its result."""
    port = free_port()
    behind = App("bench", config={"gateway": {"port": port}})
    behind.agent(echo.handler)
    behind.agent(flood, replicas=(0, 1))
    with scratch() as folder:
        async with behind.run(redis_url, "local", folder) as fabric:
            token, url = (
                Path(folder, "token").read_text().strip(),
                f"http://127.0.0.1:{port}/v1/tasks?wait=60",
            )
            async with poster(authorization=f"Bearer {token}") as post:

                async def ask(_: int, payload: Payload) -> Payload:
                    return (await post(url, {"to": "echo", "payload": payload}))["result"]

                yield Served(fabric, port, token, ask)


@asynccontextmanager
async def calls_over_http(redis_url: str) -> AsyncIterator[dict[str, Call]]:
    async with served(redis_url) as gateway:
        yield {"ask": gateway.ask}
