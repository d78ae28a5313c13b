"""A message on its way through a channel, and the record of how it went."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from reach_fabric.protocols.codec import Terse
from reach_fabric.protocols.content import AnyMessage
from reach_fabric.protocols.envelope import Priority

DeliveryStatus = Literal[
    "sent", "delivered", "read", "unknown", "merged", "superseded", "duplicate", "dropped"
]


class Button(Terse):
    label: str
    url: str | None = None
    data: str | None = None
    """What the provider's callback carries back when it is pressed."""


class Reply(Terse):
    """The ways to answer one question."""

    code: str | None = None
    url: str | None = None
    buttons: tuple[Button, ...] = ()


class Delivery(Terse):
    """One message on its way out through one channel."""

    id: str
    """Hex digits, the same on every retry: the key by which a provider can drop duplicates."""
    message: AnyMessage
    person: str | None = None
    address: str | None = None
    """The person's address on this channel. None when the message went straight to `channel:NAME`."""
    sender: str | None = None
    conversation: str | None = None
    language: str | None = None
    priority: Priority = "normal"
    reply: Reply | None = None
    thread: str | None = None
    """The provider's id of the message that this one answers."""
    cut: bool = False
    """Whether part of the message was left out to fit the channel."""
    whole_on: str | None = None
    """The channel that carries all of a message that is cut on this one."""
    unsubscribe: str | None = Field(default=None, repr=False)
    """A one-click link, on a channel that asks for one."""
    callback_url: str | None = None
    """Where the provider can call this channel back, if the app has a public URL."""
    provider_key: str | None = None
    """What the adapter's `issue_key` gave, the same on every retry."""
    tried_ago: float | None = None
    """For `look_up`: the seconds since the try that was cut off began."""


class Decision(Terse):
    """One thing that was decided about a message, and why."""

    rule: str
    outcome: str
    reason: str
    channel: str | None = None
    at: datetime | None = None


class DeliveryRecord(BaseModel, frozen=True):
    """The result of a message's task. It is stored whole, since a task found by id gives plain JSON."""

    id: str
    channel: str | None = None
    """None if nothing was sent."""
    person: str | None = None
    status: DeliveryStatus = "sent"
    sent_at: datetime | None = None
    delivered_at: datetime | None = None
    read_at: datetime | None = None
    provider_id: str | None = None
    cut: bool = False
    whole_on: str | None = None
    digest: str | None = None
    """The id of the digest that carried it."""
    decisions: tuple[Decision, ...] = ()
