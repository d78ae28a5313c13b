"""`fabric.people`."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from msgspec.structs import replace

from reach_fabric.fabric.history.client import rows_of_person
from reach_fabric.fabric.people.dates import DateOrder
from reach_fabric.fabric.people.details import Details, Patch, decode_details, heirs_of
from reach_fabric.fabric.people.editor import Records, addition, edit, patched, write_of
from reach_fabric.fabric.people.export import export_of
from reach_fabric.fabric.people.lookup import Lookup, checked_id, rejecting
from reach_fabric.fabric.people.reading import ACTIVE_AT, activity_time
from reach_fabric.fabric.people.unread import drop_unread_about, unread_about
from reach_fabric.fabric.store.people import Write, repeated_as
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.people import Person
from reach_fabric.protocols.wording import clip

if TYPE_CHECKING:
    from reach_fabric.fabric.people.importing import ImportReport

_LONGEST_REASON = 300


class Fields(TypedDict, total=False):
    """None clears a field, or one entry of `addresses` or `preferences`."""

    name: str | None
    addresses: Mapping[str, str | None]
    aliases: Sequence[str]
    preferences: Mapping[str, Sequence[str] | None]
    timezone: str | None
    language: str | None
    tags: Sequence[str] | None
    test: bool
    unsubscribed: Sequence[str]
    active_at: datetime | date | str | None


class ImportOptions(TypedDict, total=False):
    columns: Mapping[str, str | None]
    skip_bad: bool
    check_only: bool
    encoding: str
    date_order: DateOrder | None


class _Unknown(Exception):
    """Holds the id."""


class People(Lookup):
    """The app's directory. A change is safe to repeat. Bad input is `Rejected`, with nothing changed."""

    async def _edit(self, ids: list[str], plan: Callable[[Records], list[Write]], reason: str) -> bool:
        try:
            with rejecting(PERSON + ids[0]), repeated_as(lambda: self._edit(ids, plan, reason)):
                return await edit(self._directory, ids, plan, clip(reason, _LONGEST_REASON))
        except _Unknown as unknown:
            person_id = str(unknown)
        raise await self._unknown(person_id)

    async def _patch(self, person_id: str, fields: Mapping[str, Any]) -> Patch:
        now = await self._directory.now() if ACTIVE_AT in fields else 0
        with rejecting(PERSON + checked_id(person_id)):
            return self._reader.fields(fields, now)

    async def _change(self, person_id: str, change: Callable[[Details], Details], reason: str) -> bool:
        def plan(records: Records) -> list[Write]:
            return [write_of(person_id, records[person_id], change(_details(records, person_id)))]

        return await self._edit([checked_id(person_id)], plan, reason)

    async def add(self, person_id: str, /, *, reason: str = "", **fields: Unpack[Fields]) -> Person:
        """Make a person, or update one. They stay whatever the config lists."""
        patch = await self._patch(person_id, fields)

        def plan(records: Records) -> list[Write]:
            write = addition(person_id, records[person_id], patch)
            write.restores = records[person_id].erased
            return [write]

        await self._edit([person_id], plan, reason)
        return await self._require(person_id)

    async def update(self, person_id: str, /, *, reason: str = "", **fields: Unpack[Fields]) -> Person:
        """Change the fields given. Addresses and preferences change by entry, and aliases are added."""
        patch = await self._patch(person_id, fields)

        def plan(records: Records) -> list[Write]:
            return [patched(person_id, records[person_id], _details(records, person_id), patch)]

        await self._edit([person_id], plan, reason)
        return await self._require(person_id)

    async def mark_active(self, *person_ids: str, at: datetime | date | str | None = None) -> None:
        """Say that they were active now, or at an earlier time. The latest time counts."""
        ids = [checked_id(person_id) for person_id in person_ids]
        with rejecting():
            when = None if at is None else activity_time(at, await self._directory.now())
        for person_id, record in (await self._directory.records(ids)).items():
            if not record.exists:
                raise await self._unknown(person_id)
        with repeated_as(lambda: self.mark_active(*ids, at=at)):
            await self._directory.mark_active(ids, when)

    async def bind(self, person_id: str, alias: str, *, reason: str = "") -> bool:
        """Give them one more name to be found by. It must be nobody else's."""
        alias = self._alias(alias)
        return await self._change(person_id, lambda details: _with_alias(details, alias), reason)

    async def unbind(self, person_id: str, alias: str, *, reason: str = "") -> bool:
        """Take an alias from them, and with it any address that it stands for."""
        alias = self._alias(alias)
        return await self._change(person_id, lambda details: details.without([alias]), reason)

    async def rebind(self, alias: str, *, old: str, new: str, reason: str = "") -> bool:
        """Unbind an alias from `old` and bind it to `new`, in one step. An address stays an address."""
        alias = self._alias(alias)

        def plan(records: Records) -> list[Write]:
            giver, taker = _details(records, old), _details(records, new)
            if alias in taker.bound:
                return []
            if alias not in giver.bound:
                raise ValueError(f"{alias} is not bound to them")
            moved = {key: found for key, found in giver.addresses.items() if found.alias == alias}
            # An address that this one replaces still names them.
            for key in moved.keys() & taker.addresses.keys():
                taker = replace(taker, aliases=(*taker.aliases, taker.addresses[key].alias))
            taker = _with_alias(replace(taker, addresses=taker.addresses | moved), alias)
            return [write_of(old, records[old], giver.without([alias])), write_of(new, records[new], taker)]

        return await self._edit([checked_id(old), checked_id(new)], plan, reason)

    async def unsubscribe(
        self, person_id: str, channel: str | None = None, intent: str | None = None, *, reason: str = ""
    ) -> bool:
        """Send them nothing more on a channel or kind of channel, of an intent, or both. None means any."""
        return await self._set_consent(person_id, channel, intent, reason, agrees=False)

    async def resubscribe(
        self, person_id: str, channel: str | None = None, intent: str | None = None, *, reason: str = ""
    ) -> bool:
        """Undo the unsubscribe that had these same arguments, and no other."""
        return await self._set_consent(person_id, channel, intent, reason, agrees=True)

    async def _set_consent(
        self, person_id: str, channel: str | None, intent: str | None, reason: str, *, agrees: bool
    ) -> bool:
        with rejecting():
            where, what = self._reader.consent(channel, intent)
        keys, reason = self._with_former(where) if agrees else [where], clip(reason, _LONGEST_REASON)
        return any(
            [
                await self._directory.set_consent(checked_id(person_id), key, what, reason, agrees)
                for key in keys
            ]
        )

    def _with_former(self, channel: str) -> list[str]:
        """The channel, and those whose place it took."""
        settings = self._session.settings
        return [channel, *(former for former in settings.heirs if channel in heirs_of(former, settings))]

    async def suppress(
        self, person_id: str, channel: str, *, address: str | None = None, reason: str = ""
    ) -> bool:
        """Mark an address as dead on a channel: their present one, unless another is given."""
        return await self._set_suppressed(person_id, channel, address, reason, dead=True)

    async def unsuppress(
        self, person_id: str, channel: str, *, address: str | None = None, reason: str = ""
    ) -> bool:
        return await self._set_suppressed(person_id, channel, address, reason, dead=False)

    async def _set_suppressed(
        self, person_id: str, channel: str, address: str | None, reason: str, *, dead: bool
    ) -> bool:
        reader, person = self._reader, await self._require(person_id)
        with rejecting(PERSON + person_id):
            key = reader.key(channel)
            channels = [
                name for name in self._session.settings.address_kinds if key in (name, reader.kinds[name])
            ]
            if address is None or address == person.addresses.get(key):
                found = {name: person.addresses[name] for name in channels if name in person.addresses}
            else:
                found = dict.fromkeys(channels, reader.address(key, address).address)
            if not found:
                raise ValueError(f"they have no address on {key}")
        if not dead:
            found = {key: address for name, address in found.items() for key in self._with_former(name)}
        reason = clip(reason, _LONGEST_REASON)
        return any(
            [await self._directory.set_suppressed(person_id, *where, reason, dead) for where in found.items()]
        )

    async def import_file(
        self, path: str | os.PathLike[str], **options: Unpack[ImportOptions]
    ) -> "ImportReport":
        """Add or update everyone in a CSV or JSON Lines file.

        A bad row raises `Rejected` before any is written, unless `skip_bad`. `columns` renames the file's
        columns, or with None leaves them out.
        """
        from reach_fabric.fabric.people.importing import Import

        with repeated_as(lambda: self.import_file(path, **options)):
            return await Import(self._directory, self._reader, path, **options).run()

    async def export(self, person_id: str) -> dict[str, Any]:
        """All that is stored about them, as plain JSON values. It reads every task in the store."""
        record = (await self._directory.records([checked_id(person_id)]))[person_id]
        if not record.revision:
            raise await self._unknown(person_id)
        person = self._person(person_id, record)
        found = await export_of(self._directory, person, record)
        # One callback can hold several people's words, so it is only named.
        if unread := await unread_about(self._session, [person]):
            found["unread_callbacks"] = [{"channel": channel, "digest": digest} for channel, digest in unread]
        return found | {"archive": await rows_of_person(self._session, person_id)}

    async def erase(self, *person_ids: str) -> int:
        """Delete all that is stored about them, and cancel their open messages.

        Returns how many messages it found. It reads every task in the store once, for any number of people.
        If it is cut off, call it again.
        """
        ids = [checked_id(person_id) for person_id in person_ids]
        records = await self._directory.records(ids)
        for person_id, record in records.items():
            if not (record.revision or record.erased):
                raise await self._unknown(person_id)
        with repeated_as(lambda: self.erase(*ids)):
            # First, while their addresses are still known.
            known = (self._person(id, record) for id, record in records.items() if record.revision)
            await drop_unread_about(self._session, known)
            return await self._directory.erase(ids) if ids else 0


def _details(records: Records, person_id: str) -> Details:
    if not records[person_id].exists:
        raise _Unknown(person_id)
    return decode_details(records[person_id].details)


def _with_alias(details: Details, alias: str) -> Details:
    return details if alias in details.bound else replace(details, aliases=(*details.aliases, alias))
