"""Finding agents: as tools, and through topics."""

import re

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from reach_fabric import Rejected
from tests.support import make_app


class Place(BaseModel):
    city: str
    days: int = 1


class Notes(BaseModel):
    lines: list[str] = []


@pytest.fixture
async def fabric(reach):
    app = make_app(channels={"ops": {"type": "console"}})

    @app.agent
    async def weather(ctx, place: Place) -> str:
        """The forecast for a city."""
        return f"{place.city}: {place.days} days of sun"

    @app.agent(name="tour.v2")
    async def tour(ctx, places: list[Place]) -> int:
        return len(places)

    @app.agent
    async def now(ctx, _: None) -> str:
        return "noon"

    @app.agent(state=Notes)
    async def note(ctx, line: str) -> list[str]:
        ctx.state.lines.append(line)
        return ctx.state.lines

    @app.agent
    async def assistant(ctx, line: str) -> list[str]:
        return await (await ctx.tools())["note"](line=line)

    return await reach(app)


async def test_tools_come_in_both_providers_formats(fabric):
    tools = await fabric.tools()
    schema = Place.model_json_schema()
    about = {"name": "weather", "description": "The forecast for a city."}
    assert tools.only("weather").openai() == [
        {"type": "function", "function": {**about, "parameters": schema}}
    ]
    assert tools.only("weather").anthropic() == [{**about, "input_schema": schema}]
    assert len(tools) == 6
    for tool in tools.anthropic():
        Draft202012Validator.check_schema(tool["input_schema"])
        assert tool["input_schema"]["type"] == "object"
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool["name"])


async def test_a_tool_is_called_with_a_models_arguments(fabric):
    tools = await fabric.tools()
    (tour,) = tools.only("tour.v2").values()
    assert await tools["weather"](city="Oslo") == "Oslo: 1 days of sun"
    assert await tools.call(tour.name, '{"places": [{"city": "Oslo"}, {"city": "Rome"}]}') == 2
    assert await tools.call("now", "") == "noon"
    assert (await tools["channel_ops"](text="hello"))["status"] == "sent"
    assert [sent.text for sent in fabric.sent] == ["hello"]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("weather", {}, "'city' is a required property"),
        ("weather", {"city": "Oslo", "days": "private"}, r"\$.days, must satisfy type: integer$"),
        ("weather", '{"city": ', "not JSON"),
        ("wether", {}, "Did you mean 'weather'"),
        ("note", {"line": "x", "key": "someone else"}, "'key' was unexpected"),
    ],
)
async def test_bad_arguments_are_rejected_before_anything_is_stored(fabric, name, arguments, cause):
    with pytest.raises(Rejected, match=cause):
        await (await fabric.tools()).call(name, arguments)
    assert (await fabric.overview()).finished == 0


async def test_a_tool_with_state_works_under_its_callers_key(fabric):
    for user, line in [("ann", "a"), ("bo", "b"), ("ann", "c")]:
        notes = await fabric.ask("assistant", line, key=user)
    assert notes == ["a", "c"]


async def test_a_topic_reaches_each_subscriber_once_and_in_a_keys_order(reach):
    app, heard = make_app(), {"audit": [], "mailer": []}

    async def listen(ctx, number: int) -> None:
        if ctx.address == "mailer" and ctx.attempt == 1 and number == 0:
            raise ConnectionError
        heard[ctx.address].append((ctx.sender, number))

    for name in heard:
        app.agent(name=name, subscribes="topic:orders")(listen)

    @app.agent
    async def shop(ctx, count: int) -> None:
        for number in range(count):
            ctx.tell("topic:orders", number, key="order")

    fabric = await reach(app)
    await fabric.ask(shop, 3)
    assert await fabric.ask("topic:orders", 3, key="order") == ["audit", "mailer"]
    await fabric.advance(1)
    assert heard["audit"] == heard["mailer"] == [("shop", 0), ("shop", 1), ("shop", 2), (None, 3)]
    with pytest.raises(Rejected, match="Did you mean 'topic:orders'"):
        await fabric.tell("topic:order", 1)
