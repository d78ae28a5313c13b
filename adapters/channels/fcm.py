"""Push notifications through Firebase Cloud Messaging's HTTP v1 API."""

import re
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator
from pydantic_core import to_json

from reach_fabric.adapters.channels.phones import (
    KeyFile,
    Notification,
    PhoneSettings,
    apple_headers,
    collapse_id,
    load_private_key,
    signed_jwt,
)
from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Codes, HttpChannel
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import BaseUrl
from reach_fabric.adapters.http.tokens import Token
from reach_fabric.protocols.abilities import Abilities, Bucket, Window
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.policy import Several, Span

_TOKEN_URL = "https://oauth2.googleapis.com/token"
_SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
_FCM_ERROR = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
_PAYLOAD, _TOPIC_PAYLOAD = 4096, 2048
_HEADROOM = 300
"""Bytes, for the keys that FCM adds on the way to an Apple device, within the same limit."""
_SHORTEST_PAUSE = 60
_TARGET = re.compile(r"(?:(fid|topic):)?([\w.~%:-]{1,4096})", re.ASCII)


class _ServiceAccount(BaseModel, hide_input_in_errors=True):
    """Nothing else in the file is used: other kinds of credential name URLs to call and programs to run."""

    project_id: str = Field(pattern=r"^[a-z0-9][a-z0-9.:-]*$")
    client_email: str
    private_key: SecretStr
    private_key_id: str | None = None


class FcmSettings(PhoneSettings):
    service_account: KeyFile
    time_to_live: Span = Field(default=86400, le=28 * 86400)
    base_url: BaseUrl = "https://fcm.googleapis.com"
    token_url: BaseUrl = _TOKEN_URL
    bucket: Bucket | None = Bucket(amount=10_000)
    per_recipient: Several[Window] = (Window(amount=240, per=60), Window(amount=5000, per=3600))

    @field_validator("service_account", mode="before")
    @classmethod
    def _accept_a_mapping(cls, given: Any) -> Any:
        return to_json(given).decode() if isinstance(given, Mapping) else given

    @field_validator("service_account")
    @classmethod
    def _check_account(cls, text: SecretStr) -> SecretStr:
        from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

        try:
            account = _ServiceAccount.model_validate_json(text.get_secret_value())
        except ValidationError:
            rule = "must be a service account's JSON key, with project_id, client_email and private_key"
            raise ValueError(rule) from None
        if not isinstance(load_private_key(account.private_key), RSAPrivateKey):
            raise ValueError("its private_key must be an RSA key")
        return text

    @property
    def account(self) -> _ServiceAccount:
        return _ServiceAccount.model_validate_json(self.service_account.get_secret_value())

    def secret_texts(self) -> Iterator[str]:
        yield from super().secret_texts()
        yield self.account.private_key.get_secret_value()


class FcmChannel(HttpChannel[FcmSettings]):
    Settings = FcmSettings
    abilities = Abilities(size=3500, unit="bytes", interrupts=True)
    codes: ClassVar[Codes] = {
        "transient": ["UNAVAILABLE", "INTERNAL"],
        "throttled": ["QUOTA_EXCEEDED"],
        # INVALID_ARGUMENT may be about the message, so it says nothing of the address.
        "permanent": ["INVALID_ARGUMENT", "SENDER_ID_MISMATCH", "THIRD_PARTY_AUTH_ERROR", "APNS_AUTH_ERROR"],
        "refused": ["UNREGISTERED"],
    }

    @classmethod
    def check_address(cls, address: str) -> None:
        _target(address)

    def code_of(self, answer: HttpAnswer) -> object:
        details = answer.at("error", "details")
        for detail in details if isinstance(details, list) else ():
            if isinstance(detail, dict) and detail.get("@type") == _FCM_ERROR:
                return detail.get("errorCode")
        return None

    def retry_after(self, answer: HttpAnswer) -> float | None:
        asked = super().retry_after(answer)
        return max(asked or 0, _SHORTEST_PAUSE) if answer.status == 429 else asked

    async def fetch_token(self) -> Token:
        account, now = self._account, int(time.time())
        claims = {
            "iss": account.client_email,
            "scope": _SCOPE,
            "aud": _TOKEN_URL,
            "iat": now,
            "exp": now + 3600,
        }
        header = {"kid": account.private_key_id} if account.private_key_id else {}
        assertion = signed_jwt(account.private_key, "RS256", header, claims)
        self.settings.keep_secret(assertion)
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
        answer = await self.call("POST", self.settings.token_url, form=form, token=False)
        return Token(answer.data["access_token"], lifetime=answer.data["expires_in"])

    def fits(self, delivery: Delivery) -> bool:
        is_topic = (delivery.address or self.settings.to or "").startswith("topic:")
        shown = Notification.of(delivery)
        size = len(json_bytes({"notification": shown.alert, "data": shown.data}))
        return size + _HEADROOM <= (_TOPIC_PAYLOAD if is_topic else _PAYLOAD)

    async def send(self, delivery: Delivery) -> str:
        shown, is_urgent = Notification.of(delivery), delivery.priority != "bulk"
        lifetime = int(self.settings.time_to_live)
        # On each platform, a repeat takes the place of the notification that has the same tag.
        message = {
            **_target(self.recipient(delivery)),
            "notification": shown.alert,
            "data": shown.data,
            "android": {
                "priority": "high" if is_urgent else "normal",
                "ttl": f"{lifetime}s",
                "notification": {"tag": collapse_id(delivery)},
            },
            "apns": {"headers": apple_headers(delivery, lifetime)},
            "webpush": {"headers": {"TTL": str(lifetime)}, "notification": {"tag": collapse_id(delivery)}},
        }
        answer = await self.call("POST", self._path, json={"message": message})
        if not isinstance(name := answer.data.get("name"), str):
            raise self.failure("unknown", answer)
        return name

    async def probe(self) -> None:
        message = {"topic": "reach-fabric-probe", "data": {"probe": "1"}}
        await self.call("POST", self._path, json={"validate_only": True, "message": message})

    @cached_property
    def _account(self) -> _ServiceAccount:
        return self.settings.account

    @property
    def _path(self) -> str:
        return f"/v1/projects/{self._account.project_id}/messages:send"


def _target(address: str) -> dict[str, str]:
    if not (found := _TARGET.fullmatch(address)):
        raise ValueError(
            "must be a registration token, `fid:` and an installation id, or `topic:` and a name"
        )
    return {found[1] or "token": found[2]}
