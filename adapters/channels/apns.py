"""Push notifications through the Apple Push Notification service."""

import hashlib
import re
import time
import uuid
from typing import Annotated, ClassVar

from pydantic import Field, SecretStr, field_validator

from reach_fabric.adapters.channels.phones import (
    KeyFile,
    Notification,
    PhoneSettings,
    apple_headers,
    load_private_key,
    signed_jwt,
)
from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Codes, HttpChannel, Verdict
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import BaseUrl
from reach_fabric.adapters.http.tokens import Token
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.policy import Span
from reach_fabric.protocols.section import Text

_PRODUCTION, _SANDBOX = "https://api.push.apple.com", "https://api.sandbox.push.apple.com"
_PAYLOAD = 4096
_TOKEN_LIFETIME = 55 * 60
"""Apple takes a token for an hour, and a new one no sooner than 20 minutes after the last."""

_AppleId = Annotated[Text, Field(pattern=r"^[A-Z0-9]{10}$")]


class ApnsSettings(PhoneSettings):
    key: KeyFile
    key_id: _AppleId
    team_id: _AppleId
    topic: Annotated[Text, Field(pattern=r"^[A-Za-z0-9.-]+$")]
    """The app's bundle id."""
    sandbox: bool = False
    time_to_live: Span = Field(default=86400, le=30 * 86400)
    base_url: BaseUrl | None = None

    @field_validator("key")
    @classmethod
    def _check_key(cls, key: SecretStr) -> SecretStr:
        curve = getattr(load_private_key(key), "curve", None)
        if curve is None or curve.name != "secp256r1":
            raise ValueError("must be the .p8 key from Apple, not a certificate's")
        return key

    @property
    def url(self) -> str:
        return self.base_url or (_SANDBOX if self.sandbox else _PRODUCTION)


class ApnsChannel(HttpChannel[ApnsSettings]):
    Settings = ApnsSettings
    abilities = Abilities(size=3800, unit="bytes", interrupts=True)
    http2 = True
    codes: ClassVar[Codes] = {
        # TooManyRequests is about one device, so it must not pause the channel.
        "transient": [
            "IdleTimeout",
            "InternalServerError",
            "ServiceUnavailable",
            "Shutdown",
            "TooManyRequests",
        ],
        "throttled": ["TooManyProviderTokenUpdates"],
        "expired": ["ExpiredProviderToken"],
        "refused": ["Unregistered", "ExpiredToken", "BadDeviceToken"],
    }

    def __init__(self, name: str, settings: ApnsSettings) -> None:
        super().__init__(name, settings)
        self._has_sent = False

    @classmethod
    def check_address(cls, address: str) -> None:
        _device_token(address)

    def code_of(self, answer: HttpAnswer) -> object:
        return answer.data.get("reason")

    def verdict(self, answer: HttpAnswer) -> Verdict:
        # With the wrong `sandbox`, every token is bad. That must not suppress everyone's address.
        if self.code_of(answer) == "BadDeviceToken" and not self._has_sent:
            return "permanent"
        return super().verdict(answer)

    async def fetch_token(self) -> Token:
        claims = {"iss": self.settings.team_id, "iat": int(time.time())}
        signed = signed_jwt(self.settings.key, "ES256", {"kid": self.settings.key_id, "typ": None}, claims)
        return Token(signed, lifetime=_TOKEN_LIFETIME)

    def fits(self, delivery: Delivery) -> bool:
        return len(json_bytes(_payload(delivery))) <= _PAYLOAD

    async def send(self, delivery: Delivery) -> str:
        device = _device_token(self.recipient(delivery))
        apns_id = str(uuid.UUID(bytes=hashlib.sha256(delivery.id.encode()).digest()[:16]))
        headers = apple_headers(delivery, self.settings.time_to_live)
        headers |= {"apns-topic": self.settings.topic, "apns-id": apns_id}
        await self.call(
            "POST", f"{self.settings.url}/3/device/{device}", headers=headers, json=_payload(delivery)
        )
        self._has_sent = True
        return apns_id


def _payload(delivery: Delivery) -> dict[str, object]:
    shown = Notification.of(delivery)
    aps: dict[str, object] = {"alert": shown.alert}
    if delivery.priority != "bulk":
        aps["sound"] = "default"
    return {"aps": aps, **shown.data}


def _device_token(address: str) -> str:
    """Also as iOS prints one: in groups, between angle brackets."""
    digits = address.strip("<>").replace(" ", "").lower()
    if not re.fullmatch(r"([0-9a-f]{2}){32,100}", digits):
        raise ValueError("must be a device token: 64 or more hex digits")
    return digits
