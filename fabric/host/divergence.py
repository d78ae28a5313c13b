"""The guard against a rerun that replaces an earlier request with a different one.

A new request to a target that still has unclaimed earlier ones is held until the handler has either
asked for those again or caught up with the past without them.
"""

import asyncio
from collections.abc import Callable, Iterable

from reach_fabric.fabric.host.replay import RECHECK, Replay
from reach_fabric.fabric.host.slots import Activity
from reach_fabric.fabric.store.link import settle
from reach_fabric.fabric.store.records import JournalEntry

GROUP_DIGITS = 8
"""A subtask's id ends with a digest of its target and of the step it was asked in."""
PATIENCE = 60.0
"""Seconds for which a working branch may still come to ask for an earlier request."""


def group_of(child_id: str) -> str:
    return child_id[-GROUP_DIGITS:]


class Unclaimed:
    """The requests of earlier runs that this run has not made again."""

    def __init__(self, activity: Activity, replay: Replay, earlier: Iterable[JournalEntry]) -> None:
        self._activity, self._replay = activity, replay
        self._groups: dict[str, dict[str, JournalEntry]] = {}
        self._decisions: dict[str, list[Callable[[list[JournalEntry]], None]]] = {}
        self.known: set[str] = set()
        """Requests that are not new although there is nothing to claim: this run's, and steps that raised."""
        for entry in earlier:
            if entry.void and entry.address.startswith("step:"):
                self.known.add(entry.id)
            else:
                self._groups.setdefault(group_of(entry.id), {})[entry.id] = entry

    @property
    def is_deciding(self) -> bool:
        return bool(self._decisions)

    def claim(self, child_id: str) -> JournalEntry | None:
        return self._groups.get(group_of(child_id), {}).pop(child_id, None)

    def beside(self, child_id: str) -> Iterable[JournalEntry]:
        """The unclaimed requests to the same target, the oldest first."""
        return self._groups.get(group_of(child_id), {}).values()

    def decide(self, child_id: str, on_dropped: Callable[[list[JournalEntry]], None]) -> None:
        """Call back with the earlier requests to the same target that this run has dropped, if any."""
        if not self._decisions:
            loop = self._activity.slots.loop
            loop.call_later(RECHECK, self._look, loop.time() + PATIENCE)
        self._decisions.setdefault(group_of(child_id), []).append(on_dropped)

    async def dropped_beside(self, child_id: str) -> list[JournalEntry]:
        decided: asyncio.Future[list[JournalEntry]] = self._activity.slots.loop.create_future()
        self.decide(child_id, lambda dropped: settle(decided, dropped))
        dropped: list[JournalEntry] = await self._activity.wait(decided)
        return dropped

    def _look(self, give_up_at: float) -> None:
        loop = self._activity.slots.loop
        cleared = [group for group in self._decisions if not self._groups[group]]
        # The branches let go now may be the ones that ask for what the others are held for.
        final = not cleared and (loop.time() > give_up_at or self._replay.has_caught_up())
        for group in list(self._decisions) if final else cleared:
            for on_dropped in self._decisions.pop(group):
                on_dropped(list(self._groups[group].values()))
        if self._decisions and not self._activity.is_over:
            loop.call_later(RECHECK, self._look, give_up_at)
