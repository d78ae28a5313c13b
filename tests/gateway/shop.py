"""The app that most of the gateway's tests share."""

import asyncio

from pydantic import BaseModel

from reach_fabric import App, Context, Permanent, Question

CONFIG = {
    "channels": {
        "mail": {"type": "smtp", "host": "127.0.0.1", "sender": "bot@example.com"},
        "inbox": {"type": "inbox"},
    },
    "people": {
        "editor": {"addresses": {"mail": "ed@example.com"}, "tags": ["staff"]},
        "reader": {"addresses": {"mail": "reader@example.com"}, "language": "de"},
    },
    "templates": {"welcome": {"text": "Hello {{ name }}"}},
    "policy": {"storms": False, "quiet_hours": False},
    "limits": {"backoff": 0.005},
}


class Order(BaseModel):
    item: str
    count: int = 1


class Tally(BaseModel):
    seen: list[int] = []


app = App("shop", config=CONFIG)


@app.agent(subscribes=["topic:news"])
async def echo(ctx: Context, payload: object) -> object:
    return payload


@app.agent
async def order(ctx: Context, order: Order) -> str:
    """Order an item."""
    return f"{order.count} {order.item}"


@app.agent(state=Tally)
async def tally(ctx: Context[Tally], number: int) -> list[int]:
    ctx.state.seen.append(number)
    return ctx.state.seen


@app.agent
async def count(ctx: Context, last: int) -> str:
    for number in range(last):
        ctx.progress(f"step\n{number}")
    return await ctx.ask(echo, "end")


@app.agent
async def hang(ctx: Context, _: None) -> None:
    ctx.progress("begun")
    await asyncio.Event().wait()


@app.agent
async def fail(ctx: Context, why: str) -> None:
    raise Permanent(why)


@app.agent(handoff=["person:editor"])
async def stuck(ctx: Context, _: None) -> int:
    raise Permanent("cannot count")


@app.agent
async def approve(ctx: Context, person: str) -> str | None:
    return (await ctx.ask(f"person:{person}", Question("Publish?", choices=["publish", "drop"]))).choice
