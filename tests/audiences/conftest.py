import asyncio

import pytest

from reach_fabric import App

CHAT = {"chat": {"type": "console"}}


def app_with(channels=CHAT, **config):
    # Whether a bulk message is held must not depend on the hour at which the test runs.
    policy = {"quiet_hours": {"enabled": False}}
    return App("test", config={"channels": channels, "policy": policy, **config})


async def add_people(fabric, count, prefix="p", **fields):
    ids = [f"{prefix}{number}" for number in range(count)]
    await asyncio.gather(*(fabric.people.add(id, **{"addresses": {"chat": id}, **fields}) for id in ids))
    return ids


async def until(fabric, task, condition):
    async with asyncio.timeout(30):
        async for campaign in fabric.campaigns.watch(task.id):
            if condition(campaign):
                return campaign
    raise AssertionError(f"it ended as {campaign}")


def reached(fabric):
    return sorted(sent.person for sent in fabric.sent)


@pytest.fixture
async def fabric(reach):
    return await reach(app_with(campaigns={"window": 8}))
