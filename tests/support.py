"""Small tools that many tests share."""

import asyncio
import inspect

import pytest

from reach_fabric import App, TaskFailed


def make_app(people=None, channels=None, rates=None, policy=None, **limits):
    """Unless a test says otherwise, retries come quickly and neither storms nor the night hold mail."""
    config = {"people": people, "channels": channels, "rates": rates, "limits": {"backoff": 0.005, **limits}}
    return App("test", config={**config, "policy": {"storms": False, "quiet_hours": False, **(policy or {})}})


async def until(look, timeout=20):
    """The first true value of `look`, for a state that announces itself by no signal."""
    async with asyncio.timeout(timeout):
        while True:
            found = look()
            if found := await found if inspect.isawaitable(found) else found:
                return found
            await asyncio.sleep(0.005)


async def until_state(task, state):
    async def look():
        status = await task.status()
        return status.state == state and status

    return await until(look)


async def failure_of(awaitable):
    with pytest.raises(TaskFailed) as raised:
        await awaitable
    return raised.value


async def events_of(task, **options):
    return [event async for event in task.events(**options)]


async def forever():
    await asyncio.Event().wait()
