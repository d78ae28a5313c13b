"""An app's messages to members, and their replies and presses."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from reach_fabric.adapters.channels.wecom.api import WeComApi
from reach_fabric.adapters.channels.wecom.callbacks import Callbacks
from reach_fabric.adapters.channels.wecom.content import (
    LONGEST_TEXT,
    MOST_BUTTONS,
    Markdown,
    card_of,
    is_within,
)
from reach_fabric.adapters.channels.workchat.endings import paragraphs, reference_of
from reach_fabric.adapters.channels.workchat.markup import without_tags
from reach_fabric.adapters.channels.workchat.people import checked_id
from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Verdict
from reach_fabric.adapters.http.settings import BaseUrl, Credential, HttpSettings
from reach_fabric.adapters.http.tokens import Token
from reach_fabric.protocols.abilities import Abilities, Window
from reach_fabric.protocols.channel import Event
from reach_fabric.protocols.content import Label
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Ack, Callback
from reach_fabric.protocols.policy import Several

_DUPLICATE_CHECK = 4 * 3600


class AppSettings(HttpSettings):
    corp_id: Label
    secret: Credential
    agent_id: int = Field(gt=0)
    to: Annotated[Label, AfterValidator(checked_id)] | None = None
    token: Credential | None = None
    aes_key: Credential | None = None
    reference: bool = True
    """End each message with a reference, by which WeCom can drop a retry."""
    base_url: BaseUrl = "https://qyapi.weixin.qq.com"
    # Within both 10,000 calls a minute and 150,000 an hour.
    rate: Window | None = Window(amount=2500, per=60)
    # Past these, WeCom reports success and sends nothing.
    per_recipient: Several[Window] = (Window(amount=30, per=60), Window(amount=1000, per=3600))

    @model_validator(mode="after")
    def _check_callback_keys(self) -> Self:
        if (self.token is None) != (self.aes_key is None):
            raise ValueError("callbacks need both `token` and `aes_key`")
        if self.aes_key and not re.fullmatch(r"[A-Za-z0-9+/]{43}", self.aes_key.get_secret_value()):
            raise ValueError("`aes_key` is the app's EncodingAESKey, of 43 letters and digits")
        return self


class WeComApp(WeComApi[AppSettings]):
    Settings = AppSettings
    abilities = Abilities(formats=("markdown", "text"), size=LONGEST_TEXT, unit="bytes", title=False)
    token_parameter = "access_token"

    @classmethod
    def abilities_for(cls, settings: AppSettings) -> Abilities:
        # An app with no callback URL may not send buttons.
        hears = settings.token is not None
        window = _DUPLICATE_CHECK if settings.reference else 0
        changes = {"replies": hears, "buttons": MOST_BUTTONS if hears else 0, "dedup_window": window}
        return cls.abilities.model_copy(update=changes)

    @classmethod
    def check_address(cls, address: str) -> None:
        checked_id(address)

    def fits(self, delivery: Delivery) -> bool:
        return is_within(self._content(delivery), LONGEST_TEXT)

    def verdict(self, answer: HttpAnswer) -> Verdict:
        """A recipient who gets nothing is named under the code for success."""
        # The organization can buy a licence, so the address is still good.
        if answer.data.get("unlicenseduser"):
            return "permanent"
        verdict = super().verdict(answer)
        return "refused" if verdict == "ok" and answer.data.get("invaliduser") else verdict

    async def fetch_token(self) -> Token:
        query = {"corpid": self.settings.corp_id, "corpsecret": self.settings.secret.get_secret_value()}
        answer = await self.call("GET", "/cgi-bin/gettoken", query=query, token=False)
        return Token(answer.data["access_token"], lifetime=answer.data["expires_in"])

    async def send(self, delivery: Delivery) -> str | None:
        body = {"touser": self.recipient(delivery), "agentid": self.settings.agent_id}
        body |= self._content(delivery)
        if self.settings.reference:
            body |= {"enable_duplicate_check": 1, "duplicate_check_interval": _DUPLICATE_CHECK}
        return (await self.call("POST", "/cgi-bin/message/send", json=body)).data.get("msgid") or None

    async def probe(self) -> None:
        """A token alone would not show a wrong agent id, or an IP address that is not trusted."""
        await self.call("GET", "/cgi-bin/agent/get", query={"agentid": str(self.settings.agent_id)})

    async def verify(self, callback: Callback) -> Ack:
        return self._callbacks().verify(callback)

    async def parse(self, callback: Callback) -> Sequence[Event]:
        return self._callbacks().read(callback)

    def _callbacks(self) -> Callbacks:
        settings = self.settings
        if settings.token is None or settings.aes_key is None:
            raise NotImplementedError
        token, aes_key = settings.token.get_secret_value(), settings.aes_key.get_secret_value()
        return Callbacks(settings.corp_id, settings.agent_id, token, aes_key)

    def _content(self, delivery: Delivery) -> dict[str, Any]:
        if card := card_of(delivery):
            return {"msgtype": "template_card", "template_card": card}
        markdown = Markdown().exactly(delivery.message)
        kind, body = ("markdown", markdown) if markdown else ("text", without_tags(delivery.message.plain))
        reference = reference_of(delivery) if self.settings.reference else None
        return {"msgtype": kind, kind: {"content": paragraphs(body, reference)}}
