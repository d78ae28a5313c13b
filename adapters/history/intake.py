"""One batch on its way from Redis to the files."""

import asyncio
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Sequence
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
_CONNECTIONS = 8
"""A busy Redis moves only so many bytes for each connection in each turn of its loop."""


async def _in_parallel(backlog: Backlog, take: Callable[[Reader, int], Awaitable[None]], count: int) -> None:
    pages = range(0, count, _PAGE)
    left = iter(pages)

    async def keep_taking() -> None:
        async with backlog.reading() as reader:
            for first in left:
                await take(reader, first)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in pages[:_CONNECTIONS]:
                group.create_task(keep_taking())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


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
        late: dict[int, list[Logged]] = {}
        adopted: list[str] = []

        async def take_logged(reader: Reader, first: int) -> None:
            page = await reader.logged(first, min(_PAGE, batch.entries - first))
            late[first] = [entry for entry in page if entry.late]
            for entry in page:
                if entry.erased:
                    self._erased[entry.erased] = max(entry.at, self._erased.get(entry.erased, 0))
            self.spool.add([event_row(entry) for entry in page if entry.event and not entry.late])
            await self._take_ends(reader, [entry for entry in page if entry.ended])

        async def take_trees(reader: Reader, first: int) -> None:
            roots = await reader.roots(await backlog.tree_ids(first, _PAGE))
            await self._take_ends(
                reader, [root for root in roots if root.archived != root.seq and not root.own]
            )
            adopted.extend(root.id for root in roots if _has_unlogged(root))

        await _in_parallel(backlog, take_logged, batch.entries)
        await _in_parallel(backlog, take_trees, batch.trees)
        await backlog.adopt(adopted)
        self._late += (entry for first in sorted(late) for entry in late[first])
        return bool(adopted)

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
