"""The bounded queries behind the console, typed."""

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.events import State

Pairs = set[tuple[str, str]]


class Glimpse(Struct):
    log: list[tuple[int, Envelope]]
    unread: int
    """How many events lie between the two ends."""
    route: str | None = None


class Fold(Struct):
    """Children that are only counted."""

    address: str
    state: State
    count: int
    place: int
    """Of the first of them."""


class Offspring(Struct):
    shown: list[str]
    folded: list[Fold]
    next: int


async def glimpse_of(store: Store, task_id: str) -> Glimpse:
    return msgspec.convert(await store.call("glimpse", task_id), Glimpse)


async def offspring_of(store: Store, task_id: str, first: int, folds: bool) -> Offspring:
    return msgspec.convert(await store.call("offspring", task_id, first, folds), Offspring)


async def excerpt_of(store: Store, task_id: str, most: int) -> tuple[str, int]:
    return msgspec.convert(await store.call("excerpt", task_id, most), tuple[str, int])


async def wiring_of(store: Store, task_ids: list[str]) -> tuple[Pairs, Pairs]:
    """Handoffs and calls, each from one queue to another."""
    return msgspec.convert(await store.call("wiring", task_ids), tuple[Pairs, Pairs])
