"""A channel adapter as an agent, so that retries, breakers and tracing are the same as for any other."""

from datetime import UTC, datetime
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.delivery.notice import conclude, message_for
from reach_fabric.fabric.delivery.sending import delivery_id as delivery_id
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.replies.asking import answerable, note_sent
from reach_fabric.protocols.address import CHANNEL, PERSON, check_name
from reach_fabric.protocols.channel import Channel, ChannelSettings, SendFailed, redact
from reach_fabric.protocols.content import Delivery, DeliveryRecord
from reach_fabric.protocols.outcomes import Permanent, Transient

SEND_TIMEOUT = 900
"""Seconds. Adapters bound their own sends; this stops one that does not."""


class ChannelHandler:
    def __init__(self, name: str, adapter: type[Channel[Any]], settings: ChannelSettings) -> None:
        self._channel = adapter(name, settings)

    async def __call__(self, ctx: Context, payload: Any) -> Any:
        if (ctx.sender or "").startswith(PERSON) and not ctx.handoffs:
            return await self._send(ctx, Delivery.model_validate(payload))
        delivery = self._delivery(ctx, payload)
        return await conclude(ctx, delivery.message, self._send(ctx, delivery))

    async def _send(self, ctx: Context, delivery: Delivery) -> DeliveryRecord:
        channel = self._channel
        delivery = await answerable(ctx, delivery, channel.abilities)
        try:
            provider_id = await channel.send(delivery)
        except SendFailed as failure:
            message = redact(f"{failure.kind}: {failure}", channel.settings)
            if failure.kind in ("permanent", "refused"):
                raise Permanent(message) from None
            raise Transient(message, failure.retry_after) from None
        except Exception as error:
            # The traceback is dropped too, since it could quote a secret.
            raise Transient(redact(f"{type(error).__name__}: {error}", channel.settings)) from None
        record = DeliveryRecord(
            id=delivery.id,
            channel=channel.name,
            person=delivery.person,
            sent_at=datetime.now(UTC),
            provider_id=None if provider_id is None else str(provider_id),
        )
        note_sent(ctx, delivery, record.provider_id)
        return record

    def _delivery(self, ctx: Context, payload: Any) -> Delivery:
        message = message_for(ctx, payload)
        if message.channels and self._channel.name not in message.channels:
            raise Permanent(f"the message allows only these channels: {', '.join(message.channels)}")
        return Delivery(
            id=delivery_id(ctx), message=message, sender=ctx.sender, conversation=ctx.conversation
        )

    async def aclose(self) -> None:
        await self._channel.aclose()


def channel_agent(name: str, adapter: type[Channel[Any]], settings: ChannelSettings) -> Agent[Any, Any]:
    address = CHANNEL + check_name(name, "a channel")
    options = {"name": address, "concurrency": settings.concurrency, "attempts": settings.tries}
    options["timeout"] = SEND_TIMEOUT
    return Agent(ChannelHandler, options, address=address, arguments=(name, adapter, settings))
