"""The router holds a person's lane until their message is sent, through any fallback."""

from itertools import count
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.delivery.notice import conclude, message_for
from reach_fabric.fabric.delivery.sending import delivery_id
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import session_of
from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.routing.choice import allowed_channels, rank
from reach_fabric.fabric.target import Target, codec_for
from reach_fabric.protocols.address import CHANNEL, PERSON, ROUTER
from reach_fabric.protocols.content import Delivery, DeliveryRecord, Message
from reach_fabric.protocols.errors import TaskFailed
from reach_fabric.protocols.outcomes import Permanent


class Router:
    def __init__(self) -> None:
        self._codecs = codec_for(Delivery, "the delivery"), codec_for(DeliveryRecord, "the delivery record")

    async def __call__(self, ctx: Context, payload: Any) -> Any:
        message = message_for(ctx, payload)
        return await conclude(ctx, message, self._deliver(ctx, message))

    async def _deliver(self, ctx: Context, message: Message) -> DeliveryRecord:
        person_id = ctx.address.removeprefix(PERSON)
        person = await People(session_of(ctx)).get(person_id)
        if person is None:
            raise Permanent(f"{person_id} is no longer in the directory")
        usable = allowed_channels(person, message)
        if not usable:
            raise Permanent(f"{person_id} has no address on a channel that the message allows")

        for turn in count():
            for channel in await self._ranked(ctx, usable, turn):
                delivery = Delivery(
                    id=delivery_id(ctx),
                    message=message,
                    person=person_id,
                    address=person.addresses[channel],
                    sender=ctx.sender,
                    conversation=ctx.conversation,
                )
                target: Target[Delivery, DeliveryRecord] = Target(CHANNEL + channel, *self._codecs)
                try:
                    return await ctx.ask(target, delivery, idempotency_key=str(turn))
                except TaskFailed as failure:
                    ctx.progress(f"{channel} failed: {failure.causes[0].message}")
                    if failure.causes[0].permanent:
                        usable = [name for name in usable if name != channel]
                    if not usable or failure.causes[0].kind == "review":
                        raise Permanent(f"no channel can reach {person_id}") from failure
            # An outage fails nothing. Waiting no longer than a breaker's pause catches its next probes.
            await ctx.sleep(min(ctx.limits.backoff * 2 ** min(turn, 32), ctx.limits.breaker_pause))
        raise AssertionError("count() does not end")

    @staticmethod
    async def _ranked(ctx: Context, channels: list[str], turn: int) -> list[str]:
        """Stored, or a rerun under other health could send on a second channel what the first is sending."""
        if len(channels) == 1:
            return channels
        health = await ctx.health()

        async def rank_channels() -> list[str]:
            return rank(channels, health)

        return [name for name in await ctx.step(rank_channels, idempotency_key=str(turn)) if name in channels]


def router_agent() -> Agent[Any, Any]:
    return Agent(Router, {"name": ROUTER}, address=ROUTER)
