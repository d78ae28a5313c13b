"""The shapes in which the script answers and notifies."""

from typing import Any, Literal

from msgspec import Struct

from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Cause
from reach_fabric.protocols.events import State


class HandoffRecord(Struct, frozen=True):
    """One address that gave a task up."""

    address: str
    to: str
    causes: list[Cause]
    progress: list[str]
    """Its last progress notes."""

    @property
    def reason(self) -> str:
        return self.causes[0].message


class Past(Struct, frozen=True):
    """What happened to a task before this claim."""

    hop: int = 0
    round: int = 0
    """At a person or a channel: how often it has started again after asking someone."""
    children: int = 0
    crashes: int = 0
    deferrals: int = 0
    linked: bool = False
    """It was detached from the task that its trace context names."""
    sampled: bool | None = None
    """What an earlier run decided, if this task started its trace."""
    handoffs: tuple[HandoffRecord, ...] = ()


class Claim(Struct, array_like=True, tag="claim", gc=False):
    envelope: Envelope
    state: str = ""
    missing: int = 0
    """The size of the bodies, if they must be fetched."""
    past: Past = Past()


class Ended(Struct, array_like=True, tag="ended", gc=False):
    envelope: Envelope
    missing: int = 0


class Revoke(Struct, array_like=True, tag="revoke"):
    id: str
    run: int


class Holding(Struct, array_like=True, tag="holding"):
    claims: list[tuple[str, int, bool]]
    """(task id, run, whether the task has ended)."""


class Stirred(Struct, array_like=True, tag="stirred"):
    id: str


class Sweep(Struct, array_like=True, tag="sweep"):
    after: int


Notice = Claim | Ended | Revoke | Holding | Stirred | Sweep


class JournalEntry(Struct, array_like=True):
    id: str
    address: str
    seq: int
    void: bool
    """It was withdrawn, or failed before a replay: asking again restarts it."""
    repeatable: bool
    same_try: bool
    """It is a sleep from before a park or a restart, with no failure or `Retry` since."""


class EventPage(Struct, array_like=True):
    events: list[tuple[int, Envelope]]
    cursor: int
    source: str
    then: Literal["more", "wait", "ended"]


class WaitRecord(Struct):
    kind: Any
    address: str
    task_id: str | None = None
    due: int | None = None


class TaskRecord(Struct):
    id: str
    to: str
    state: State
    created: int
    first: str | None = None
    key: str | None = None
    attempt: int = 1
    run: int = 0
    parent: str | None = None
    root: str | None = None
    conversation: str | None = None
    trace: str | None = None
    linked: bool = False
    sampled: bool | None = None
    started: int | None = None
    since: int | None = None
    ended: int | None = None
    deadline: int | None = None
    error: str | None = None
    causes: list[Cause] = []
    review: bool = False
    spent: float = 0
    children: int = 0
    events: int = 0
    owner: str | None = None


class Spec(Struct, omit_defaults=True):
    """What the store must know of an address."""

    attempts: int | None = None
    stateful: bool = False
    repeatable: bool = False
    handoff: list[str] | None = None
    replicas: tuple[int, int] | None = None
    subscribers: list[str] | None = None


class Entry(Struct, omit_defaults=True):
    address: str
    spec: Spec
    tool: str | None = None
