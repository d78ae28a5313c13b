"""A group's custom bot, which can only send."""

import base64
import hmac
import time
from typing import Any

from reach_fabric.adapters.channels.feishu.api import FeishuApi
from reach_fabric.adapters.channels.feishu.content import card_of, needs_a_card, text_of
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import Credential, HttpSettings, SecretUrl
from reach_fabric.protocols.abilities import Abilities, Bucket, Window
from reach_fabric.protocols.content import Label, Message
from reach_fabric.protocols.delivery import Delivery

_LARGEST_BODY = 20_000


def signature(secret: str, seconds: str) -> str:
    """What others would sign is the key here, and the message is empty."""
    return base64.b64encode(hmac.digest(f"{seconds}\n{secret}".encode(), b"", "sha256")).decode()


class BotSettings(HttpSettings):
    url: SecretUrl
    secret: Credential | None = None
    keyword: Label | None = None
    rate: Window | None = Window(amount=100, per=60)
    # No second can hold more than 5.
    bucket: Bucket | None = Bucket(amount=3, burst=2)


class FeishuBot(FeishuApi[BotSettings]):
    Settings = BotSettings
    abilities = Abilities(formats=("markdown", "text"), size=_LARGEST_BODY, unit="bytes", success="delivered")

    def fits(self, delivery: Delivery) -> bool:
        return len(json_bytes(self._body(delivery.message))) <= _LARGEST_BODY

    async def send(self, delivery: Delivery) -> None:
        body = self._body(delivery.message)
        if "sign" in body:
            # It covers no content, so for an hour it is as good as the secret.
            self.settings.keep_secret(body["sign"])
        await self.call("POST", self.settings.url.get_secret_value(), json=body)

    def _body(self, message: Message) -> dict[str, Any]:
        if needs_a_card(message):
            body = {"msg_type": "interactive", "card": card_of(message, keyword=self.settings.keyword)}
        else:
            body = {"msg_type": "text", "content": text_of(message, self.settings.keyword)}
        if self.settings.secret is None:
            return body
        now = str(int(time.time()))
        return body | {"timestamp": now, "sign": signature(self.settings.secret.get_secret_value(), now)}
