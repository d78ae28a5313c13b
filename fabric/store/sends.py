"""The operations around a send: its intent, its verdict, its receipts and what became of it."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.records import TaskRecord
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.abilities import Confirmation
from reach_fabric.protocols.channel import FailureKind


class Intent(Struct, omit_defaults=True, gc=False):
    delivery: str
    terms: Mapping[str, Any]
    """What may follow if this try is cut off: `window`, `can_ask` and `never_resend`."""
    day_ends: int | None = None
    found: bool = False
    not_found: bool = False
    """These two say what the provider knows of the try that was cut off."""
    provider_id: str | None = None


class Clearance(Struct, gc=False):
    """
    go           Send.
    wait         The channel's limits have no room.
    day          Ask again, with the end of the quota's day.
    sent         An earlier try succeeded.
    ask          Ask the provider about an earlier try, and then again here.
    elsewhere    Only the channel of an earlier try can repeat it safely.
    review       It may have been sent, and may not be sent again.
    """

    verdict: Literal["go", "wait", "day", "sent", "ask", "elsewhere", "review"]
    at: int = 0
    channel: str = ""
    provider_id: str | None = None
    copies: int = 0


class Ending(Struct, omit_defaults=True, gc=False):
    verdict: Literal["sent", FailureKind]
    seconds: float
    provider_id: str | None = None
    retry_after: int | None = None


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


class Ledger(Struct):
    open: Try | None = None
    doubt: Try | None = None
    sent: Try | None = None
    delivered: int | None = None
    read: int | None = None


class _Message(TaskRecord):
    sender: str | None = None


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


async def store_receipt(store: Store, delivery_id: str, channel: str, status: Confirmation) -> bool:
    return bool(await store.call("receipt", delivery_id, channel, status))


def _fill_empty(story: dict[str, Any]) -> dict[str, Any]:
    """Lua writes an empty table as a list."""
    return {**story, "ledger": story.get("ledger") or None}


async def ledger_of(store: Store, delivery_id: str) -> Ledger:
    return msgspec.convert(await store.call("ledger", delivery_id) or {}, Ledger)


async def story_of(store: Store, task_id: str) -> Story:
    return msgspec.convert(_fill_empty(await store.call("story", task_id)), Story)


async def stories_of(store: Store, address: str, most: int) -> list[Story]:
    return msgspec.convert(list(map(_fill_empty, await store.call("stories", address, most))), list[Story])
