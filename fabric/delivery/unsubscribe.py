"""One-click unsubscribe links (RFC 8058).

Each sending process signs with a key that it alone ever has, and the store keeps the public half. So a link
costs no storage, outlives every change of password, and cannot be made from what is in Redis.
"""

import base64
import json
import math
from contextlib import suppress
from typing import NamedTuple

from reach_fabric.fabric.people.reading import Reader
from reach_fabric.fabric.replies.links import UNSUBSCRIBE_PATH
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.people import Directory
from reach_fabric.protocols.content import Delivery
from reach_fabric.protocols.people import ANY

_KEY_BYTES, _SIGNATURE_BYTES = 32, 64
_PUBLISH_EVERY = 3600
"""Seconds. A key is kept for 400 days from then."""


class Subscription(NamedTuple):
    person: str
    channel: str
    intent: str | None


class LinkSigner:
    def __init__(self) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self._key, self._published_at = Ed25519PrivateKey.generate(), -math.inf
        self._public = self._key.public_key().public_bytes_raw()

    async def link(self, session: Session, channel: str, delivery: Delivery) -> str | None:
        public_url, now = session.settings.callbacks.public_url, session.loop.time()
        if not (public_url and delivery.person):
            return None
        if now - self._published_at > _PUBLISH_EVERY:
            await session.store.call("publish_link_key", self._public.hex())
            self._published_at = now
        said = Subscription(delivery.person, channel, delivery.message.intent)
        body = json.dumps(said, separators=(",", ":")).encode()
        token = base64.urlsafe_b64encode(self._key.sign(body) + self._public + body).rstrip(b"=")
        return f"{public_url}{UNSUBSCRIBE_PATH}{token.decode()}"


async def subscription_in(session: Session, token: str) -> Subscription | None:
    """None unless this app made the link."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        whole = base64.urlsafe_b64decode(f"{token}==")
        signature, signed = whole[:_SIGNATURE_BYTES], whole[_SIGNATURE_BYTES:]
        public, body = signed[:_KEY_BYTES], signed[_KEY_BYTES:]
        Ed25519PublicKey.from_public_bytes(public).verify(signature, body)
    except (ValueError, InvalidSignature):
        return None
    if not await session.store.call("knows_link_key", public.hex()):
        return None
    return Subscription(*json.loads(body))


async def unsubscribe(session: Session, subscription: Subscription) -> None:
    """Unlike `people.unsubscribe`, it holds for a channel that was renamed or a person who was removed."""
    person, channel, given = subscription
    intent = ANY
    with suppress(ValueError):
        _, intent = Reader(session.settings).consent(None, given)
    await Directory(session.store).set_consent(
        person, channel, intent, "they used the unsubscribe link", False
    )
