"""What a webhook's receiver may post back: a reply, the press of a button, or a receipt."""

from typing import Literal

from pydantic import Field, JsonValue

from reach_fabric.adapters.http.posted import Posted
from reach_fabric.protocols.channel import Receipt, ReceiptStatus
from reach_fabric.protocols.inbound import Callback, Inbound, Press


class _Event(Posted):
    type: Literal["reply", "press", "receipt"]
    data: dict[str, JsonValue]


class _Reply(Posted):
    address: str = Field(min_length=1)
    text: str
    thread: str | None = None


class _Press(Posted):
    address: str = Field(min_length=1)
    data: str


class _Receipt(Posted):
    id: str = Field(min_length=1)
    status: ReceiptStatus
    reason: str = ""


def read_event(callback: Callback) -> Inbound | Press | Receipt:
    """Raises `ValueError`, naming the field, for a body of any other shape."""
    event, webhook_id = _Event.read(callback.json()), callback.headers["webhook-id"]
    if event.type == "reply":
        return Inbound(id=webhook_id, **dict(_Reply.read(event.data)))
    if event.type == "press":
        return Press(id=webhook_id, **dict(_Press.read(event.data)))
    receipt = _Receipt.read(event.data)
    return Receipt(receipt.id, receipt.status, reason=receipt.reason)
