"""The router's operations, typed. lua/core/routes.lua explains what they keep."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.people import Record
from reach_fabric.fabric.store.store import Store

VERSION = 8
"""How many characters at the start of a stored ledger are its version."""
_CHUNK = 250

Hurry = Literal["release", "look"]
"""A question or a reply releases what a storm or a cap holds. Other mail only has it look again."""


class Ailment(NamedTuple):
    kind: Literal["down", "probing", "quota", "throttled"]
    ends: int
    """0 if that is not known."""


class Count(NamedTuple):
    """Of the messages on one channel whose opening could be reported, faded by age."""

    opened: float = 0
    judged: float = 0
    """Those that were opened, or have had the time to be."""
    sent: float = 0


Counts = dict[str, Count]


class Tally(Struct, frozen=True, gc=False):
    """Of the sends of one goal."""

    messages: float = 0
    spent: float = 0
    watched: float = 0
    """The messages whose opening could be reported."""
    opened: float = 0
    expected: float = 0
    """The opens that are yet to come."""


class View(Struct, gc=False):
    now: int
    person: Record | None = None
    ledger: str = ""
    ailing: dict[str, Ailment] = {}
    route: str | None = None
    is_sending: bool = False
    """Whether the send that `route` speaks of was stored."""
    crowd: int = 0
    """How many messages the router has open."""
    ahead: str | None = None
    """The route of the first mail on hold, for a task that is not on hold itself."""
    passes: bool = False
    """That mail was hurried, and must wait on."""
    backlog: int = 0
    """For the first on hold, how many are."""
    hurry: Hurry | None = None
    carried: tuple[str, str] | None = None
    """The task's status in a digest that was sent, and that digest's record."""
    responses: Counts = {}
    groups: list[tuple[str, Counts]] | None = None
    """By tag, and everyone's under "". None if those that the router has are fresh."""
    tally: Tally = Tally()


class Follower(Struct, gc=False):
    id: str
    place: int
    route: str
    body: str | None = None
    """None for a task that was handed off."""
    deadline: int | None = None
    sender: str | None = None
    conversation: str | None = None
    via: str | None = None


class Entry(Struct, gc=False):
    seen: str
    """The version that the decision rests on."""
    size: int
    ledger: str
    lifetime: int


class Watch(Struct, omit_defaults=True, gc=False):
    """How a send, and its opening, are to be counted."""

    personal: bool = False
    """Whether in the person's own figures too."""
    group: str | None = None
    expected: float | None = None
    """The chance that it is opened, for its goal."""


class Charge(Struct, omit_defaults=True, gc=False):
    goal: str
    messages: int
    cost: float
    expected: float | None = None
    """The chance of an open, for a message's first send if that can be reported."""
    ceiling: float | None = None
    """If the send would pass it by now, the store has the handler run again."""


class Change(Struct, omit_defaults=True, gc=False):
    entry: Entry | None = None
    sends: bool = False
    says: list[str] | None = None
    window: int | None = None
    unsent: bool = False
    """The send in progress has failed."""
    watch: tuple[str, Watch] | None = None
    """After the channel."""
    charge: Charge | None = None
    arm: str | None = None


class Pause(Struct, omit_defaults=True, gc=False):
    due: int | None = None
    aside: bool = False
    """Move to the mailbox of mail on hold."""
    hurry: Hurry | None = None
    """As the decision saw it."""
    text: str | None = None


async def view_of(
    store: Store, task_id: str | None, address: str, priority: str, since: int | None, goal: str | None
) -> View:
    """`since` is when the caller last had the groups' figures: 0 for never, None if it needs no figures."""
    figures = () if since is None else (since, goal or False)
    return msgspec.convert(
        await store.call("route_view", task_id or False, address, priority, *figures), View
    )


async def said(store: Store, address: str, fingerprints: list[str]) -> set[str]:
    return set(await store.call("said", address, fingerprints)) if fingerprints else set()


class Routes:
    """Fenced by one claim. What writes is only queued, in order with the handler's other operations."""

    def __init__(self, store: Store, claim: tuple[str, int]) -> None:
        self._store, self._claim = store, claim

    async def on_hold(self, after: int) -> list[Follower]:
        return msgspec.convert(await self._store.call("on_hold", self._claim[0], after), list[Follower])

    def note(self, route: str, change: Change) -> None:
        self._store.link.send(("note_route", *self._claim, route, change))

    def hold(self, pause: Pause) -> None:
        self._store.link.send(("hold", *self._claim, pause))

    def hurry(self, how: Hurry) -> None:
        self._store.link.send(("hurry", *self._claim, how))

    def enlist(self, statuses: Sequence[tuple[str, str, dict[str, str]]]) -> None:
        self._in_chunks("enlist", statuses)

    def discharge(self, records: Sequence[tuple[str, str]]) -> None:
        self._in_chunks("discharge", records)

    def _in_chunks(self, operation: str, members: Sequence[object]) -> None:
        for first in range(0, len(members), _CHUNK):
            self._store.link.send((operation, *self._claim, members[first : first + _CHUNK]))
