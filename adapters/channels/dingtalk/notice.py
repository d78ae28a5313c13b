"""An app's work notices, and what people write to its robot."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from reach_fabric.adapters.channels.dingtalk import callbacks
from reach_fabric.adapters.channels.dingtalk.api import DingTalkApi
from reach_fabric.adapters.channels.dingtalk.content import content_of
from reach_fabric.adapters.channels.workchat.endings import reference_of
from reach_fabric.adapters.channels.workchat.people import checked_id
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import BaseUrl, Credential, HttpSettings
from reach_fabric.adapters.http.tokens import Token
from reach_fabric.protocols.abilities import Abilities, Window
from reach_fabric.protocols.channel import Event, Receipt, Sent
from reach_fabric.protocols.content import Label
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Ack, Callback
from reach_fabric.protocols.policy import Several

_LARGEST_MESSAGE = 2048
_NOTICES = "/topapi/message/corpconversation"
_SAME_CONTENT = {"143106", "143206"}
_DAILY_CAP = {"143105", "143205"}


class NoticeSettings(HttpSettings):
    app_key: Label
    app_secret: Credential
    agent_id: int = Field(gt=0)
    to: Annotated[Label, AfterValidator(checked_id)] | None = None
    robot: bool = False
    """The app has a robot, which posts what people write to the callback server."""
    base_url: BaseUrl = "https://oapi.dingtalk.com"
    # Past either of these, DingTalk reports success and sends nothing.
    rate: Window | None = Window(amount=5000, per=60)
    per_recipient: Several[Window] = (Window(amount=500, per=86400),)


class DingTalkNotice(DingTalkApi[NoticeSettings]):
    Settings = NoticeSettings
    abilities = Abilities(
        formats=("markdown", "text"),
        size=_LARGEST_MESSAGE,
        unit="bytes",
        title=False,
        receipts=("delivered", "read"),
        receipt_timeout=3600,
        dedup_window=3600,
    )
    token_parameter = "access_token"

    @classmethod
    def abilities_for(cls, settings: NoticeSettings) -> Abilities:
        return cls.abilities.model_copy(update={"replies": settings.robot})

    @classmethod
    def check_address(cls, address: str) -> None:
        checked_id(address)

    def fits(self, delivery: Delivery) -> bool:
        return len(json_bytes(_message(delivery))) <= _LARGEST_MESSAGE

    async def fetch_token(self) -> Token:
        query = {"appkey": self.settings.app_key, "appsecret": self.settings.app_secret.get_secret_value()}
        answer = await self.call("GET", "/gettoken", query=query, token=False)
        return Token(answer.data["access_token"], lifetime=answer.data.get("expires_in", 7200))

    async def send(self, delivery: Delivery) -> str | None:
        user = self.recipient(delivery)
        body = {"agent_id": self.settings.agent_id, "userid_list": user, "msg": _message(delivery)}
        task = (await self.call("POST", f"{_NOTICES}/asyncsend_v2", json=body)).data.get("task_id")
        return None if task is None else str(task)

    async def status(self, sent: Sent) -> Receipt | None:
        if not sent.provider_id:
            return None
        body = {"agent_id": self.settings.agent_id, "task_id": int(sent.provider_id)}
        answer = await self.call("POST", f"{_NOTICES}/getsendresult", json=body)
        return _receipt(sent.delivery_id, answer.data.get("send_result") or {})

    async def probe(self) -> None:
        await self.call("GET", "/auth/scopes")

    async def verify(self, callback: Callback) -> Ack:
        if not self.settings.robot:
            raise NotImplementedError
        callbacks.verify(callback, self.settings.app_secret.get_secret_value())
        return Ack.json({})

    def nonce(self, callback: Callback) -> str:
        return callback.headers["timestamp"]

    async def parse(self, callback: Callback) -> Sequence[Event]:
        return callbacks.read(callback)


def _message(delivery: Delivery) -> dict[str, Any]:
    return content_of(delivery.message, reference_of(delivery))


def _receipt(delivery_id: str, result: dict[str, Any]) -> Receipt | None:
    """A notice has one recipient, so any list that is not empty speaks of them."""
    dropped = {str(entry.get("code")) for entry in result.get("forbidden_list") or ()}
    if result.get("read_user_id_list"):
        return Receipt(delivery_id, "read")
    # Only an earlier try at this delivery has the same content, and that one arrived.
    if result.get("unread_user_id_list") or dropped & _SAME_CONTENT:
        return Receipt(delivery_id, "delivered")
    if result.get("invalid_user_id_list"):
        return Receipt(delivery_id, "refused", reason="DingTalk knows no such user")
    if dropped & _DAILY_CAP:
        return Receipt(delivery_id, "failed", reason="the user has had all of the app's notices for the day")
    if dropped or result.get("forbidden_user_id_list"):
        return Receipt(delivery_id, "failed", reason="DingTalk dropped it to limit the rate")
    if result.get("failed_user_id_list"):
        return Receipt(delivery_id, "failed", reason="DingTalk could not deliver it")
    return None
