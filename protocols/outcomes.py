"""What a handler raises to choose its task's way, and what a host commits."""

from datetime import datetime, timedelta
from typing import Literal, Protocol

from msgspec import Struct

from reach_fabric.protocols.address import split_reply
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Reason


class Addressable(Protocol):
    @property
    def address(self) -> str: ...


class Permanent(Exception):
    """Trying again is of no use: skip the retries and go down the handoff chain."""


class Retry(Exception):
    """Run this task again later. It keeps its key and spends no attempt."""

    def __init__(self, message: str = "", *, after: float | timedelta | datetime = 1.0) -> None:
        super().__init__(message)
        self.after = after


class Handoff(Exception):
    """Move this task to another agent, a person or a channel."""

    def __init__(self, to: str | Addressable, reason: str = "") -> None:
        self.to = split_reply(to)[0] if isinstance(to, str) else to.address
        self.reason = reason or f"it chose {self.to}"
        super().__init__(self.to, self.reason)


class Ended(Exception):
    """End this task at once for `reason`, with no retry and no handoff."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason: Reason = reason


class Outcome(Struct, omit_defaults=True, gc=False):
    """How one claim ends. All of it commits, or none."""

    kind: Literal["done", "retry", "defer", "give_up", "hand_off", "fail", "park", "start_over"]
    envelope: Envelope | None = None
    """The result, retry, handoff or failure."""
    state: str | None = None
    tells: list[Envelope] | None = None
    received: list[str] | None = None
    """The requests for mail whose messages the handler saw."""
    pause: int | None = None
    is_last: bool = False
    """The failure counts for the breaker, but the task moves on with attempts left."""
    own_fault: bool = False
    """The error points at the handler's code, not at an outage."""
    awaited: list[str] | None = None
    sampled: bool | None = None
    """What this run decided for a trace that it started, so that later runs follow."""
