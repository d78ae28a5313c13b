"""An app on a given Redis with no Ray, and steady work that can be audited afterwards."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count

from pydantic import BaseModel

from reach_fabric import Fabric, Rejected, Unconfirmed
from reach_fabric.adapters.config_file import load_config
from reach_fabric.fabric.client.connect import open_session
from reach_fabric.fabric.host.host import Host
from tests.support import make_app, until


class Log(BaseModel):
    numbers: list[int] = []


def logging_app(**limits):
    app = make_app(**limits)

    @app.agent(state=Log)
    async def log(ctx, number: int) -> int:
        ctx.state.numbers.append(number)
        return number

    return app


@asynccontextmanager
async def hosted(app, url):
    """Fails if a host loses its lease."""
    plan, troubles = app._plan(load_config(app.config), app.agents, {}), []
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(open_session(url, plan.name, plan.settings))
        await plan.take_over(session)
        for agent in plan.hosted:
            host = Host(agent, "0", url, plan.name, session.tracing)
            await host.start(troubles.append)
            stack.push_async_callback(host.stop, 0)
        yield Fabric(session)
    assert not troubles


async def insist(request):
    """What a careful caller does about an outage."""
    while True:
        try:
            return await request()
        except Unconfirmed as error:
            request = error.repeat
        except Rejected:
            await asyncio.sleep(0.05)


@asynccontextmanager
async def under_load(fabric, keys=8):
    """Submits numbers to `log` throughout, then checks that each accepted one was committed once, in order.

    It yields a function that waits until every key has had more work done.
    """
    accepted, is_over = {str(key): [] for key in range(keys)}, False

    async def feed(key, tasks):
        for number in count():
            tasks.append(await insist(lambda n=number: fabric.submit("log", n, key=key)))
            if number % 10 == 9:
                assert await tasks[-1].result() == number
            if is_over:
                return

    async def progress():
        goals = [(tasks, len(tasks) + 25) for tasks in accepted.values()]
        await until(lambda: all(len(tasks) >= goal for tasks, goal in goals), 80)

    async with asyncio.TaskGroup() as group:
        for key, tasks in accepted.items():
            group.create_task(feed(key, tasks))
        await progress()
        yield progress
        await progress()
        is_over = True
    for key, tasks in accepted.items():
        numbers = list(range(len(tasks)))
        assert await asyncio.gather(*(task.result() for task in tasks)) == numbers
        assert await fabric.state("log", key) == {"numbers": numbers}
