"""What Feishu posts to an app: encrypted events of schema 2.0."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, Json

from reach_fabric.adapters.channels.workchat.cbc import decrypt
from reach_fabric.adapters.http.posted import Posted
from reach_fabric.protocols.channel import Event, Receipt
from reach_fabric.protocols.inbound import (
    Ack,
    Callback,
    Inbound,
    Press,
    Unauthentic,
    require_fresh,
    require_match,
)

DIRECT = "direct"
"""In place of a group's message, so that an answer does not follow an earlier one into the group."""

_LAST_RESEND = 8 * 3600
"""Seconds. Feishu tries again after 15 s, 5 min, 1 h and 6 h. Within that time, ids stop a replay."""
_MENTION = re.compile(r"@_user_[0-9]+")
_LEADING_MENTIONS = re.compile(rf"\A(?:\s*{_MENTION.pattern})+")


class _Header(Posted):
    event_id: str
    event_type: str
    create_time: str
    app_id: str


class _Envelope(Posted):
    header: _Header | None = None
    event: dict[str, Any] = Field(default_factory=dict)
    type: str = ""
    token: str = ""
    challenge: str = ""


class _Piece(Posted):
    tag: str = ""
    text: str = ""
    user_id: str = ""


class _Content(Posted):
    text: str = ""
    title: str = ""
    content: tuple[list[_Piece], ...] = ()


class _Mention(Posted):
    key: str
    name: str = ""


class _Message(Posted):
    message_id: str
    message_type: str
    content: Json[Any]
    chat_type: str = ""
    parent_id: str | None = None
    mentions: list[_Mention] | None = None


class _Sender(Posted):
    sender_type: str
    sender_id: dict[str, str | None] = Field(default_factory=dict)


class _Received(Posted):
    sender: _Sender
    message: _Message


class _Read(Posted):
    message_id_list: list[str]


class _Action(Posted):
    value: Any = None


class _Pressed(Posted):
    operator: dict[str, str | None]
    action: _Action


def signature(encrypt_key: str, timestamp: str, nonce: str, body: bytes) -> str:
    return hashlib.sha256(f"{timestamp}{nonce}{encrypt_key}".encode() + body).hexdigest()


def opened(encrypt_key: str, encrypted: str) -> bytes:
    sealed = base64.b64decode(encrypted)
    return decrypt(hashlib.sha256(encrypt_key.encode()).digest(), sealed[:16], sealed[16:])


@dataclass(frozen=True)
class Callbacks:
    app_id: str
    id_type: str
    verification_token: str = field(repr=False)
    encrypt_key: str = field(repr=False)

    def verify(self, callback: Callback) -> Ack:
        headers = callback.headers
        timestamp, nonce = (
            headers.get("x-lark-request-timestamp", ""),
            headers.get("x-lark-request-nonce", ""),
        )
        try:
            envelope = self._envelope(callback)
        except ValueError:
            # Only the signature decides what is said of it, or the answers would help to decrypt an event.
            envelope = _Envelope()
        if envelope.type == "url_verification":
            # Feishu does not sign this one.
            require_match(envelope.token, self.verification_token)
            return Ack.json({"challenge": envelope.challenge})
        expected = signature(self.encrypt_key, timestamp, nonce, callback.body)
        require_match(headers.get("x-lark-signature", ""), expected)
        if envelope.header and envelope.header.app_id != self.app_id:
            raise Unauthentic
        # In milliseconds for an event and in microseconds for a press.
        require_fresh(envelope.header.create_time[:10] if envelope.header else timestamp, _LAST_RESEND)
        return Ack.json({})

    def read(self, callback: Callback) -> list[Event]:
        envelope = self._envelope(callback)
        if envelope.type == "url_verification" or envelope.header is None:
            return []
        match envelope.header.event_type:
            case "im.message.receive_v1":
                return self._written(_Received.read(envelope.event))
            case "im.message.message_read_v1":
                read = _Read.read(envelope.event).message_id_list
                return [Receipt(None, "read", provider_id=message_id) for message_id in read]
            case "card.action.trigger":
                press = _Pressed.read(envelope.event)
                value = press.action.value
                if isinstance(value, dict) and isinstance(data := value.get("data"), str):
                    return [
                        Press(id=envelope.header.event_id, address=self._address(press.operator), data=data)
                    ]
        return []

    def _envelope(self, callback: Callback) -> _Envelope:
        try:
            fields = json.loads(opened(self.encrypt_key, str(callback.json().get("encrypt", ""))))
        except (ValueError, RecursionError):
            raise ValueError("it is not JSON that `encrypt_key` decrypts") from None
        return _Envelope.read(fields)

    def _written(self, received: _Received) -> list[Event]:
        message = received.message
        if received.sender.sender_type != "user" or not (words := _words_of(message)):
            return []
        # A resend may come under a new event id, but keeps the message's.
        written = Inbound(
            id=message.message_id,
            address=self._address(received.sender.sender_id),
            text=words,
            thread=message.parent_id or None,
            reply_to=message.message_id if message.chat_type == "group" else DIRECT,
        )
        return [written]

    def _address(self, ids: dict[str, str | None]) -> str:
        if address := ids.get(self.id_type):
            return address
        raise ValueError(f"it gives no {self.id_type}. Grant the app that permission, or change `id_type`")


def _words_of(message: _Message) -> str:
    if message.message_type not in ("text", "post"):
        return ""
    content = _Content.read(message.content)
    lines = ["".join(piece.text or piece.user_id for piece in line) for line in content.content]
    text = content.text or "\n".join([content.title, *lines])
    names = {mention.key: f"@{mention.name}" for mention in message.mentions or ()}
    # In a group, a message for the bot starts by mentioning it.
    text = _LEADING_MENTIONS.sub("", text) if names else text
    return _MENTION.sub(lambda found: names.get(found[0], found[0]), text).strip()
