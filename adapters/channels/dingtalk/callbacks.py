"""What an app's robot posts when someone writes to it."""

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from reach_fabric.adapters.channels.dingtalk.api import signature
from reach_fabric.adapters.http.posted import Posted
from reach_fabric.protocols.inbound import Callback, Inbound, require_fresh, require_match


class _Part(Posted):
    model_config = ConfigDict(alias_generator=to_camel)


class _Piece(_Part):
    text: str = ""


class _Content(_Part):
    content: str = ""
    rich_text: tuple[_Piece, ...] = ()
    recognition: str = ""
    """What was said in a voice message."""


class _Message(_Part):
    msg_id: str
    sender_staff_id: str = ""
    sender_corp_id: str = ""
    chatbot_corp_id: str = ""
    text: _Content | None = None
    content: _Content | str = ""

    @property
    def words(self) -> str:
        body = self.text or self.content
        if isinstance(body, str):
            return body
        return body.content or body.recognition or "".join(piece.text for piece in body.rich_text)


def verify(callback: Callback, secret: str) -> None:
    """DingTalk allows an hour. Five minutes is safer, since only the time is signed."""
    milliseconds = callback.headers.get("timestamp", "")
    require_match(callback.headers.get("sign", ""), signature(secret, milliseconds))
    require_fresh(milliseconds[:-3])


def read(callback: Callback) -> list[Inbound]:
    message = _Message.read(callback.json())
    # In another organization, the same id is someone else's.
    is_staff = message.sender_staff_id and message.sender_corp_id == message.chatbot_corp_id
    if not (is_staff and (words := message.words.strip())):
        return []
    return [Inbound(id=message.msg_id, address=message.sender_staff_id, text=words)]
