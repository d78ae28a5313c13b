"""Scenes for the pages about agents, their tasks and the doors to them."""

import asyncio
import json
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

from reach_fabric import A2AMessage, Part, Permanent, Question
from tests.docs.scenes import returning, scene
from tests.docs.stage import CONFIG
from tests.mcp.support import served


class Tally(BaseModel):
    total: int = 0


def fail(ctx, payload):
    raise Permanent("paywall")


@scene("README.md")
async def newsroom(stage):
    """tests/system runs it as a script, on Ray."""
    exec(stage.block.source, stage.names)
    stage["app"].run = stage["app"].test
    with redirect_stdout(StringIO()) as printed:
        await stage["main"]()
    assert printed.getvalue().endswith("\nRain fell; Rivers rose\n")


@scene("agents.md", "class Classifier")
async def kinds_of_handler(stage):
    fabric = await stage.open(Summary=None, Image=str | None, Label=None)
    assert [await fabric.ask(name, "x") for name in ("summarize", "resize", "classify")] == [None] * 3


@scene("agents.md", "def counter")
async def state(stage):
    fabric = await stage.open(Tally=Tally)
    assert [await fabric.ask("counter", 5, key=key) for key in "aab"] == [5, 10, 5]


@scene("agents.md", "app.schedule")
async def schedule(stage):
    got = []
    stage.agent("digest", lambda ctx, payload: got.append(payload))
    fabric = await stage.open({"channels": {}, "people": {}, "history": {"enabled": False}})
    await fabric.advance(7 * 86400)
    assert got == [{"kind": "daily"}] * 5


@scene("agents.md", "tools.openai()")
async def tools(stage):
    @stage.app.agent
    async def search(ctx, query: str) -> str:
        return f"found {query}"

    call = SimpleNamespace(function=SimpleNamespace(name="search", arguments=json.dumps({"query": "rain"})))
    client = Mock()
    client.chat.completions.create = AsyncMock(
        return_value=Mock(choices=[Mock(message=Mock(tool_calls=[call]))])
    )
    await stage.run(client=client, model="any", messages=[])
    assert stage["result"] == "found rain" and set(stage["tools"]) == {"search", "channel_mail"}


@scene("agents.md", "ask_caller")
async def asking_the_caller(stage):
    stage.agent("book", lambda ctx, trip: f"{trip['city']}, {trip['seat']}")
    fabric = await stage.open(Trip=dict)
    task, answers = await fabric.submit("travel", "a holiday"), iter(["Oslo", "window"])
    async for event in task.events():
        if event.kind == "question":
            await task.answer(next(answers), cursor=(await task.question()).cursor)
    assert await task.result() == "Oslo, window"


async def call_model(url: str, temperature: float) -> str:
    return f"about {url}"


@scene("delegation.md", "ctx.step")
async def steps(stage):
    owner = SimpleNamespace(client=SimpleNamespace(complete=returning({"total": 3})))
    stage.names["self"] = owner
    await stage.run(call_model=call_model, url="rain", prompt="Go", Reply=Tally)
    assert (stage["summary"], stage["reply"]) == ("about rain", Tally(total=3))


@scene("delegation.md", "winners")
async def race(stage):
    stage.agent("writer", lambda ctx, style: ctx.sleep(3600) if style == "slow" else style)
    await stage.run(asyncio=asyncio, styles=["a", "slow", "b", "c"])
    assert sorted(stage["winners"]) == ["a", "b", "c"]


@scene("delegation.md", "budget=")
async def budget(stage):
    stage.agent("planner", lambda ctx, topic: topic)
    fabric = await stage.run(topic="floods")
    assert sorted(status.spent for status in (await fabric.tasks()).tasks) == [0, 0.02]


@scene("delegation.md", "ctx.limit")
async def rates(stage):
    await stage.run({"rates": {"llm": {"amount": 1}, "llm-tokens": {"amount": 1200}}})


@scene("failures.md", "handoff=")
async def handoff(stage):
    stage.agent("backup", lambda ctx, url: f"after {ctx.handoffs[0].address}")
    fabric = await stage.open(replace={"summarize": fail})
    assert await fabric.ask("summarize", "https://example.com") == "after summarize"


@scene("failures.md", "fabric.review()")
async def review(stage):
    outcomes = iter([fail, lambda ctx, payload: "mended"])
    stage.agent("flaky", lambda ctx, payload: next(outcomes)(ctx, payload))
    fabric = await stage.open()
    task = await fabric.submit("flaky")
    await fabric.settle()
    await stage.act()
    assert await task.result() == "mended"


@scene("running.md", "app.run(")
async def running(stage):
    stage.agent("summarize", lambda ctx, url: url.upper())
    stage.app.run = lambda **addresses: stage.app.test(config={})
    await stage.act(url="rain")
    assert stage["summary"] == "RAIN"


@scene("running.md", "connect(")
@scene("running.md", "connect_sync(")
async def connecting(stage):
    asked = []
    stage.agent("summarize", lambda ctx, url: asked.append(url))
    fabric = await stage.open(url="rain")
    await stage.act_in_a_thread(redis_url=fabric.redis_url)
    assert asked == ["rain"]


@scene("testing.md", "async def test_")
async def a_test(stage):
    stage.agent("summarize", lambda ctx, url: url, handoff="person:editor")
    stage.app.config = CONFIG
    await stage.declare()
    await stage["test_a_failure_reaches_the_editor"](
        lambda app, **options: stage.enter_async_context(app.test(**options))
    )


@scene("testing.md", "fabric.reply")
async def playing_people(stage):
    stage.agent(
        "planner", lambda ctx, _: ctx.ask("person:editor", Question("Well?", choices=["publish", "drop"]))
    )
    await stage.run()
    assert (await stage["task"].result())["choice"] == "publish"


@scene("a2a.md", "def scan")
async def files(stage):
    async def bind(pages: list[bytes]) -> bytes:
        return b"%PDF" + b"".join(pages)

    fabric = await stage.open(bind=bind)
    message = A2AMessage(parts=[Part(raw=b"\x89PNG", media_type="image/png")])
    assert (await fabric.ask(stage["scan"], message)).parts[0].raw == b"%PDF\x89PNG"


@scene("a2a.md", '"flights"')
async def remote_agent(stage):
    stage.agent("backup", fail)
    await stage.run(stage.page_config("a2a"), {"flights": lambda ctx, wish: "booked"})
    assert stage["booking"] == "booked"


@scene("mcp.md", "mcp_tracker_search")
async def remote_tools(stage):
    server = MCPServer("tracker", log_level="WARNING")

    @server.tool(structured_output=False)
    def search(query: str):
        return f"found {query}"

    front = await stage.enter_async_context(served(server))
    fabric = await stage.open({"mcp": {"tracker": {"url": front.url}}})
    async with asyncio.timeout(10):
        while not (await fabric.tools()).only("mcp:tracker"):
            await fabric.settle()
    await stage.act()
    assert stage["found"] == stage["same"] == "found login"


@scene("mcp.md", "app.test(")
async def stand_in_for_a_server(stage):
    stage.app.config = {"mcp": {"tracker": stage.page_config("mcp")["mcp"]["tracker"]}}
    await stage.act()
    assert stage["found"] == {"echo": {"query": "login"}}
