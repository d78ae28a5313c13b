import pytest

from reach_fabric import App

CHANNELS = {
    "sms": {"type": "console", "abilities": {"replies": True, "address": "phone"}},
    "chat": {"type": "console", "abilities": {"replies": True, "buttons": 3, "receipts": ["read"]}},
}
PEOPLE = {
    "ann": {"name": "Ann Lee", "addresses": {"sms": "+14155550101"}},
    "bo": {"addresses": {"chat": "bo"}},
    "eve": {"addresses": {"sms": "+14155550102", "chat": "eve"}},
}


@pytest.fixture(params=[1000, 0], ids=["in memory", "parked"])
def waiting(request):
    return request.param


def office(waiting=1000, **more):
    limits = {"backoff": 0.005, "waiting": waiting}
    return App("test", config={"channels": CHANNELS, "people": PEOPLE, "limits": limits, **more})


async def put(fabric, address, question, **options):
    """The question's task, and the message that carried it."""
    task = await fabric.submit(address, question, **options)
    await fabric.settle()
    return task, fabric.sent[-1]


def code_of(sent):
    return sent.delivery.reply.code
