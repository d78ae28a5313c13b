"""Takes in the tasks that producers add to the app's Redis stream, each once and in order."""

import asyncio
import logging
from contextlib import aclosing
from functools import partial
from hashlib import sha256
from typing import Any

from pydantic import ValidationError

from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.submission import Submission, request_for
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.batches import Outage
from reach_fabric.fabric.store.link import settle
from reach_fabric.fabric.store.refusals import error_for, is_trouble
from reach_fabric.fabric.store.stream import Entry, first_entries
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import explain

logger = logging.getLogger("reach_fabric")

_PASSING = ("full", "no_app", "broken")
"""Refusals that say nothing against the entry."""
_PAUSE = 1


class StreamIntake:
    def __init__(self, session: Session) -> None:
        self._session, self._store, self._fabric = session, session.store, Fabric(session)

    async def take_forever(self) -> None:
        async with aclosing(first_entries(self._store.link.url, self._store.app)) as heads:
            async for entries in heads:
                if not await self._take(entries):
                    await asyncio.sleep(_PAUSE)

    async def _take(self, entries: list[Entry]) -> bool:
        """False if the first that is left must wait."""
        verdicts = await asyncio.gather(*map(self._offer, entries))
        for (entry_id, _), verdict in zip(entries, verdicts, strict=True):
            if is_trouble(verdict):
                if isinstance(verdict, Outage) or verdict["refused"] in _PASSING:
                    return False
                await self._turn_away(entry_id, str(await error_for(verdict, self._store.link)))
        return True

    def _offer(self, entry: Entry) -> asyncio.Future[Any]:
        entry_id, fields = entry
        try:
            if b"task" not in fields:
                raise Rejected("an entry needs the field `task`, with the JSON of one")
            envelope = request_for(
                self._fabric, Submission.model_validate_json(fields[b"task"]), fields
            ).envelope
        except ValidationError as error:
            return self._turn_away(entry_id, explain(error))
        except Rejected as error:
            return self._turn_away(entry_id, str(error))
        envelope.id = sha256(f"{self._store.app}:{entry_id}".encode()).hexdigest()[:32]
        verdict = self._session.loop.create_future()
        self._store.link.send(("take_in", entry_id, envelope), partial(settle, verdict), envelope)
        return verdict

    def _turn_away(self, entry_id: str, reason: str) -> asyncio.Future[Any]:
        def report(verdict: asyncio.Future[Any]) -> None:
            if not verdict.cancelled() and verdict.result() is True:
                logger.warning("entry %s of the stream was refused: %s", entry_id, reason)

        verdict = self._store.link.call(("turn_away", entry_id, reason))
        verdict.add_done_callback(report)
        return verdict
