"""One-click unsubscribe links (RFC 8058)."""

import json
from contextlib import suppress
from typing import NamedTuple

from reach_fabric.fabric.delivery.signing import Signer, is_our_key, signed_in
from reach_fabric.fabric.people.reading import Reader
from reach_fabric.fabric.replies.links import UNSUBSCRIBE_PATH
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.people import MOST_UNSUBSCRIBES
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.people import ANY


class Subscription(NamedTuple):
    person: str
    channel: str
    intent: str | None
    delivery: str | None = None
    """That which carried the link. Older links do not say."""


class LinkSigner(Signer):
    async def link(self, session: Session, channel: str, delivery: Delivery) -> str | None:
        public_url = session.settings.callbacks.public_url
        if not (public_url and delivery.person):
            return None
        await self.publish(session)
        said = Subscription(delivery.person, channel, delivery.message.intent, delivery.id)
        token = self.token(json.dumps(said, separators=(",", ":")).encode())
        return f"{public_url}{UNSUBSCRIBE_PATH}{token}"


async def subscription_in(session: Session, token: str) -> Subscription | None:
    """None unless this app made the link."""
    signed = signed_in(token)
    return Subscription(*json.loads(signed[1])) if signed and await is_our_key(session, signed[0]) else None


async def unsubscribe(session: Session, subscription: Subscription) -> None:
    """Unlike `people.unsubscribe`, it holds for a channel that was renamed or a person who was removed."""
    person, channel, given, delivery = subscription
    intent, reason = ANY, "they used the unsubscribe link"
    with suppress(ValueError):
        _, intent = Reader(session.settings).consent(None, given)
    await session.store.call(
        "unsubscribe_by_link", delivery or False, person, [channel, intent], reason, MOST_UNSUBSCRIBES
    )
