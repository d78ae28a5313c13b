"""One test of a channel, with no agent, store or retry between it and its provider."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from reach_fabric.fabric.content.prepare import Unfit, prepare
from reach_fabric.fabric.delivery.incoming import fault_of
from reach_fabric.fabric.delivery.verdicts import classified
from reach_fabric.protocols.channel import Channel, FailureKind
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.identity import random_id

_PATIENCE = 120


@dataclass(frozen=True)
class Trial:
    channel: str
    ok: bool
    seconds: float
    provider_id: str | None = None
    kind: FailureKind | None = None
    reason: str | None = None


async def try_out(channel: Channel[Any], message: Message | None, address: str | None) -> Trial:
    """With no message, it only asks whether the provider is there and takes the credentials."""
    began = time.monotonic()
    try:
        async with asyncio.timeout(_PATIENCE):
            provider_id = await (_send(channel, message, address) if message else channel.probe())
    except Exception as error:
        if isinstance(error, NotImplementedError) and not message:
            raise Rejected(f"{channel.name} can be checked only by sending a message") from None
        kind = "permanent" if isinstance(error, Unfit) else classified(error).kind
        return Trial(
            channel.name, False, time.monotonic() - began, None, kind, fault_of(error, channel.settings)
        )
    return Trial(
        channel.name, True, time.monotonic() - began, None if provider_id is None else str(provider_id)
    )


async def _send(channel: Channel[Any], message: Message, address: str | None) -> str | None:
    delivery = Delivery(id=random_id(), message=message, address=address)
    return await channel.send(
        prepare(delivery, channel.name, channel.profile(channel.settings).abilities, channel.fits)
    )
