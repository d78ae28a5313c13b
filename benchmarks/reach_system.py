"""Reach Fabric as a user would write it: the public API, default settings, Ray actors."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.load import Call, Payload, merge, parts
from reach_fabric import App, Context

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
    async with app.run(redis_url, "local") as fabric:
        yield {
            "ask": lambda _, payload: fabric.ask(echo, payload),
            "keyed ask": lambda caller, payload: fabric.ask(echo, payload, key=f"user-{caller}"),
            "tree": lambda _, payload: fabric.ask(planner, payload),
            "keyed tree": lambda caller, payload: fabric.ask(planner, payload, key=f"user-{caller}"),
        }
