"""The app that the tests of serving drive."""

from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel

from reach_fabric import A2AMessage, App, Artifact, Context, Part, Permanent, Question
from tests.gateway.support import running_gateway

BINDINGS = pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
AT_ONCE = {"return_immediately": True}


class Order(BaseModel):
    item: str
    count: int


class Tally(BaseModel):
    total: int = 0


app = App("shop", config={"limits": {"backoff": 0.005}})


@app.agent
async def writer(ctx: Context, topic: str) -> str:
    """Writes a line."""
    ctx.progress("reading", fraction=0.5)
    ctx.emit("About ")
    if topic == "later":
        await ctx.sleep(60)
    if topic == "nothing":
        raise Permanent("there is nothing to say")
    ctx.emit(topic)
    return f"About {topic}"


@app.agent
async def double(ctx: Context, order: Order) -> Order:
    return Order(item=order.item, count=order.count * 2)


@app.agent(state=Tally)
async def counter(ctx: Context[Tally], amount: int) -> int:
    ctx.state.total += amount
    return ctx.state.total


@app.agent
async def seat(ctx: Context, _: None) -> str:
    return (await ctx.ask_caller(Question("Which seat?", choices=["aisle", "window"]))).choice


@app.agent
async def travel(ctx: Context, wish: str) -> str:
    city = (await ctx.ask_caller("Where to?")).text
    return f"{city}, {await ctx.ask(seat, None)}"


@app.agent
async def files(ctx: Context, message: A2AMessage) -> A2AMessage | list[Artifact]:
    if message.text:
        return A2AMessage(parts=[Part(text=f"You said {message.text} in {message.message_id}")])
    return [
        Artifact(name="reversed", parts=[Part(raw=part.raw[::-1], filename=part.filename)])
        for part in message.parts
    ]


@asynccontextmanager
async def serving(**config):
    async with (
        running_gateway(app, {**app.config, **config}) as gate,
        gate.client(await gate.token("shop")) as http,
    ):
        yield gate, http
