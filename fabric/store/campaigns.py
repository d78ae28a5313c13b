"""The operations on campaigns, typed. lua/core/campaigns.lua explains what they keep."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.people import PAGE
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.envelope import Envelope


class Record(Struct):
    id: str
    to: str
    created: int
    as_of: int
    """The time at which its members were chosen."""
    counts: dict[str, int]
    next: int
    """The first row of the snapshot that is still to have its turn."""
    sending: int
    held: int
    snapshot: str | None = None
    rows: int = 0
    title: str = ""
    due: int | None = None
    paused: bool = False
    ended: int | None = None
    state: Literal["done", "cancelled", "failed"] | None = None
    rerun_of: str | None = None
    owner: str | None = None
    failures: tuple[str, ...] = ()
    pause: int | None = None
    percent: int | None = None
    waits_for: str | None = None
    """These three are as its runner last left them."""

    @property
    def has_more(self) -> bool:
        return self.next < self.rows


class Frozen(Struct):
    snapshot: str
    rows: int
    title: str
    keep: int


class Rest(Struct, omit_defaults=True):
    pause: int | None = None
    """Run again after this long,"""
    refill_at: int | None = None
    """or once no more sends than this are in the window, and in any case when the last has ended."""
    percent: int | None = None
    progress: Envelope | None = None
    waits_for: str | None = None


Member = tuple[str, str, int, int]
"""A person's id and details, and when they were active and added."""


async def members(store: Store, campaign: str | None) -> AsyncIterator[Iterator[Member]]:
    """Everyone, in pages, as they were when that campaign began. Someone may come twice."""
    cursor = None
    while cursor != "0":
        cursor, flat = await store.call("members_page", cursor or "0", campaign or False)
        yield zip(flat[::4], flat[1::4], flat[2::4], flat[3::4], strict=True)


async def load(store: Store, campaign: str, owner: str | None = None) -> tuple[int, Record]:
    """With the store's time."""
    now, record = await store.call("campaign", campaign, owner or False)
    return now, msgspec.convert(record, Record)


async def latest(store: Store, most: int, owner: str | None) -> tuple[int, list[Record]]:
    now, records = await store.call("campaigns", most, owner or False)
    return now, msgspec.convert(records, list[Record])


async def change(store: Store, task_id: str, *operation: Any) -> Any:
    verdict = await store.link.call(operation)
    return await store.confirmed(verdict, task_id, lambda: change(store, task_id, *operation))


async def snapshot_times(store: Store, campaigns: Sequence[str]) -> dict[str, int]:
    """Of those that are still stored."""
    times: list[int] = []
    for first in range(0, len(campaigns), PAGE):
        times += await store.call("snapshot_times", campaigns[first : first + PAGE])
    return {campaign: time for campaign, time in zip(campaigns, times, strict=True) if time}


class Run:
    """Fenced by one claim on a campaign's task."""

    def __init__(self, store: Store, claim: tuple[str, int]) -> None:
        self._store, self._claim = store, claim

    async def load(self) -> tuple[int, Record]:
        return await load(self._store, self._claim[0])

    async def freeze(self, frozen: Frozen, body: str) -> None:
        await self._store.call("freeze_campaign", *self._claim, frozen, body)

    async def start_sends(self, first: int, window: int, persons: Sequence[str | None]) -> bool:
        """Returns whether Redis was too full for more."""
        terms = {"first": first, "window": window}
        return bool(await self._store.call("start_sends", *self._claim, terms, [p or False for p in persons]))

    async def waiting_sends(self) -> list[tuple[str, str | None]]:
        return [(id, route or None) for id, route in await self._store.call("waiting_sends", self._claim[0])]

    async def set_aside(self, send_ids: Sequence[str]) -> None:
        await self._store.call("set_aside", *self._claim, send_ids)

    def rest(self, rest: Rest) -> None:
        self._store.link.send(("rest_campaign", *self._claim, rest))
