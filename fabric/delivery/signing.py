"""Signed links.

Each sending process signs with a key that it alone ever has, and the store keeps the public half. So a link
costs no storage, outlives every change of password, and cannot be made from what is in Redis.
"""

import base64
import math

from reach_fabric.fabric.session import Session

_KEY_BYTES, _SIGNATURE_BYTES = 32, 64
_PUBLISH_EVERY = 3600
"""Seconds. A key is kept for 400 days from then."""


class Signer:
    """What is signed for one `purpose` is worth nothing for another."""

    def __init__(self, purpose: bytes = b"") -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self._key, self._purpose, self._published_at = Ed25519PrivateKey.generate(), purpose, -math.inf
        self._public = self._key.public_key().public_bytes_raw()

    async def publish(self, session: Session) -> None:
        """Before any token leaves the process."""
        now = session.loop.time()
        if now - self._published_at > _PUBLISH_EVERY:
            await session.store.call("publish_link_key", self._public.hex())
            self._published_at = now

    def token(self, body: bytes) -> str:
        signature = self._key.sign(self._purpose + body)
        return base64.urlsafe_b64encode(signature + self._public + body).rstrip(b"=").decode()


def signed_in(token: str, purpose: bytes = b"") -> tuple[str, bytes] | None:
    """The key that signed it, which may be anybody's, and its body."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        whole = base64.urlsafe_b64decode(f"{token}==")
        signature, signed = whole[:_SIGNATURE_BYTES], whole[_SIGNATURE_BYTES:]
        public, body = signed[:_KEY_BYTES], signed[_KEY_BYTES:]
        Ed25519PublicKey.from_public_bytes(public).verify(signature, purpose + body)
    except (ValueError, InvalidSignature):
        return None
    return public.hex(), body


async def is_our_key(session: Session, key: str) -> bool:
    return bool(await session.store.call("knows_link_key", key))
