"""The order in which a handler learns of its subtasks' ends.

The store numbers every end. They are given to the handler in that order and one at a time, each after
its branches have reacted to the last, so that a race has the same winners on a first run and a rerun.
"""

import asyncio
import contextvars
import heapq
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from reach_fabric.fabric.host.slots import Activity
from reach_fabric.fabric.store.records import JournalEntry

QUIET_TURNS, MOST_TURNS = 3, 50
"""A wake-up reaches a joining task within two turns of the event loop. A busy branch is not waited for."""
PATIENCE = 1.0
"""Seconds for which a later end is held, in case a working branch is about to ask for an earlier one."""
RECHECK = 0.005


class Pacer:
    """One callback for each turn of the event loop serves all of a host's pausing replays."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._context = loop, contextvars.Context()
        self._turns: list[Callable[[], bool]] = []
        self._is_due = False

    def each_turn(self, take_turn: Callable[[], bool]) -> None:
        """Call it for as long as it returns True."""
        self._turns.append(take_turn)
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._turn, context=self._context)

    def _turn(self) -> None:
        turns, self._turns = self._turns, []
        going_on = [take_turn for take_turn in turns if take_turn()]
        self._turns += going_on
        self._is_due = bool(self._turns)
        if self._is_due:
            self._loop.call_soon(self._turn, context=self._context)


class Replay:
    def __init__(self, activity: Activity, pacer: Pacer, earlier: Sequence[JournalEntry]) -> None:
        self._pacer = pacer
        self.awaited: dict[str, list[asyncio.Future[Any]]] = {}
        self._activity, self._loop = activity, activity.slots.loop
        self._stored = deque(
            sorted((entry.seq, entry.id) for entry in earlier if entry.seq and not entry.void)
        )
        self._arrived: list[tuple[int, int, str, Any]] = []
        self._arrivals = 0
        self._is_pausing = False
        self._held_since: float | None = None

    def has_caught_up(self) -> bool:
        """Whether the handler is idle, with nothing that has already happened still to reach it."""
        if self._arrived or self._is_pausing or not self._activity.is_idle():
            return False
        return not any(child_id in self.awaited for _, child_id in self._stored)

    def arrive(self, seq: int, child_id: str, outcome: Any) -> None:
        self._arrivals += 1
        heapq.heappush(self._arrived, (seq, self._arrivals, child_id, outcome))
        self.go_on()

    def go_on(self) -> None:
        arrived = self._arrived
        while arrived and not self._is_pausing:
            if self._stored and not self._is_turn_of(arrived[0][0]):
                return
            _, _, child_id, outcome = heapq.heappop(arrived)
            futures = self.awaited.pop(child_id, None)
            if futures:
                for future in futures:
                    if not future.done():
                        future.set_result(outcome)
                if self.awaited:
                    self.pause()

    def pause(self) -> None:
        """Give the handler's branches time to react."""
        if not self._is_pausing:
            self._is_pausing = True
            self._steps, self._quiet_turns, self._turns = self._activity.steps, 0, 0
            self._pacer.each_turn(self._take_turn)

    def _take_turn(self) -> bool:
        """Returns whether the pause goes on."""
        activity = self._activity
        if activity.is_queued:
            self._loop.call_later(RECHECK, self._pacer.each_turn, self._take_turn)
            return False
        self._turns += 1
        if activity.steps == self._steps:
            self._quiet_turns += 1
        else:
            self._steps, self._quiet_turns = activity.steps, 0
        if self._quiet_turns < QUIET_TURNS and self._turns < MOST_TURNS:
            return True
        self._resume()
        return False

    def _resume(self) -> None:
        self._is_pausing = False
        self.go_on()

    def _is_turn_of(self, seq: int) -> bool:
        stored = self._stored
        while stored and stored[0][0] < seq:
            if stored[0][1] in self.awaited:
                return False
            if not self._activity.is_idle():
                self._held_since = self._held_since or self._loop.time()
                if self._loop.time() - self._held_since < PATIENCE and not self._activity.is_over:
                    self._is_pausing = True
                    self._loop.call_later(RECHECK, self._resume)
                    return False
            stored.popleft()
        if stored and stored[0][0] == seq:
            stored.popleft()
        self._held_since = None
        return True
