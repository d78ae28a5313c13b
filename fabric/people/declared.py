"""The people whom the config lists, in a directory that also changes at run time.

A record remembers what the config last said of its person. A deploy applies only what the config has changed
since, so all that was done at run time stays.
"""

import logging
from collections.abc import Mapping, Sequence

from msgspec import Struct, json

from reach_fabric.fabric.people.details import Details, decode_details
from reach_fabric.fabric.people.editor import belongs_to, changes_anything, taken_aliases, write_of
from reach_fabric.fabric.people.reading import Reader
from reach_fabric.fabric.store.people import PAGE, Directory, Record, Write
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.config import Config
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.section import config_fault

logger = logging.getLogger("reach_fabric")


class Declaration(Struct, frozen=True, omit_defaults=True):
    details: Details = Details()
    unsubscribed: tuple[str, ...] = ()


Declared = Mapping[str, Declaration]


def declared_people(config: Config, settings: Settings) -> Declared:
    """Raises `ConfigError`."""
    reader, declared, owners = Reader(settings, keeps_references=True), {}, dict[str, str]()
    for person_id, profile in config.people.items():
        try:
            patch = reader.profile(profile)
        except ValueError as error:
            raise config_fault(config.origin, (), f"people.{person_id}.{error}") from None
        declared[person_id] = Declaration(patch.apply(Details()), patch.unsubscribed)
        for alias in declared[person_id].details.bound:
            if (owner := owners.setdefault(alias, person_id)) != person_id:
                kind = alias.partition(":")[0]
                rule = f"has the same {kind} address or alias as {owner!r}, and each belongs to one person"
                raise config_fault(config.origin, ("people", person_id), rule)
    return declared


class Enrolment:
    """It reads only the people whom this config or the last one lists."""

    def __init__(self, directory: Directory, declared: Declared, *, replaces: bool) -> None:
        """If it `replaces` the last config, those whom only that one listed are removed."""
        self._directory, self._declared, self._replaces = directory, declared, replaces
        self._erased: list[str] = []

    async def check(self) -> list[list[Write]]:
        """What there is to write, in groups that each stand alone. Raises `ConfigError`."""
        listed = await self._directory.listed() if self._replaces else []
        records = await self._directory.records(list({*self._declared, *listed}))
        self._erased = sorted(person_id for person_id, record in records.items() if record.erased)
        writes = {
            person_id: write
            for person_id, record in records.items()
            if not record.erased and changes_anything(write := self._write(person_id, record), record)
        }
        await self._drop_lost_aliases(writes, records)
        traders = set[str]()
        for claimant, alias, owner in await taken_aliases(self._directory, list(writes.values()), records):
            if owner not in writes or alias in writes[owner].aliases:
                raise ConfigError(f"the config's people.{claimant}: {belongs_to(alias, owner)}")
            traders |= {claimant, owner}
        others = [write for write in writes.values() if write.id not in traders]
        groups = [others[first : first + PAGE] for first in range(0, len(others), PAGE)]
        return [[writes[person_id] for person_id in traders], *groups] if traders else groups

    async def known_among(self, ids: Sequence[str]) -> list[str]:
        """Those whom the app may name though the config does not. An erasure must not stop its start."""
        records = await self._directory.records(ids)
        return [
            person_id
            for person_id, record in records.items()
            if record.erased or (record.exists and (record.kept or not self._replaces))
        ]

    async def _drop_lost_aliases(self, writes: dict[str, Write], records: Mapping[str, Record]) -> None:
        """Whoever is listed again gets back their run-time aliases, but for those with a new owner."""
        returning = [w for w in writes.values() if records[w.id].removed and not w.removed]
        if not returning:
            return
        declared = {alias for declaration in self._declared.values() for alias in declaration.details.bound}
        taken = declared | {alias for _, alias, _ in await taken_aliases(self._directory, returning, records)}
        for write in returning:
            lost = taken.intersection(write.aliases).difference(self._declared[write.id].details.bound)
            details = decode_details(write.details).without(lost)
            write.details, write.aliases = json.encode(details).decode(), details.bound
            taken.update(write.aliases)

    def _write(self, person_id: str, record: Record) -> Write:
        details, new = decode_details(record.details), self._declared.get(person_id)
        if new is None:
            write = write_of(person_id, record, details)
            if record.kept:
                write.declared = None
            else:
                write.removed, write.aliases, write.declared = True, (), record.declared
            return write
        old = json.decode(record.declared or "{}", type=Declaration)
        unsubscribe = [entry for entry in new.unsubscribed if entry not in old.unsubscribed]
        try:
            write = write_of(person_id, record, details.following(old.details, new.details), unsubscribe)
        except ValueError as error:
            raise ConfigError(f"the config's people.{person_id}.{error}") from None
        write.declared = json.encode(new).decode()
        return write

    async def store(self) -> None:
        is_stored = False
        while not is_stored:
            groups = await self.check()
            is_stored = all(
                [await self._directory.write(group, "config", needs_room=False) for group in groups]
            )
        if self._erased:
            logger.warning(
                "The config still lists people who were erased, and they stay so: %s. Take them out of it.",
                ", ".join(self._erased),
            )
