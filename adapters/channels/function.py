"""A channel made of one async function."""

from collections.abc import Awaitable, Callable
from typing import Any

from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.channel import Channel, ChannelSettings
from reach_fabric.protocols.delivery import Delivery

Send = Callable[[Delivery], Awaitable[str | None]]


def channel_of(function: Send) -> type[Channel[Any]]:
    class FunctionChannel(Channel[ChannelSettings]):
        abilities = Abilities(formats=("text", "markdown", "html"))

        async def send(self, delivery: Delivery) -> str | None:
            return await function(delivery)

    return FunctionChannel
