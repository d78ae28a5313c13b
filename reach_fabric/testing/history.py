"""The archiver of `app.test`. It takes rows from Redis as usual, but writes them only on request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from reach_fabric.adapters.history.archiver import LARGEST_BATCH, Archiver
from reach_fabric.adapters.history.intake import Intake
from reach_fabric.fabric.history.client import flushers
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.archive import Batch, progress_of


class LazyArchiver(Archiver):
    """So a test that never looks at history never imports DuckDB."""

    _kept: tuple[Intake, Batch] | None = None

    async def make_way(self) -> None:
        """Before the clock moves, so that what is old by then can be trimmed."""
        if self._session.settings.history.enabled and (await progress_of(self._session.store)).waiting:
            async with self._leased():
                await super()._move_all()

    async def _move_batch(self) -> bool:
        batch = await self._backlog.begin(LARGEST_BATCH, self._least_number or 0)
        intake = self._kept[0] if self._kept else Intake(self._session.store, self._archive.files)
        self._kept, before = (intake, batch), intake.spool.count
        has_adopted = await intake.read(self._backlog, batch)
        await self._backlog.end(intake.spool.count - before)
        return batch.is_whole and not has_adopted

    async def _move_all(self) -> None:
        await super()._move_all()
        if self._kept:
            await self._write(*self._kept)
            self.discard()

    async def _tidy(self) -> None:
        """A merged file must not cover the number of a batch that is still kept."""
        if not self._kept:
            await super()._tidy()

    def discard(self) -> None:
        if self._kept:
            self._kept[0].close()
            self._kept = None


@asynccontextmanager
async def archiving(session: Session) -> AsyncIterator[LazyArchiver]:
    archiver, stopping = LazyArchiver(session), asyncio.Event()
    running, flushers[session] = asyncio.create_task(archiver.run(stopping)), archiver.flush
    try:
        yield archiver
    finally:
        del flushers[session]
        stopping.set()
        running.cancel()
        await asyncio.wait([running])
        archiver.discard()
