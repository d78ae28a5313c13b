"""A channel adapter as an agent, so that retries, breakers and tracing are the same as for any other."""

from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.delivery.alerts import raise_alert
from reach_fabric.fabric.delivery.courier import Courier
from reach_fabric.fabric.delivery.incoming import fault_of
from reach_fabric.fabric.delivery.isolation import barrier, is_test_traffic
from reach_fabric.fabric.delivery.labels import is_digest
from reach_fabric.fabric.delivery.notice import conclude, message_for
from reach_fabric.fabric.delivery.receipts import ask_after, await_receipt
from reach_fabric.fabric.delivery.sending import delivery_id
from reach_fabric.fabric.delivery.verdicts import giving_up
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.failures import Decided
from reach_fabric.fabric.host.signals import leave_lane, session_of
from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.routing.words import stop_blocked_words
from reach_fabric.fabric.store.people import Directory
from reach_fabric.fabric.store.upkeep import ChannelStore
from reach_fabric.protocols.address import CHANNEL, check_name
from reach_fabric.protocols.channel import Channel, ChannelSettings, SendFailed
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Decision, Delivery, DeliveryRecord
from reach_fabric.protocols.outcomes import Ended, Permanent

SEND_TIMEOUT = 900
"""Seconds. Adapters bound their own sends; this stops one that does not."""
_STALE_AFTER = 250
"""Milliseconds of waiting, after which the router's reading of a person is checked."""


class ChannelHandler:
    def __init__(self, name: str, adapter: type[Channel[Any]], settings: ChannelSettings) -> None:
        self._channel = adapter(name, settings)
        self._courier = Courier(self._channel)

    async def __call__(self, ctx: Context, payload: Any) -> Any:
        # Whatever else is sent here was checked as a message, which has no such field.
        if not ctx.handoffs and isinstance(payload, dict) and "message" in payload:
            delivery, claim = Delivery.model_validate(payload), ctx._attempt.envelope
            if claim.run > 1 or claim.queued >= _STALE_AFTER:
                await self._give_back_if_stale(ctx, delivery)
            return await self._send(ctx, delivery, has_fallback=True)
        if not ctx.handoffs and isinstance(payload, dict) and "overdue" in payload:
            return await self._ask_again(ctx, payload["overdue"])
        message = message_for(ctx, payload)
        return await conclude(ctx, message, self._send_direct(ctx, message))

    async def _send(self, ctx: Context, delivery: Delivery, has_fallback: bool) -> DeliveryRecord:
        if is_test_traffic(delivery.message, session_of(ctx).settings.environment):
            await self._keep_from_production(ctx, delivery)
        return await self._courier.send(ctx, delivery, has_fallback)

    async def _send_direct(self, ctx: Context, message: Message) -> DeliveryRecord:
        """Mail straight to the channel gets the checks that the router would have made."""
        name = self._channel.name
        if message.channels and name not in message.channels:
            raise Permanent(f"the message allows only these channels: {', '.join(message.channels)}")
        await stop_blocked_words(ctx, message)
        delivery = Delivery(
            id=delivery_id(ctx),
            message=message,
            sender=ctx.sender,
            conversation=ctx.conversation,
            priority=ctx.priority,
        )
        record = await self._send(ctx, delivery, has_fallback=False)
        if message.until == "sent":
            return record
        if not self._courier.abilities.confirms(message.until):
            reason = f"this channel cannot tell when a message is {message.until}"
            decision = Decision(rule="until", outcome="sent", reason=reason, channel=name, at=record.sent_at)
            return record.model_copy(update={"decisions": (decision,)})
        leave_lane(ctx)
        record, failure = await await_receipt(ctx, record, message.until, message.escalate_after)
        if failure:
            raise Permanent(f"it was not delivered: {failure.reason}")
        return record

    async def _ask_again(self, ctx: Context, overdue: str) -> str:
        """The replay of an overdue delivery's review. Its words are no longer stored, so it sends nothing."""
        session, store = session_of(ctx), ChannelStore(session_of(ctx).store, self._channel.name)
        why = "there is still no receipt"
        try:
            await ask_after(session, self._channel, await store.trail(overdue))
        except Exception as error:
            why = f"the provider cannot say: {fault_of(error, self._channel.settings)}"
        state = (await store.trail(overdue)).state
        if state is None or state == "timed_out":
            raise Ended(
                "expired", f"delivery {overdue} is overdue: {why if state else 'it is no longer stored'}"
            )
        return state

    async def _give_back_if_stale(self, ctx: Context, delivery: Delivery) -> None:
        """The router reads the person again, and drops the message or finds it another way."""
        if delivery.person is None:
            return
        person, name = await People(session_of(ctx)).get(delivery.person), self._channel.name
        if person is None or person.addresses.get(name) != delivery.address or name in person.suppressed:
            why = "their address changed while it waited"
        elif person.is_unsubscribed(name, delivery.message.intent) or (
            person.unsubscribed and is_digest(delivery) and await _has_unsubscribed_since(ctx, person.id)
        ):
            why = "they unsubscribed while it waited"
        else:
            return
        raise Decided(giving_up(ctx._attempt.envelope, SendFailed("transient", why)))

    async def _keep_from_production(self, ctx: Context, delivery: Delivery) -> None:
        session, is_test_person = session_of(ctx), None
        if delivery.person is not None:
            person = await People(session).get(delivery.person)
            is_test_person = person is not None and person.test
        environment = session.settings.environment
        if why := barrier(delivery.message, environment, self._channel.settings.test, is_test_person):
            await raise_alert(ctx, "test_traffic", self._channel.name, why)
            raise Ended("blocked", why)

    async def aclose(self) -> None:
        await self._channel.aclose()


async def _has_unsubscribed_since(ctx: Context, person: str) -> bool:
    """From anything, since the router sent this. A digest does not say which intents it holds."""
    session = session_of(ctx)
    task, _ = await session.store.describe(ctx.task_id)
    changes = await Directory(session.store).history(person)
    return any(kind == "unsubscribed" and at >= task.created for at, kind, _, _ in changes)


def channel_agent(name: str, adapter: type[Channel[Any]], settings: ChannelSettings) -> Agent[Any, Any]:
    address = CHANNEL + check_name(name, "a channel")
    options = {"name": address, "concurrency": settings.concurrency, "attempts": settings.tries}
    options |= {"timeout": SEND_TIMEOUT, "replicas": settings.replicas}
    return Agent(ChannelHandler, options, address=address, arguments=(name, adapter, settings))
