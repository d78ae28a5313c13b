"""The one envelope. Work, progress, results and handoffs differ only in its `kind`.

These are msgspec structs rather than pydantic models because several are made for every task, and the
store reads them as MessagePack. What users put in a `body` is validated by pydantic, once per hop.
"""

from typing import Literal

from msgspec import Struct

from reach_fabric.protocols.errors import Cause

Priority = Literal["critical", "normal", "bulk"]

WorkKind = Literal["dispatch", "handoff"]
EventKind = Literal["progress", "data", "retry", "handoff", "question", "resumed", "result", "failure"]
OwnKind = Literal["step", "sleep", "spend", "limit", "receive", "signal", "forget"]
"""Requests that the store serves itself, with no host."""


class Budget(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a whole tree may use. `hops` and `tasks` default to the app's limits."""

    spend: float | None = None
    hops: int | None = None
    tasks: int | None = None


class Terms(Struct, omit_defaults=True, gc=False):
    """The less usual conditions of a request. Times are milliseconds, and instants count from the epoch."""

    delay: int | None = None
    due: int | None = None
    lifetime: int | None = None
    deadline: int | None = None
    budget: Budget | None = None
    detach: bool = False
    binds: bool = False
    """It ends with its parent although it goes to a person, as a question does."""
    decisive: bool = False
    """Of a wait for a signal: when it ends, its task runs, whatever else that waits for."""
    once: str | None = None
    """A digest of the address and the idempotency key."""
    digest: str | None = None
    """A digest of the request, to notice that key being reused for another."""
    progress_to: str | None = None
    progress_via: str | None = None
    amount: float | None = None
    rate: int | None = None
    period: int | None = None


class Envelope(Struct, omit_defaults=True, gc=False):
    kind: WorkKind | EventKind | OwnKind
    id: str = ""
    """The task that it starts or tells of."""
    to: str = ""
    body: str | None = None
    """JSON, which the store never reads."""
    key: str | None = None
    trace: str | None = None
    """The W3C `traceparent`, then a space and the `tracestate` if there is one."""
    sender: str | None = None
    conversation: str | None = None
    priority: Priority | None = None
    terms: Terms | None = None
    text: str | None = None
    causes: list[Cause] | None = None
    via: str | None = None
    """The channel on which a person wrote, for a reply to them."""
    owner: str | None = None
    """Who sent it through a door, and may read it there."""

    # Stamped by the store.
    at: int = 0
    seq: int = 0
    """Where an end stands in the order of all that happened."""
    run: int = 0
    attempt: int = 1
    queued: int = 0
    """For how many milliseconds a claimed task had waited for its key and a slot."""
