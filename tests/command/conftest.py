import asyncio
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from reach_fabric import Context, Permanent, Question
from reach_fabric.cli.main import cli
from tests.support import forever, make_app


@pytest.fixture
async def site():
    app, seen, mended = make_app(people={"ann": {"addresses": {"console": "ann"}}}), [], []

    @app.agent
    async def note(ctx: Context, value: dict[str, int] | str) -> str:
        ctx.progress("[bold]noting\x1b[2J")
        seen.append(value)
        return "noted"

    @app.agent
    async def stuck(ctx: Context, value: int) -> int:
        await forever()

    @app.agent
    async def fragile(ctx: Context, value: int) -> int:
        if not mended:
            raise Permanent("it \x1b[2Jbroke")
        return value

    @app.agent(handoff="person:ann")
    async def helpless(ctx: Context, value: int) -> int:
        raise Permanent("cannot")

    @app.agent
    async def curious(ctx: Context, value: int) -> str:
        return (await ctx.ask_caller(Question("Which seat?", choices=["aisle", "window"]))).choice

    async with app.test() as fabric:

        async def reach(*words, stdin=None):
            words = [*map(str, words), "--redis", fabric.redis_url]
            return await asyncio.to_thread(CliRunner().invoke, cli, words, stdin, catch_exceptions=False)

        yield SimpleNamespace(fabric=fabric, reach=reach, seen=seen, mended=mended)
