"""One agent for each feature. Each checks what the feature gave it, and answers with its payload.

A payload's `size` says how much of the feature to use.
"""

import asyncio
from typing import Any

from pydantic import BaseModel

from benchmarks.load import Payload
from reach_fabric import App, Context, Permanent

SUBSCRIBERS = [f"subscriber-{number}" for number in range(3)]


class Memory(BaseModel):
    turns: int = 0
    last: Any = None


def _expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise Permanent("a feature gave a wrong answer")


async def echo(ctx: Context, payload: Payload) -> Payload:
    return payload


async def remember(ctx: Context[Memory], payload: Payload) -> Payload:
    ctx.state.turns, ctx.state.last = ctx.state.turns + 1, payload
    return payload


async def _double(number: int) -> int:
    return 2 * number


async def steps(ctx: Context, payload: Payload) -> Payload:
    for number in range(int(payload["size"])):
        _expect(await ctx.step(_double, number), 2 * number)
    return payload


def token(number: int) -> str:
    return f" wört{number}"


async def tokens(ctx: Context, payload: Payload) -> Payload:
    for number in range(int(payload["size"])):
        ctx.emit(token(number))
        await asyncio.sleep(0)
    return payload


async def timers(ctx: Context, payload: Payload) -> Payload:
    await asyncio.gather(*(ctx.sleep(0.001 * (1 + number % 10)) for number in range(int(payload["size"]))))
    return payload


async def subscriber(ctx: Context[Memory], payload: Payload | None) -> int:
    ctx.state.turns += payload is not None
    return ctx.state.turns


async def publish(ctx: Context, payload: Payload) -> Payload:
    """A key keeps its order, so the last ask of each subscriber finds every message counted."""
    news = (ctx.ask("topic:news", payload, key=ctx.task_id) for _ in range(int(payload["size"])))
    await asyncio.gather(*news)
    counts = await asyncio.gather(*(ctx.ask(name, None, key=ctx.task_id) for name in SUBSCRIBERS))
    _expect(counts, [payload["size"]] * len(SUBSCRIBERS))
    return payload


async def fan(ctx: Context, payload: Payload) -> Payload:
    parts = [{**payload, "part": part} for part in range(int(payload["size"]))]
    _expect(await asyncio.gather(*(ctx.ask("echo", part) for part in parts)), parts)
    return payload


async def descend(ctx: Context, payload: Payload) -> Payload:
    if payload["size"] > 1:
        below = {**payload, "size": payload["size"] - 1}
        _expect(await ctx.ask("descend", below), below)
    return payload


def make_app(**config: object) -> App:
    app = App("bench", config=config)
    for handler in (echo, steps, tokens, timers, publish, fan, descend):
        app.agent(handler)
    app.agent(remember, state=Memory)
    for name in SUBSCRIBERS:
        app.agent(subscriber, name=name, state=Memory, subscribes="topic:news")
    return app
