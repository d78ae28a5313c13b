from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from reach_fabric import App, Permanent
from reach_fabric.adapters.history.archiver import Archiver
from reach_fabric.fabric.client.connect import open_session
from reach_fabric.fabric.history.archive import Archive, fetch_dicts
from reach_fabric.fabric.history.files import files_of
from tests.store.load import hosted

DAY = 86400
PRICED = {"type": "console", "abilities": {"cost": 0.05}}
CONFIG = {
    "channels": {"mail": PRICED, "chat": {"type": "console"}},
    "people": {name: {"addresses": {"mail": f"{name}-mail"}} for name in ("ann", "bo")},
    "policy": {"storms": False, "quiet_hours": False},
    "limits": {"backoff": 0.005},
}


def shout(text):
    return text.upper()


def history_app(**config):
    app = App("test", config=config)
    app.is_broken = True

    @app.agent
    async def echo(ctx, text: str) -> str:
        return text

    @app.agent
    async def flaky(ctx, text: str) -> str:
        await ctx.spend(2)
        if app.is_broken:
            raise Permanent(f"cannot do {text}")
        return text

    @app.agent
    async def planner(ctx, seconds: float) -> str:
        await ctx.spend(0.5)
        await ctx.step(shout, "step")
        answer = await ctx.ask(echo, "part")
        await ctx.sleep(seconds)
        return answer

    return app


@pytest.fixture
def app():
    return history_app(**CONFIG)


@pytest.fixture
async def fabric(app):
    async with app.test() as fabric:
        yield fabric


async def rows(fabric, columns, where="true"):
    await fabric.settle()
    found = await fabric.history.query(f"SELECT {columns} FROM history WHERE {where} ORDER BY ALL")
    return [tuple(row.values()) if len(row) > 1 else next(iter(row.values())) for row in found]


async def events(fabric, where="true"):
    return Counter(await rows(fabric, "event", f"kind = 'delivery' AND {where}"))


class Bare:
    """An app's hosts with no archiver, so that a test can run its own."""

    def __init__(self, fabric, stack):
        self.fabric, self.store, self._stack = fabric, fabric._session.store, stack
        self.archive = Archive(files_of(fabric._session))

    async def archiver(self):
        return Archiver(await self._stack.enter_async_context(open_session(self.fabric.redis_url, "test")))

    async def ask(self, count):
        tasks = [await self.fabric.submit("echo", "x") for _ in range(count)]
        for task in tasks:
            await task.result()
        return [task.id for task in tasks]

    def query(self, sql):
        return self.archive.read(lambda db: fetch_dicts(db, sql))

    def task_ids(self):
        return sorted(row["task_id"] for row in self.query("FROM history WHERE address = 'echo'"))


@asynccontextmanager
async def bare_app(fleet, limits=None, **history):
    redis = await fleet.server()
    app = history_app(history=history, durability="relaxed", limits=limits)
    async with hosted(app, redis.url) as fabric, AsyncExitStack() as stack:
        yield Bare(fabric, stack)


@pytest.fixture
async def bare(fleet, tmp_path):
    async with bare_app(fleet, url=str(tmp_path / "files")) as bare:
        yield bare
