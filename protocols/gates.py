"""What a gate is shown of a message to a person, and what it may say."""

from datetime import datetime, timedelta
from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, model_validator

from reach_fabric.protocols.content import AnyMessage
from reach_fabric.protocols.envelope import Priority


class Outgoing(BaseModel, frozen=True):
    person: str
    message: AnyMessage
    priority: Priority
    channels: tuple[str, ...]
    """Those on which the person has an address, and which the message and earlier gates allow."""
    sender: str | None = None
    conversation: str | None = None
    is_reply: bool = False
    tags: tuple[str, ...] = ()
    timezone: str | None = None
    language: str | None = None


class Verdict(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A gate that returns None lets the message pass."""

    action: Literal["pass", "hold", "drop", "reroute"]
    reason: str = Field(default="", max_length=1000)
    seconds: float | None = Field(default=None, ge=0, le=3650 * 86400)
    until: AwareDatetime | None = None
    channels: tuple[str, ...] = ()

    @classmethod
    def hold(cls, when: float | timedelta | datetime, reason: str = "") -> Self:
        """Send no sooner than `when`: seconds from now, a `timedelta` or an instant."""
        if isinstance(when, datetime):
            return cls(action="hold", until=when.astimezone(), reason=reason)
        seconds = when.total_seconds() if isinstance(when, timedelta) else when
        return cls(action="hold", seconds=max(seconds, 0), reason=reason)

    @classmethod
    def drop(cls, reason: str = "") -> Self:
        return cls(action="drop", reason=reason)

    @classmethod
    def reroute(cls, *channels: str, reason: str = "") -> Self:
        """Use only these channels, the first for choice."""
        return cls(action="reroute", channels=channels, reason=reason)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.action == "hold" and (self.seconds is None) == (self.until is None):
            raise ValueError("a hold needs either seconds or until")
        if self.action == "reroute" and not self.channels:
            raise ValueError("a reroute needs channels")
        return self
