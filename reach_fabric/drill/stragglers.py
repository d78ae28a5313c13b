"""Tasks with no receipt. The store's word is taken that one failed or still waits, never that it ran."""

import asyncio
import time
from contextlib import suppress

from reach_fabric.drill.audit import Audit
from reach_fabric.drill.evidence import Accepted
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.protocols.address import CHANNEL, PERSON, TOPIC
from reach_fabric.protocols.errors import Rejected, TaskGone
from reach_fabric.protocols.events import Status

_LONGEST_CHAIN = 1000


class Stragglers:
    def __init__(self, fabric: Fabric, audit: Audit) -> None:
        self._fabric, self._audit = fabric, audit

    async def look_up(self, older_than: float) -> None:
        await asyncio.gather(*map(self._look_up, self._audit.open_tasks(time.monotonic() - older_than)))

    async def _look_up(self, task_id: str) -> None:
        task = self._fabric.task(task_id)
        with suppress(TaskGone, Rejected):
            status = await task.status()
            if status.state == "failed" and await self._is_routers_try(status):
                self._audit.end(task_id, "rerouted")
            elif status.state in ("failed", "cancelled"):
                self._audit.end(task_id, status.state, status.last_error or "")
            elif status.state == "done" and status.address.startswith(TOPIC):
                for copy in (await task.tree()).children:
                    self._audit.accept(Accepted(copy.status.id, copy.status.first_address))
                self._audit.end(task_id, "published")
            elif status.state == "done" and status.key and not status.started_at:
                self._audit.end(task_id, "received")

    async def note_who_rests(self) -> None:
        async def note(task_id: str) -> None:
            with suppress(TaskGone):
                if await self._waits_by_choice(await self._fabric.task(task_id).status()):
                    self._audit.rest(task_id)

        await asyncio.gather(*map(note, self._audit.open_tasks(time.monotonic())))

    async def _is_routers_try(self, status: Status) -> bool:
        """The router takes a send back from a channel that is down, and its message goes on."""
        if not (status.first_address.startswith(CHANNEL) and status.parent_id):
            return False
        return (await self._fabric.task(status.parent_id).status()).address.startswith(PERSON)

    async def close_books(self, awaited: set[str], young_since: float) -> None:
        """Say of each open task whether it is lost. Callers still wait for the `awaited`."""
        old = set(self._audit.open_tasks(young_since))
        still_open = set(self._audit.open_tasks(time.monotonic()))
        for task_id in awaited - still_open:
            self._audit.end(task_id, "lost", "it ended, and its caller was never told")
        for task_id in still_open - old:
            self._audit.end(task_id, "unfinished")
        await asyncio.gather(*map(self._close, old))

    async def _close(self, task_id: str) -> None:
        try:
            status = await self._fabric.task(task_id).status()
        except TaskGone:
            return self._audit.end(task_id, "lost", "it was accepted, and is not in the store")
        if await self._waits_by_choice(status):
            return self._audit.end(task_id, "unfinished")
        why = (
            "it is done, and its tells never arrived"
            if status.state == "done"
            else f"it is still {status.state}"
        )
        return self._audit.end(task_id, "lost", why)

    async def _waits_by_choice(self, status: Status) -> bool:
        """For a time to come or a message, or for a task that does."""
        for _ in range(_LONGEST_CHAIN):
            if any(wait.kind in ("timer", "mail", "signal") for wait in status.waiting_for):
                return True
            other = next((wait.task_id for wait in status.waiting_for if wait.task_id), None)
            if not other:
                break
            try:
                status = await self._fabric.task(other).status()
            except TaskGone:
                break
        return False
