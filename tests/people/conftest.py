import pytest

from reach_fabric import App

CHANNELS = {
    "mail": {"type": "console", "abilities": {"address": "email"}},
    "sms": {"type": "console", "abilities": {"address": "phone"}},
    "chat": {"type": "console"},
}


def app_with(people=None, channels=CHANNELS, **more):
    config = {"people": people, "channels": channels, "region": "DE", "durability": "relaxed"}
    return App("test", config=config | more)


@pytest.fixture
async def fabric(reach):
    return await reach(app_with())


@pytest.fixture
def people(fabric):
    return fabric.people
