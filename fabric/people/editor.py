"""Changing people: read their records, work out new ones, and write those unless another was faster."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import json

from reach_fabric.fabric.people.details import Details, Patch, decode_details
from reach_fabric.fabric.store.people import MOST_UNSUBSCRIBES, Directory, Record, Write
from reach_fabric.protocols.people import MOST_ITEMS

Records = Mapping[str, Record]

_LOGGED_FIELDS = [name for name in Details.__struct_fields__ if name != "aliases"]


def write_of(person_id: str, record: Record, details: Details, unsubscribe: Sequence[str] = ()) -> Write:
    """Raises `ValueError` if the person would grow past the limits."""
    for name in ("addresses", "aliases", "preferences", "tags"):
        if len(getattr(details, name)) > MOST_ITEMS:
            raise ValueError(f"{name}: a person has at most {MOST_ITEMS}")
    write = Write(person_id, record.revision, json.encode(details).decode(), details.bound)
    write.unsubscribe = tuple(entry for entry in unsubscribe if entry not in record.unsubscribed)
    if write.unsubscribe and len(record.unsubscribed) + len(write.unsubscribe) > MOST_UNSUBSCRIBES:
        raise ValueError(f"unsubscribed: a person has at most {MOST_UNSUBSCRIBES}")
    write.declared, write.kept = record.declared if record.exists else None, record.kept
    if record.exists and write.details != record.details:
        before = decode_details(record.details)
        changed = (name for name in _LOGGED_FIELDS if getattr(before, name) != getattr(details, name))
        write.updated = ", ".join(changed) or None
    return write


def patched(person_id: str, record: Record, details: Details, patch: Patch) -> Write:
    write = write_of(person_id, record, patch.apply(details), patch.unsubscribed)
    # An old export must not undo what has been seen since.
    if (patch.active or 0) > record.active or (patch.active == 0 and record.active):
        write.active = patch.active
    return write


def addition(person_id: str, record: Record, patch: Patch) -> Write:
    """Makes or updates a person, who then stays whatever the config lists."""
    write = patched(person_id, record, decode_details(record.details) if record.exists else Details(), patch)
    write.kept = True
    return write


def changes_anything(write: Write, record: Record) -> bool:
    new = write.details, write.declared, write.kept, write.removed
    old = record.details, record.declared, record.kept, not record.exists
    return bool(write.unsubscribe) or write.active is not None or new != old


async def taken_aliases(
    directory: Directory, writes: Sequence[Write], records: Records
) -> list[tuple[str, str, str]]:
    """The claimant, alias and owner, wherever one of these would bind an alias that is another's."""
    claims = [(w.id, alias) for w in writes for alias in w.aliases if alias not in records[w.id].aliases]
    owners = await directory.owners([alias for _, alias in claims])
    return [
        (claimant, alias, owners[alias])
        for claimant, alias in claims
        if owners.get(alias, claimant) != claimant
    ]


def belongs_to(alias: str, owner: str) -> str:
    return f"{alias} belongs to {owner!r}. Unbind it there first, or move it with people.rebind"


async def edit(
    directory: Directory, ids: Sequence[str], plan: Callable[[Records], list[Write]], reason: str
) -> bool:
    """Write what `plan` makes of these people, all or none. Returns whether it changed anything.

    Raises `ValueError` if an alias is someone else's.
    """
    while True:
        records = await directory.records(ids)
        writes = [write for write in plan(records) if changes_anything(write, records[write.id])]
        if not writes:
            return False
        grows = any(
            len(write.details) > len(records[write.id].details) or not write.revision for write in writes
        )
        if await directory.write(writes, reason, needs_room=grows):
            return True
        after = {write.id: write.aliases for write in writes}
        for _, alias, owner in await taken_aliases(directory, writes, records):
            if alias in after.get(owner, (alias,)):
                raise ValueError(belongs_to(alias, owner))
