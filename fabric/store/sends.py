"""The operations around a send: its intent, its verdict, its receipts and what became of it."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.records import TaskRecord
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.channel import FailureKind, ReceiptStatus
from reach_fabric.protocols.wording import clip

TrailState = Literal[
    "sent", "timed_out", "duplicate", "blocked", "failed", "delivered", "read", "clicked", "replied"
]
"""From the weakest evidence to the strongest."""

_LONGEST_PROVIDER_ID = 1000


class Intent(Struct, omit_defaults=True, gc=False):
    delivery: str
    terms: Mapping[str, Any]
    """What may follow if this try is cut off: `window`, `can_ask` and `never_resend`.

    And if it succeeds: `follow`; `arrives`, if that means delivered; `waits`, if it has an `until`;
    and `edits`, the address at which it is progress that can be edited.
    """
    day_ends: int | None = None
    found: bool = False
    not_found: bool = False
    """These two say what the provider knows of the try that was cut off."""
    provider_id: str | None = None
    recipient: str | None = None
    """Given only if each has limits of their own."""
    needs_key: bool = False
    key: str | None = None
    labels: Mapping[str, str] | None = None
    """For its history: `template`, `variant`, `action` and `intent`."""


class Following(Struct, omit_defaults=True, gc=False):
    """How a delivery is followed once it is sent."""

    timeout: int
    expects: bool
    """Whether it is overdue with no receipt by then."""
    asks: bool
    reads: bool
    """Whether the provider can be asked, and whether it can tell that it was read."""
    waits: bool = False
    person: str | None = None
    address: str | None = None


class News(Struct, omit_defaults=True, gc=False):
    """A receipt, for one of the two ids."""

    status: Literal[ReceiptStatus, "replied"]
    delivery: str | None = None
    provider_id: str | None = None
    reason: str | None = None
    by: str | None = None
    """Whose reply it is. It counts only if the message was for them, or for the whole channel."""


class Clearance(Struct, gc=False):
    """
    go           Send.
    wait         The channel's limits have no room.
    day          Ask again, with the end of the quota's day.
    key          Ask again, with a key from the provider.
    sent         An earlier try succeeded.
    ask          Ask the provider about an earlier try, and then again here.
    elsewhere    Only the channel of an earlier try can repeat it safely.
    review       It may have been sent, and may not be sent again.
    """

    verdict: Literal["go", "wait", "day", "key", "sent", "ask", "elsewhere", "review"]
    at: int = 0
    channel: str = ""
    provider_id: str | None = None
    """With `go`, that of the message to edit."""
    copies: int = 0
    pause: int = 0
    tried_at: int = 0
    key: str | None = None
    thread: str | None = None


class Ending(Struct, omit_defaults=True, gc=False):
    verdict: Literal["sent", FailureKind]
    seconds: float
    provider_id: str | None = None
    retry_after: int | None = None
    edited: bool = False


class Setback(Struct):
    waited: int = 0
    """Milliseconds since the provider first throttled this task."""
    outage: int = 0
    """For how many more the channel counts as down."""
    copies: int = 0
    """How many of the delivery's tries may have arrived."""


class Try(Struct):
    channel: str
    at: int
    provider_id: str | None = None


class Trail(Struct):
    state: TrailState
    reason: str | None = None


class Ledger(Struct):
    open: Try | None = None
    doubt: Try | None = None
    sent: Try | None = None
    delivered: int | None = None
    read: int | None = None
    trails: dict[str, Trail] = {}
    failures: list[tuple[str, str]] = []


class _Message(TaskRecord):
    sender: str | None = None
    route: str | None = None
    past_route: str | None = None


class Story(Struct):
    task: _Message
    ledger: Ledger | None = None
    result: str | None = None


async def begin_send(store: Store, claim: tuple[str, int], intent: Intent) -> Clearance:
    return msgspec.convert(await store.call("begin_send", *claim, intent), Clearance)


def end_in_success(store: Store, claim: tuple[str, int], delivery_id: str, ending: Ending) -> None:
    """Only queued, so that it travels with the commit."""
    store.link.send(("end_send", *claim, delivery_id, ending))


async def end_in_failure(store: Store, claim: tuple[str, int], delivery_id: str, ending: Ending) -> Setback:
    return msgspec.convert(await store.call("end_send", *claim, delivery_id, ending), Setback)


def provider_id_of(answer: object) -> str | None:
    """As it is stored."""
    return None if answer is None or isinstance(answer, bool) else clip(str(answer), _LONGEST_PROVIDER_ID)


async def store_receipt(store: Store, channel: str, news: News) -> Literal["unknown", "taken", "followed"]:
    return await store.call("receipt", channel, news)  # type: ignore[no-any-return]


def note_thread(store: Store, address: str, channel: str, thread: str) -> None:
    store.link.send(("note_thread", address, channel, thread))


async def note_turn(store: Store, person: str, channel: str, thread: str | None, *, answers: bool) -> None:
    await store.call("note_turn", person, channel, thread or False, answers)


def _fill_empty(story: dict[str, Any]) -> dict[str, Any]:
    """Lua writes an empty table as a list."""
    return {**story, "ledger": story.get("ledger") or None}


async def ledger_of(store: Store, delivery_id: str) -> Ledger:
    return msgspec.convert(await store.call("ledger", delivery_id) or {}, Ledger)


async def story_of(store: Store, task_id: str) -> Story:
    return msgspec.convert(_fill_empty(await store.call("story", task_id)), Story)


async def stories_of(store: Store, address: str, most: int) -> list[Story]:
    return msgspec.convert(list(map(_fill_empty, await store.call("stories", address, most))), list[Story])
