"""The directory's operations, typed. lua/ops/people.lua and erase.lua state their contracts."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.batches import Outage
from reach_fabric.fabric.store.script import WRITES
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.errors import Unconfirmed

PAGE = 200
"""People in one operation."""
MOST_UNSUBSCRIBES = 500


class Record(Struct, frozen=True):
    details: str = "{}"
    revision: int = 0
    aliases: tuple[str, ...] = ()
    unsubscribed: tuple[str, ...] = ()
    suppressed: tuple[tuple[str, str, str], ...] = ()
    """Channel, address and reason."""
    declared: str | None = None
    """What the config last said of them."""
    kept: bool = False
    """They were added at run time, so they stay whatever the config lists."""
    removed: bool = False
    erased: bool = False
    active: int = 0
    added: int = 0
    """These two are 0 if they are not known."""

    @property
    def exists(self) -> bool:
        return bool(self.revision) and not self.removed


class Write(Struct, omit_defaults=True):
    id: str
    revision: int
    """That of the record which this replaces."""
    details: str
    aliases: tuple[str, ...]
    unsubscribe: tuple[str, ...] = ()
    updated: str | None = None
    """The fields that changed, for the history."""
    declared: str | None = None
    kept: bool = False
    removed: bool = False
    restores: bool = False
    """It may bring an erased id back."""
    active: int | None = None
    """A later time of activity, or 0 to forget it."""


_NOBODY = Record()


def _record(found: Any) -> Record:
    return msgspec.convert(found, Record) if found else _NOBODY


@contextmanager
def repeated_as(whole: Callable[[], Any]) -> Iterator[None]:
    """For a change of several operations, of which to repeat the last would not be enough."""
    try:
        yield
    except Unconfirmed as error:
        error.repeat = whole
        raise


class Directory:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def _call(self, *operation: Any) -> Any:
        verdict = await self._store.link.call(operation)
        if isinstance(verdict, Outage) and verdict.sent and operation[0] in WRITES:
            message = f"{verdict.message}, so it is not known whether this was stored. It is safe to repeat."
            raise Unconfirmed(message, "", lambda: self._call(*operation))
        return await self._store.check(verdict)

    async def read(self, person_id: str) -> Record | None:
        found = await self._call("person", person_id)
        return _record(found) if found else None

    async def find(self, alias: str) -> tuple[str, Record] | None:
        found = await self._call("person_with", alias)
        return (found[0], _record(found[1])) if found else None

    async def _paged(self, name: str, items: Sequence[str]) -> list[Any]:
        found: list[Any] = []
        for first in range(0, len(items), PAGE):
            found += await self._call(name, items[first : first + PAGE])
        return found

    async def records(self, ids: Sequence[str]) -> dict[str, Record]:
        """Also of those who are unknown, removed or erased."""
        return dict(zip(ids, map(_record, await self._paged("people_records", ids)), strict=True))

    async def owners(self, aliases: Sequence[str]) -> dict[str, str]:
        found = zip(aliases, await self._paged("alias_owners", aliases), strict=True)
        return {alias: owner for alias, owner in found if owner}

    async def write(self, writes: Sequence[Write], reason: str, *, needs_room: bool) -> bool:
        """False, with nothing written, if a record or an alias has changed since it was read."""
        return bool(await self._call("write_people", writes, reason, needs_room))

    async def listed(self) -> list[str]:
        return list({person_id async for page in self._scan("listed_people") for person_id in page})

    async def everyone(self) -> AsyncIterator[tuple[str, Record]]:
        async for page in self._scan("people_page"):
            for person_id, found in page:
                yield person_id, _record(found)

    async def _scan(self, name: str, *more: Any) -> AsyncIterator[Any]:
        cursor = None
        while cursor != "0":
            cursor, page = await self._call(name, cursor or "0", *more)
            yield page

    async def count(self) -> int:
        return int(await self._call("count_people"))

    async def set_consent(self, person_id: str, channel: str, intent: str, reason: str, agrees: bool) -> bool:
        return bool(
            await self._call("set_consent", person_id, [channel, intent], reason, agrees, MOST_UNSUBSCRIBES)
        )

    async def set_suppressed(
        self, person_id: str, channel: str, address: str, reason: str, dead: bool
    ) -> bool:
        return bool(await self._call("set_suppressed", person_id, channel, address, reason, dead))

    async def mark_active(self, ids: Sequence[str], at: int | None) -> None:
        for first in range(0, len(ids), PAGE):
            await self._call("mark_active", ids[first : first + PAGE], at or False)

    async def now(self) -> int:
        return await self._store.now()

    async def history(self, person_id: str) -> list[tuple[int, Any, str, str]]:
        return list(await self._call("person_history", person_id))

    async def holdings(self, person_id: str) -> dict[str, Any]:
        return dict(await self._call("person_holdings", person_id))

    async def mail(self, person_id: str) -> list[dict[str, Any]]:
        return list(
            {
                task["id"]: task async for page in self._scan("person_mail", person_id) for task in page
            }.values()
        )

    async def refused_entries(self, person_id: str) -> list[dict[str, str]]:
        return [
            {name: unquote(value) for name, value in entry.items()}
            async for page in self._scan("person_refused", person_id)
            for entry in page
        ]

    async def erase(self, ids: Sequence[str]) -> int:
        """Returns how many tasks it blanked."""
        await self._erase_records(ids)
        count = sum([count async for count in self._scan("erase_mail", ids)])
        async for _ in self._scan("erase_refused", ids):
            pass
        # Until their tasks were stopped, those could still write.
        await self._erase_records(ids)
        return count

    async def _erase_records(self, ids: Sequence[str]) -> None:
        for first in range(0, len(ids), PAGE):
            await self._call("erase_people", ids[first : first + PAGE])
