"""The webhook channel: a JSON POST, signed as Standard Webhooks specifies."""

import base64
import hmac
from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic import SecretStr, field_validator
from pydantic_core import to_json

from reach_fabric.adapters.http.channel import HttpChannel
from reach_fabric.adapters.http.settings import HttpSettings, SecretUrl
from reach_fabric.protocols.channel import FailureKind
from reach_fabric.protocols.content import Delivery

_BASE64_PREFIX = "whsec_"


class WebhookSettings(HttpSettings):
    url: SecretUrl
    secret: SecretStr
    """`whsec_` and the key in base64. Any other text is the key itself, as UTF-8."""

    @field_validator("secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr) -> SecretStr:
        if not signing_key(secret):
            raise ValueError("must not be empty")
        return secret

    def secret_texts(self) -> Iterator[str]:
        yield from super().secret_texts()
        yield self.secret.get_secret_value().strip().removeprefix(_BASE64_PREFIX).rstrip("=")


class WebhookChannel(HttpChannel[WebhookSettings]):
    Settings = WebhookSettings

    def __init__(self, name: str, settings: WebhookSettings) -> None:
        super().__init__(name, settings)
        self._key = signing_key(settings.secret)

    async def send(self, delivery: Delivery) -> None:
        now = datetime.now(UTC)
        timestamp = int(now.timestamp())
        body = to_json({"type": "message", "timestamp": now, "data": self._data(delivery)})
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": sign(self._key, delivery.id, timestamp, body),
        }
        answer = await self.http.post(self.settings.url.get_secret_value(), headers, body)
        if not 200 <= answer.status < 300:
            raise self.failure(_kind_of(answer.status), answer)

    def _data(self, delivery: Delivery) -> dict[str, str | None]:
        message = delivery.message
        return {
            "id": delivery.id,
            "channel": self.name,
            "person": delivery.person,
            "address": delivery.address,
            "sender": delivery.sender,
            "conversation": delivery.conversation,
            "title": message.title,
            "text": message.plain,
            "markdown": message.markdown,
            "html": message.html,
        }


def signing_key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value().strip()
    if text.startswith(("whsk_", "whpk_")):
        raise ValueError(f"Ed25519 keys are not supported. Use a `{_BASE64_PREFIX}` secret")
    if not text.startswith(_BASE64_PREFIX):
        return text.encode(errors="surrogateescape")
    digits = text.removeprefix(_BASE64_PREFIX).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise ValueError(f"what follows `{_BASE64_PREFIX}` must be standard base64") from None


def sign(key: bytes, webhook_id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(key, f"{webhook_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def _kind_of(status: int) -> FailureKind:
    if status == 410:
        return "refused"
    if status in (429, 502, 504):
        return "throttled"
    # The specification retries even a 4xx: the receiver may be in mid-deploy, or rotating its secret.
    return "permanent" if 300 <= status < 400 else "transient"
