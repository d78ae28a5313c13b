"""How the router hands a delivery to a channel, and what it learns if that fails."""

from functools import cache
from typing import Literal, cast

from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import visit_id
from reach_fabric.fabric.target import Target, codec_for
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.channel import FailureKind
from reach_fabric.protocols.delivery import Delivery, DeliveryRecord
from reach_fabric.protocols.errors import Cause, TaskFailed
from reach_fabric.protocols.outcomes import Permanent

UnsentKind = Literal[FailureKind, "blocked"]


class Unsent(Permanent):
    """A channel has given a delivery back. Left uncaught, it fails the task for review.

    transient, throttled, unknown    Try the next channel, and this one again later.
    permanent, refused, blocked      This channel will never take this message.
    review                           Try no other channel.
    """

    def __init__(self, channel: str, cause: Cause) -> None:
        super().__init__(cause.message)
        self.channel, self.retry_after = channel, cause.retry_after
        usual = "blocked" if cause.reason == "blocked" else "permanent" if cause.permanent else "transient"
        self.kind = cast(UnsentKind, cause.kind or usual)


def delivery_id(ctx: Context) -> str:
    """The same on every retry and channel. A task handed from person to person tells each under its own."""
    return visit_id(ctx)


@cache
def _target(channel: str) -> Target[Delivery, DeliveryRecord]:
    codecs = codec_for(Delivery, "the delivery"), codec_for(DeliveryRecord, "the delivery record")
    return Target(CHANNEL + channel, *codecs)


async def send_on(ctx: Context, channel: str, delivery: Delivery, key: str) -> DeliveryRecord:
    """Send with that channel's retries and limits, or raise `Unsent`. A rerun finds the send by `key`.

    The delivery's id starts with that of the task that keeps its ledger, and its sends follow one another.
    """
    try:
        return await ctx.ask(_target(channel), delivery, idempotency_key=key)
    except TaskFailed as failure:
        raise Unsent(channel, failure.causes[0]) from failure
