"""An app's bot: messages to people and groups, edits, replies, presses and read receipts."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import AfterValidator, BeforeValidator, model_validator

from reach_fabric.adapters.channels.feishu.api import FeishuApi
from reach_fabric.adapters.channels.feishu.callbacks import DIRECT, Callbacks
from reach_fabric.adapters.channels.feishu.content import card_of, needs_a_card, text_of
from reach_fabric.adapters.channels.workchat.people import checked_id
from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import BaseUrl, Credential, HttpSettings
from reach_fabric.adapters.http.tokens import Token
from reach_fabric.protocols.abilities import Abilities, Bucket, Window
from reach_fabric.protocols.channel import Event, Receipt, SendFailed, Sent
from reach_fabric.protocols.content import Label
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Ack, Callback
from reach_fabric.protocols.policy import Several
from reach_fabric.protocols.section import fold_case

_LARGEST_BODY = {"text": 150_000, "interactive": 30_000}
_MOST_BUTTONS = 20
_MESSAGES = "/open-apis/im/v1/messages"
_ID_TYPES = {"ou_": "open_id", "on_": "union_id", "oc_": "chat_id"}


class AppSettings(HttpSettings):
    app_id: Label
    app_secret: Credential
    to: Annotated[Label, AfterValidator(checked_id)] | None = None
    verification_token: Credential | None = None
    encrypt_key: Credential | None = None
    id_type: Annotated[Literal["open_id", "union_id", "user_id"], BeforeValidator(fold_case)] = "open_id"
    """The id by which someone who writes or presses is looked up."""
    answer_in_groups: bool = False
    """An answer follows the person's latest message, so one to a private message could reach a group."""
    base_url: BaseUrl = "https://open.feishu.cn"
    rate: Window | None = Window(amount=1000, per=60)
    # No second can hold more than 50.
    bucket: Bucket | None = Bucket(amount=25, burst=25)
    per_recipient: Several[Window] = (Window(amount=5, per=1),)

    @model_validator(mode="after")
    def _check_callback_keys(self) -> Self:
        if (self.verification_token is None) != (self.encrypt_key is None):
            raise ValueError(
                "callbacks need both `verification_token` and `encrypt_key`: without a key, none is signed"
            )
        return self


class FeishuApp(FeishuApi[AppSettings]):
    Settings = AppSettings
    abilities = Abilities(
        formats=("markdown", "text"),
        size=_LARGEST_BODY["text"],
        unit="bytes",
        success="delivered",
        receipts=("read",),
        edits=True,
        dedup_window=3600,
    )

    @classmethod
    def abilities_for(cls, settings: AppSettings) -> Abilities:
        hears = settings.encrypt_key is not None
        return cls.abilities.model_copy(update={"replies": hears, "buttons": _MOST_BUTTONS if hears else 0})

    @classmethod
    def check_address(cls, address: str) -> None:
        checked_id(address)

    def fits(self, delivery: Delivery) -> bool:
        return _fits(self._body(delivery))

    async def fetch_token(self) -> Token:
        body = {"app_id": self.settings.app_id, "app_secret": self.settings.app_secret.get_secret_value()}
        answer = await self.call(
            "POST", "/open-apis/auth/v3/tenant_access_token/internal", json=body, token=False
        )
        return Token(answer.data["tenant_access_token"], lifetime=answer.data["expire"])

    async def send(self, delivery: Delivery) -> str | None:
        body = self._body(delivery)
        query = {"receive_id_type": _type_of(body["receive_id"])}
        answer = await self._answer_in_group(delivery, body) or await self.call(
            "POST", _MESSAGES, query=query, json=body
        )
        message_id: str | None = answer.at("data", "message_id")
        return message_id

    async def edit(self, provider_id: str, delivery: Delivery) -> None:
        body = self._body(delivery)
        if body["msg_type"] == "text":
            await self.call(
                "PUT", _path_of(provider_id), json={"msg_type": "text", "content": body["content"]}
            )
        else:
            await self.call("PATCH", _path_of(provider_id), json={"content": body["content"]})

    async def status(self, sent: Sent) -> Receipt | None:
        if not sent.provider_id:
            return None
        query = {"user_id_type": "open_id", "page_size": "1"}
        answer = await self.call("GET", f"{_path_of(sent.provider_id)}/read_users", query=query)
        return Receipt(sent.delivery_id, "read") if answer.at("data", "items") else None

    async def probe(self) -> None:
        await self.call("GET", "/open-apis/bot/v3/info")

    async def verify(self, callback: Callback) -> Ack:
        return self._callbacks().verify(callback)

    async def parse(self, callback: Callback) -> Sequence[Event]:
        return self._callbacks().read(callback)

    async def _answer_in_group(self, delivery: Delivery, body: dict[str, str]) -> HttpAnswer | None:
        """None if it must go to the person instead. A question does, since its link lets anyone answer."""
        if not self.settings.answer_in_groups or delivery.thread in (None, DIRECT) or delivery.reply:
            return None
        reply = {name: value for name, value in body.items() if name != "receive_id"}
        try:
            return await self.call("POST", f"{_path_of(str(delivery.thread))}/reply", json=reply)
        except SendFailed as failure:
            # A message that was withdrawn, or a group that is gone, says nothing about the person's address.
            if failure.kind in ("permanent", "refused"):
                return None
            raise

    def _callbacks(self) -> Callbacks:
        settings = self.settings
        if settings.verification_token is None or settings.encrypt_key is None:
            raise NotImplementedError
        token, key = settings.verification_token.get_secret_value(), settings.encrypt_key.get_secret_value()
        return Callbacks(settings.app_id, settings.id_type, token, key)

    def _body(self, delivery: Delivery) -> dict[str, str]:
        recipient, message = self.recipient(delivery), delivery.message
        # A press under another kind of id could not be told from a stranger's.
        is_known = _type_of(recipient) in ("chat_id", self.settings.id_type)
        buttons = delivery.reply.buttons if delivery.reply and is_known else ()

        def body(kind: str, content: dict[str, Any]) -> dict[str, str]:
            return {
                "receive_id": recipient,
                "msg_type": kind,
                "content": json_bytes(content).decode(),
                "uuid": delivery.id,
            }

        # A text takes 20 edits, and a card any number.
        is_edited = message.intent == "progress"
        if is_edited or (
            (buttons or needs_a_card(message)) and len(message.plain) < _LARGEST_BODY["interactive"]
        ):
            card = body("interactive", card_of(message, buttons))
            # All of it as a text is better than part of it as a card.
            if is_edited or _fits(card):
                return card
        return body("text", text_of(message))


def _fits(body: dict[str, str]) -> bool:
    return len(json_bytes(body)) <= _LARGEST_BODY[body["msg_type"]]


def _type_of(address: str) -> str:
    return "email" if "@" in address else _ID_TYPES.get(address[:3], "user_id")


def _path_of(message_id: str) -> str:
    return f"{_MESSAGES}/{quote(message_id, safe='')}"
