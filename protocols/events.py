"""What a task shows of itself: its events and its status."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from reach_fabric.protocols.envelope import EventKind
from reach_fabric.protocols.errors import Cause

State = Literal["scheduled", "queued", "running", "waiting", "retrying", "done", "failed", "cancelled"]
ENDED = ("done", "failed", "cancelled")

_YEAR_9999 = 253_370_764_800_000


def instant(milliseconds: int) -> datetime:
    """A caller's deadline may lie beyond what a datetime can hold in every time zone."""
    return datetime.fromtimestamp(min(max(milliseconds, 0), _YEAR_9999) / 1000, UTC)


@dataclass(frozen=True, slots=True)
class Event:
    kind: EventKind
    text: str
    data: Any
    task_id: str
    agent: str
    attempt: int
    run: int
    """Counts every start of a handler, also after a handoff, a `Retry` or a park, which spend no attempt."""
    at: datetime
    cursor: int
    """Pass it as `after` to go on from here, with the same `tree`."""


@dataclass(frozen=True, slots=True)
class Wait:
    kind: Literal["subtask", "key", "slot", "actor", "breaker", "limit", "pause", "timer", "mail", "signal"]
    address: str
    task_id: str | None = None
    """The subtask, or the holder of the key."""
    until: datetime | None = None


@dataclass(frozen=True, slots=True)
class Status:
    id: str
    state: State
    address: str
    """Where the task is now; `first_address` is where it was sent."""
    first_address: str
    key: str | None
    attempt: int
    parent_id: str | None
    conversation: str
    trace_id: str
    created_at: datetime
    started_at: datetime | None
    since: datetime
    """When it entered this state."""
    deadline: datetime | None
    waiting_for: list[Wait]
    last_error: str | None
    causes: list[Cause]
    under_review: bool
    spent: float
    """What its tree has reserved, on a root."""
    owner: str | None = None
    """On a root, the token that sent it."""


@dataclass(frozen=True, slots=True)
class TaskTree:
    status: Status
    milestones: list[Event]
    """Its retries and handoffs."""
    children: list["TaskTree"] = field(default_factory=list)
