"""One batch on its way from Redis to the files."""

import shutil
import tempfile
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from reach_fabric.adapters.history import upkeep
from reach_fabric.adapters.history.convert import add_result, event_row, may_be_unsent, task_row
from reach_fabric.adapters.history.late import late_rows
from reach_fabric.fabric.history.archive import Archive, spooled
from reach_fabric.fabric.history.files import Files
from reach_fabric.fabric.history.parts import current
from reach_fabric.fabric.history.rows import Row
from reach_fabric.fabric.history.spool import Spool
from reach_fabric.fabric.store.archive import Backlog, Batch, End, Logged, Reader, Root, tombstone
from reach_fabric.fabric.store.store import Store

_PAGE = 2000
"""Reading so many keeps Redis for about a millisecond."""


def _has_unlogged(root: Root) -> bool:
    """An earlier version stored it, or it ran while history was off."""
    return root.archived_tasks + (root.archived is None) < root.tasks or bool(
        root.ledgers and not root.tried_on
    )


class Intake:
    def __init__(self, store: Store, files: Files) -> None:
        self._store, self._folder = store, Path(tempfile.mkdtemp(prefix=files.scratch_prefix))
        self.spool = Spool(self._folder)
        self._late: list[Logged] = []
        self._erased: dict[str, int] = {}

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    async def read(self, backlog: Backlog, batch: Batch) -> bool:
        """Returns whether that has put more in the log."""
        has_adopted = False
        async with backlog.reading() as reader:
            for first in range(0, batch.entries, _PAGE):
                await self._take_logged(reader, await reader.logged(first, min(_PAGE, batch.entries - first)))
            for first in range(0, batch.trees, _PAGE):
                roots = await reader.roots(await backlog.tree_ids(first, _PAGE))
                await self._take_ends(reader, [r for r in roots if r.archived != r.seq and not r.own])
                if unlogged := [root.id for root in roots if _has_unlogged(root)]:
                    await backlog.adopt(unlogged)
                    has_adopted = True
        return has_adopted

    async def _take_logged(self, reader: Reader, page: list[Logged]) -> None:
        self._late += (entry for entry in page if entry.late)
        self._erased |= {entry.erased: entry.at for entry in page if entry.erased}
        self.spool.add([event_row(entry) for entry in page if entry.event and not entry.late])
        await self._take_ends(reader, [entry for entry in page if entry.ended])

    async def _take_ends(self, reader: Reader, ends: Sequence[End]) -> None:
        rows = list(map(task_row, ends))
        unsent = [row for row, end in zip(rows, ends, strict=True) if not row.channel and may_be_unsent(end)]
        for row, result in zip(unsent, await reader.results([row.task_id for row in unsent]), strict=True):
            add_result(row, result)
        self.spool.add(rows)

    def write(self, archive: Archive, batch: Batch) -> list[Row]:
        """Blocks. Returns the delivery events that came late."""
        late = []
        if self.spool.count or self._late:
            with archive.files.duckdb(threads=1) as db:
                if self._late:
                    parts = current(
                        p for p in archive.stored() if (p.series, p.first) != (batch.series, batch.number)
                    )

                    def source(since: date, until: date) -> str:
                        stored = archive.source([part for part in parts if since <= part.day <= until])
                        fresh = [spooled(path) for day, path in self.spool.paths() if since <= day <= until]
                        return " UNION ALL BY NAME ".join([stored, *fresh])

                    late = late_rows(db, source, self._late)
                    for row in late:
                        if row.person and tombstone(self._store, row.person) in self._erased:
                            row.person = None
                    self.spool.add(late)
                archive.write_batch(db, self.spool, batch.series, batch.number)
        if self._erased:
            upkeep.erase(archive, self._store.link.prefix, self._erased)
        return [row for row in late if row.kind == "delivery"]
