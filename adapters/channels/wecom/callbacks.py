"""What WeCom posts to an app: signed, encrypted XML."""

import base64
import hashlib
from dataclasses import dataclass, field

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_pascal

from reach_fabric.adapters.channels.workchat.cbc import decrypt
from reach_fabric.adapters.http.posted import Posted
from reach_fabric.protocols.inbound import (
    Ack,
    Callback,
    Inbound,
    Press,
    Unauthentic,
    require_fresh,
    require_match,
)


class _Message(Posted):
    model_config = ConfigDict(alias_generator=to_pascal)

    msg_type: str
    agent_id: str = Field(default="", alias="AgentID")
    from_user_name: str = ""
    create_time: str = ""
    msg_id: str = ""
    content: str = ""
    event: str = ""
    event_key: str = ""


def signature(token: str, timestamp: str, nonce: str, encrypted: str) -> str:
    return hashlib.sha1("".join(sorted([token, timestamp, nonce, encrypted])).encode()).hexdigest()


@dataclass(frozen=True)
class Callbacks:
    corp_id: str
    agent_id: int
    token: str = field(repr=False)
    aes_key: str = field(repr=False)

    def verify(self, callback: Callback) -> Ack:
        """A GET checks the URL, and is answered with its own secret word."""
        query = callback.query
        timestamp = query.get("timestamp", "")
        try:
            encrypted = _encrypted_in(callback)
        except ValueError:
            raise Unauthentic from None
        expected = signature(self.token, timestamp, query.get("nonce", ""), encrypted)
        require_match(query.get("msg_signature", ""), expected)
        require_fresh(timestamp)
        return Ack(self.open(encrypted).decode() if callback.method == "GET" else "")

    def read(self, callback: Callback) -> list[Inbound | Press]:
        if callback.method == "GET":
            return []
        message = _Message.read(_fields(self.open(_encrypted_in(callback))))
        user = message.from_user_name
        if message.agent_id != str(self.agent_id):
            return []
        if message.msg_type == "text":
            return [Inbound(id=message.msg_id, address=user, text=message.content)]
        if message.event == "template_card_event":
            # An event has no id of its own.
            return [
                Press(
                    id=f"{user}/{message.create_time}/{message.event_key}",
                    address=user,
                    data=message.event_key,
                )
            ]
        return []

    def open(self, encrypted: str) -> bytes:
        """Inside are 16 random bytes, the message's length, the message, and whom it is for."""
        key = base64.b64decode(self.aes_key + "=")
        try:
            plain = decrypt(key, key[:16], base64.b64decode(encrypted), padded_to=32)
        except ValueError:
            raise ValueError("it cannot be decrypted. Check `aes_key`") from None
        end = 20 + int.from_bytes(plain[16:20])
        if plain[end:] != self.corp_id.encode():
            raise ValueError("it is for another organization. Check `corp_id` and `aes_key`")
        return plain[20:end]


def _encrypted_in(callback: Callback) -> str:
    if callback.method == "GET":
        # A plus that a proxy has decoded reads as a space.
        return callback.query.get("echostr", "").replace(" ", "+")
    return _fields(callback.body).get("Encrypt", "")


def _fields(xml: bytes) -> dict[str, str]:
    from defusedxml.ElementTree import ParseError, fromstring

    try:
        return {child.tag: child.text or "" for child in fromstring(xml, forbid_dtd=True)}
    except (ParseError, LookupError):
        raise ValueError("it is not XML") from None
