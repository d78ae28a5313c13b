import pytest

from reach_fabric.protocols.channel import SendFailed
from reach_fabric.protocols.delivery import Delivery

DELIVERY_ID = "5f1c0de5"


def delivery(message="hello", **fields):
    usual = {"id": DELIVERY_ID, "person": "editor", "address": "ed@example.com", "sender": "planner"}
    return Delivery(message=message, **usual | fields)


async def failure_of(channel, sent=None):
    with pytest.raises(SendFailed) as caught:
        await channel.send(sent or delivery())
    return caught.value
