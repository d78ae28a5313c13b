"""The messages of the `inbox` channel."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.store import Store


class Placing(Struct):
    id: str
    person: str
    channel: str
    keep: int
    lifetime: int


class Item(Struct):
    id: str
    channel: str
    at: int
    cursor: int
    body: str
    read: int | None = None


class Page(Struct, array_like=True):
    items: list[Item]
    has_more: bool
    unread: int


async def put(store: Store, claim: tuple[str, int], placing: Placing, body: str) -> None:
    await store.call("in_app_put", *claim, placing, body)


async def page(store: Store, person: str, before: int | None, most: int, only_unread: bool) -> Page:
    found = await store.call("in_app_page", person, before is not None and before, most, only_unread)
    return msgspec.convert(found, Page)


async def mark_read(store: Store, person: str, ids: Sequence[str] | None) -> int:
    return int(await store.call("in_app_read", person, ids is not None and ids))
