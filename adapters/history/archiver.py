"""The archiver: under a lease, it writes what waits in Redis to the files, a batch at a time."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from datetime import date

from reach_fabric.adapters.history import upkeep
from reach_fabric.adapters.history.intake import Intake
from reach_fabric.adapters.history.late import for_listeners
from reach_fabric.fabric.history.archive import Archive
from reach_fabric.fabric.history.files import files_of
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.archive import Backlog, Batch, LeaseLost, progress_of
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.wording import clip

logger = logging.getLogger("reach_fabric")

LARGEST_BATCH = 100_000
"""Of trees, and of logged entries."""
_LOOK_EVERY, _LONGEST_PAUSE = 1, 15
_SURVEY_EVERY = 3_600_000
_REVIEW_PAGE = 1000


class Archiver:
    def __init__(self, session: Session) -> None:
        self._session, self._backlog, self._turn = session, Backlog(session.store), asyncio.Lock()
        self._series = ""
        self._least_number: int | None = None
        self._surveyed_at = self._tidied_at = -math.inf
        self._untidy: set[date] = set()

    @property
    def _archive(self) -> Archive:
        files = replace(files_of(self._session), scratch_prefix=f"reach-history-{self._series}-")
        return Archive(files, self._require_lease)

    def _require_lease(self) -> None:
        renewal = self._backlog.renew_lease(self._session.limits.lease)
        asyncio.run_coroutine_threadsafe(renewal, self._session.loop).result()

    async def run(self, stopping: asyncio.Event) -> None:
        pause = 0
        while not stopping.is_set():
            try:
                pause = 0 if await self._work_if_due() else _LOOK_EVERY
            except LeaseLost:
                pause = _LOOK_EVERY
            except Exception as error:
                pause = min(max(2 * pause, _LOOK_EVERY), _LONGEST_PAUSE)
                await self.report(error)
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), pause)

    async def report(self, error: Exception) -> None:
        why = clip(f"{type(error).__name__}: {error}".splitlines()[0], 300)
        logger.error(
            "history could not be archived to %s, and stays in Redis: %s", self._archive.files.root, why
        )
        with suppress(ReachError):
            await self._backlog.note_fault(why)

    async def _work_if_due(self) -> bool:
        """Returns whether more may be due at once."""
        progress, settings = await progress_of(self._session.store), self._session.settings.history
        has_waited = progress.now - progress.oldest >= settings.every * 1000
        if not settings.enabled:
            return False
        if progress.asked > progress.served:
            await self.flush()
        elif progress.waiting and (has_waited or progress.is_urgent or progress.waiting >= LARGEST_BATCH):
            async with self._leased():
                is_whole = await self._move_batch()
                await self._tidy()
            return not is_whole
        elif progress.now - self._surveyed_at >= _SURVEY_EVERY or (
            self._untidy and progress.now - self._tidied_at >= upkeep.GRACE * 1000
        ):
            async with self._leased():
                await self._tidy()
        return False

    async def flush(self) -> None:
        """Archive all that has happened so far. Raises `LeaseLost` if another archiver is at work."""
        async with self._leased():
            asked = (await progress_of(self._session.store)).asked
            await self._move_all()
            await self._tidy()
            if asked:
                await self._backlog.serve(asked)

    @asynccontextmanager
    async def _leased(self) -> AsyncIterator[None]:
        async with self._turn:
            await self._backlog.take_lease(self._session.limits.lease)
            renewing = asyncio.create_task(self._keep_lease())
            try:
                if self._least_number is None:
                    await self._take_stock()
                yield
            finally:
                renewing.cancel()
                self._backlog.give_up_lease()

    async def _keep_lease(self) -> None:
        with suppress(ReachError):
            while True:
                await asyncio.sleep(self._session.limits.lease / 4)
                await self._backlog.renew_lease(self._session.limits.lease)

    async def _take_stock(self) -> None:
        """Failures that an earlier version put under review would otherwise wait for their discarding."""
        store, first = self._session.store, 0
        while reviewed := await store.review(first, _REVIEW_PAGE):
            await self._backlog.adopt(reviewed)
            first += _REVIEW_PAGE
        self._series = series = (await progress_of(store)).series or ""
        stored = await asyncio.to_thread(self._archive.stored)
        self._least_number = max((part.last + 1 for part in stored if part.series == series), default=0)

    async def _move_all(self) -> None:
        while (await progress_of(self._session.store)).waiting and not await self._move_batch():
            pass

    async def _move_batch(self) -> bool:
        """Returns whether all is archived that had happened when it began."""
        batch = await self._backlog.begin(LARGEST_BATCH, self._least_number or 0)
        with closing(Intake(self._session.store, self._archive.files)) as intake:
            has_adopted = await intake.read(self._backlog, batch)
            await self._write(intake, batch)
            await self._backlog.end(intake.spool.count)
        return batch.is_whole and not has_adopted

    async def _write(self, intake: Intake, batch: Batch) -> None:
        late = await asyncio.to_thread(intake.write, self._archive, batch)
        await self._backlog.announce(batch.number, list(map(for_listeners, late)))
        self._untidy |= {day for day, _ in intake.spool.paths()}

    async def _tidy(self) -> None:
        """The days that were written to, and now and then all of them."""
        progress, archive = await progress_of(self._session.store), self._archive
        is_survey = progress.now - self._surveyed_at >= _SURVEY_EVERY
        days = None if is_survey else self._untidy
        if is_survey:
            oldest = max(progress.now - round(self._session.settings.history.retention * 1000), 0)
            await asyncio.to_thread(upkeep.expire, archive, instant(oldest).date())
            await asyncio.to_thread(archive.files.clear_scratch)
        await asyncio.to_thread(upkeep.merge, archive, days, self._series, progress.batch)
        self._untidy, self._tidied_at = (
            await asyncio.to_thread(upkeep.remove_replaced, archive, days),
            progress.now,
        )
        if is_survey:
            self._surveyed_at = progress.now
