"""What keeps the files few, recent and free of the erased. Each function blocks, and is safe to repeat."""

import time
from collections.abc import Collection, Mapping
from datetime import date

from reach_fabric.fabric.history.archive import Archive
from reach_fabric.fabric.history.files import UNFINISHED
from reach_fabric.fabric.history.parts import FOLDER, current, folder_of, merges, with_covers
from reach_fabric.fabric.store.archive import TOMBSTONE_DIGITS

GRACE = 300
"""Seconds for which a part outlives its replacement, for the queries that have begun to read it."""


def merge(archive: Archive, days: Collection[date] | None, series: str, done: int) -> None:
    if planned := list(merges(archive.stored(days), series, done)):
        with archive.files.duckdb(threads=1) as db:
            for wider, parts in planned:
                archive.write(db, archive.source(parts), wider)


def remove_replaced(archive: Archive, days: Collection[date] | None, grace: float = GRACE) -> set[date]:
    """Returns the days that still have some."""
    replaced = [(part, cover) for part, cover in with_covers(archive.stored(days)) if part is not cover]
    is_due = {part: not grace or cover.modified + grace <= time.time() for part, cover in replaced}
    archive.files.remove(*(part.name for part in is_due if is_due[part]))
    return {part.day for part in is_due if not is_due[part]}


def expire(archive: Archive, before: date) -> None:
    """The replaced go first, or they would be read again. So do files that a killed writer left."""
    files = archive.files
    for day in sorted({part.day for part in archive.stored() if part.day < before}):
        remove_replaced(archive, [day], grace=0)
        files.remove(*(part.name for part in archive.stored([day])))
        files.remove_empty_folder(folder_of(day))
    _remove_unfinished(archive)


def _remove_unfinished(archive: Archive) -> None:
    if archive.files.is_local:
        archive.files.remove(*(name for name in archive.files.list(FOLDER) if name.endswith(UNFINISHED)))


def erase(archive: Archive, prefix: str, tombstones: Mapping[str, int]) -> None:
    """Blank people in the rows up to when each was erased. Redis keeps only a hash of their ids."""
    parts = current(archive.stored())
    with archive.files.duckdb(threads=1) as db:
        db.execute(
            f"""CREATE TABLE erased AS
            SELECT person AS id, epoch_ms(moment) AS until
            FROM (SELECT DISTINCT person FROM ({archive.source(parts)}))
            JOIN (SELECT unnest($hashes::VARCHAR[]) AS hash, unnest($moments::BIGINT[]) AS moment)
            ON hash = left(sha1($prefix || person), {TOMBSTONE_DIGITS})""",
            {"hashes": list(tombstones), "moments": list(tombstones.values()), "prefix": prefix},
        )
        for part in parts if db.execute("FROM erased LIMIT 1").fetchall() else ():
            rows = f"({archive.source([part])}) LEFT JOIN erased ON person = id"
            if db.execute(f"SELECT 1 FROM {rows} WHERE time <= until LIMIT 1").fetchall():
                blanked = f"SELECT * REPLACE (if(time <= until, NULL, person) AS person) FROM {rows}"
                archive.write(db, blanked, part._replace(version=part.version + 1))
    remove_replaced(archive, None, grace=0)
    _remove_unfinished(archive)
