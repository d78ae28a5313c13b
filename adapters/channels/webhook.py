"""The webhook channel: a JSON POST, signed as Standard Webhooks specifies."""

import base64
import hmac
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic import SecretStr, field_validator
from pydantic_core import to_json

from reach_fabric.adapters.channels.webhook_events import read_event
from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import HttpChannel, Verdict
from reach_fabric.adapters.http.settings import HttpSettings, SecretUrl
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.channel import Event
from reach_fabric.protocols.content import Question
from reach_fabric.protocols.delivery import Delivery, Reply
from reach_fabric.protocols.inbound import Callback, Unauthentic, require_fresh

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
    abilities = Abilities(
        formats=("text", "markdown", "html"), attachments=16 * 2**20, buttons=100, replies=True
    )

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
        await self.call("POST", self.settings.url.get_secret_value(), headers=headers, body=body)

    def verdict(self, answer: HttpAnswer) -> Verdict:
        if 200 <= answer.status < 300:
            return "ok"
        if answer.status == 410:
            return "refused"
        if answer.status in (429, 502, 504):
            return "throttled"
        # The specification retries even a 4xx: the receiver may be in mid-deploy, or rotating its secret.
        return "permanent" if 300 <= answer.status < 400 else "transient"

    def _data(self, delivery: Delivery) -> dict[str, object]:
        message = delivery.message
        data: dict[str, object] = {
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
        extras: dict[str, object] = {
            "attachments": message.attachments,
            "action": message.action,
            "mentions": message.mentions,
            "intent": message.intent,
            "language": message.language,
            "thread": delivery.thread,
            "cut": delivery.cut,
        }
        if isinstance(message, Question):
            extras["question"] = {
                "choices": message.choices,
                "schema": message.schema,
                **dict(delivery.reply or Reply()),
            }
        return data | {name: value for name, value in extras.items() if value}

    async def parse(self, callback: Callback) -> list[Event]:
        return [read_event(callback)]

    async def verify(self, callback: Callback) -> None:
        """The receiver posts back, signed with the same secret."""
        webhook_id, timestamp, signatures = (
            callback.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
        )
        if not (re.fullmatch(r"[!-~]{1,255}", webhook_id) and re.fullmatch(r"[0-9]{1,12}", timestamp)):
            raise Unauthentic("it needs the headers webhook-id, webhook-timestamp and webhook-signature")
        expected = sign(self._key, webhook_id, int(timestamp), callback.body)
        # A sender that is changing its secret signs with both.
        if not any(given.isascii() and hmac.compare_digest(given, expected) for given in signatures.split()):
            raise Unauthentic("its signature does not match")
        require_fresh(timestamp)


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
