"""The archiver's operations, and its bulk reads, which pass the script by."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from hashlib import sha1
from typing import Any

import msgspec
from msgspec import Struct
from redis.asyncio.connection import AbstractConnection

from reach_fabric.fabric.store.discovery import FAILURES, command, find_primary
from reach_fabric.fabric.store.location import locate
from reach_fabric.fabric.store.server import unreachable
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.errors import ReachError, Rejected
from reach_fabric.protocols.history import ArchiveStatus
from reach_fabric.protocols.identity import random_id

TOMBSTONE_DIGITS = 20
_READ_PATIENCE = 30
_CHUNK = 200


class LeaseLost(ReachError):
    """Another archiver has taken over."""


class _Code(Struct, gc=False):
    reason: str
    kind: str | None = None


class Entry(Struct, gc=False):
    """A task's record, or the part of it that was logged with its end or with an event."""

    id: str = ""
    to: str = ""
    first: str | None = None
    sender: str | None = None
    created: int = 0
    parent: str | None = None
    root: str | None = None
    trace: str | None = None
    linked: bool = False
    conversation: str | None = None
    via: str | None = None
    template: str | None = None
    variant: str | None = None
    action: str | None = None
    intent: str | None = None
    campaign: str | None = None
    arm: str | None = None
    goal: str | None = None
    cost: float | None = None
    setback: str | None = None


class End(Entry, gc=False):
    state: str = ""
    ended: int = 0
    started: int | None = None
    run: int = 0
    attempt: int = 1
    causes: tuple[_Code, ...] = ()
    tried_on: str | None = None
    spent: float = 0
    itemised: float = 0
    """How much of what its tree has spent is in some task's `cost`."""


class Root(End, gc=False):
    own: str | None = None
    seq: int = 0
    archived: int | None = None
    tasks: int = 1
    archived_tasks: int = 0
    ledgers: msgspec.Raw = msgspec.Raw()


class Logged(End, gc=False):
    """An end, unless it has an `event` or is the tombstone of someone `erased`."""

    event: str | None = None
    at: int = 0
    message: str | None = None
    channel: str | None = None
    sent_at: int | None = None
    value: float | None = None
    record: str | None = None
    late: bool = False
    erased: str | None = None


class Progress(Struct):
    now: int
    waiting: int
    oldest: int
    is_urgent: bool
    batch: int
    """The number of the next, or of the open one."""
    rows: int
    asked: int = 0
    served: int = 0
    """These two number the requests for a flush."""
    series: str | None = None
    error: str | None = None
    failures: int = 0


class Batch(Struct):
    series: str
    number: int
    trees: int
    entries: int
    is_whole: bool
    """It took all that waited when this try began."""


_decode_root, _decode_logged = msgspec.msgpack.Decoder(Root).decode, msgspec.msgpack.Decoder(Logged).decode


def tombstone(store: Store, person: str) -> str:
    return sha1((store.link.prefix + person).encode(), usedforsecurity=False).hexdigest()[:TOMBSTONE_DIGITS]


async def archive_status(store: Store) -> ArchiveStatus | None:
    found = await store.call("archive_status")
    return msgspec.convert(found, ArchiveStatus) if found else None


async def progress_of(store: Store) -> Progress:
    return msgspec.convert(await store.call("archive_progress"), Progress)


async def ask_for_flush(store: Store) -> Progress:
    return msgspec.convert(await store.call("archive_ask"), Progress)


class Backlog:
    """One archiver's hold on what waits in Redis."""

    def __init__(self, store: Store) -> None:
        self._store, self._token = store, random_id()

    async def _held(self, name: str, *more: Any) -> Any:
        if (verdict := await self._store.call(name, self._token, *more)) is False:
            raise LeaseLost
        return verdict

    async def take_lease(self, seconds: float) -> None:
        await self._held("archive_lease", round(seconds * 1000), False)

    async def renew_lease(self, seconds: float) -> None:
        await self._held("archive_lease", round(seconds * 1000), True)

    def give_up_lease(self) -> None:
        self._store.link.send(("archive_lease", self._token, False, True))

    async def begin(self, most: int, least_number: int) -> Batch:
        return msgspec.convert(await self._held("archive_begin", most, least_number), Batch)

    async def tree_ids(self, first: int, count: int) -> list[str]:
        return str(await self._held("archive_trees", first, count)).split()

    async def end(self, rows: int) -> None:
        await self._held("archive_end", rows)

    async def serve(self, asked: int) -> None:
        await self._held("archive_serve", asked)

    async def note_fault(self, text: str) -> None:
        await self._store.call("archive_fault", text)

    async def adopt(self, task_ids: Sequence[str]) -> None:
        for first in range(0, len(task_ids), _CHUNK):
            places = [(task_id, 0) for task_id in task_ids[first : first + _CHUNK]]
            while places:
                places = await self._store.call("archive_adopt", places)

    async def announce(self, batch: int, events: Sequence[dict[str, Any]]) -> None:
        for first in range(0, len(events), _CHUNK):
            await self._store.call("archive_announce", batch, first, events[first : first + _CHUNK])

    @asynccontextmanager
    async def reading(self) -> AsyncIterator["Reader"]:
        link = self._store.link
        try:
            async with asyncio.timeout(_READ_PATIENCE):
                connection = (await find_primary(locate(link.url), link.prefix)).connection
        except FAILURES as error:
            raise Rejected(unreachable(link.url, error)) from None
        try:
            yield Reader(connection, link.prefix)
        finally:
            await connection.disconnect(nowait=True)


class Reader:
    def __init__(self, connection: AbstractConnection, prefix: str) -> None:
        self._connection, self._prefix = connection, prefix

    async def _ask(self, *words: str | int) -> Any:
        async with asyncio.timeout(_READ_PATIENCE):
            return await command(self._connection, *words)

    async def _strings(self, kind: str, ids: Sequence[str]) -> list[bytes | None]:
        start = f"{self._prefix}{kind}:"
        return list(await self._ask("MGET", *[start + task_id for task_id in ids])) if ids else []

    async def roots(self, ids: Sequence[str]) -> list[Root]:
        roots = []
        for task_id, packed in zip(ids, await self._strings("task", ids), strict=True):
            if packed:
                root = _decode_root(packed)
                root.id = task_id
                roots.append(root)
        return roots

    async def results(self, ids: Sequence[str]) -> list[bytes | None]:
        return await self._strings("body", ids)

    async def logged(self, first: int, count: int) -> list[Logged]:
        page = await self._ask("LRANGE", f"{self._prefix}archive-log", first, first + count - 1)
        return list(map(_decode_logged, page))
