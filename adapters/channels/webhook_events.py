"""What a webhook's receiver may post back: a reply, the press of a button, or a receipt."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from reach_fabric.protocols.channel import Receipt, ReceiptStatus
from reach_fabric.protocols.inbound import Inbound, Press
from reach_fabric.protocols.wording import explain


class _Posted(BaseModel):
    # A chat's id is often a number.
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


class _Event(_Posted):
    type: Literal["reply", "press", "receipt"]
    data: dict[str, JsonValue]


class _Reply(_Posted):
    address: str = Field(min_length=1)
    text: str
    thread: str | None = None


class _Press(_Posted):
    address: str = Field(min_length=1)
    data: str


class _Receipt(_Posted):
    id: str = Field(min_length=1)
    status: ReceiptStatus
    reason: str = ""


def read_event(webhook_id: str, body: bytes) -> Inbound | Press | Receipt:
    """Raises `ValueError`, naming the field, for a body of any other shape."""
    try:
        event = _Event.model_validate_json(body)
        if event.type == "reply":
            return Inbound(id=webhook_id, **dict(_Reply.model_validate(event.data)))
        if event.type == "press":
            return Press(id=webhook_id, **dict(_Press.model_validate(event.data)))
        receipt = _Receipt.model_validate(event.data)
    except ValidationError as error:
        raise ValueError(explain(error)) from None
    return Receipt(receipt.id, receipt.status, reason=receipt.reason)
