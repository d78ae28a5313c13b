"""Concurrency slots and the timeout clock, both of which only a working handler uses."""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from reach_fabric.fabric.host.branches import Branch
from reach_fabric.fabric.store.link import settle

LOOK_EVERY = 0.02
"""Seconds between looks at the working handlers: the grain of timeouts."""


class Activity:
    """One handler's use of its host."""

    # Most handlers never change these, and a class attribute costs nothing to set up.
    may_run = False
    is_over = False
    """It was stopped or has returned, so what is left of it runs with no slot."""
    needs_solitude = False
    steps = 0
    waits = 0
    """How many of its branches wait for the fabric."""
    worked = 0.0
    counted_until = 0.0
    _gates: list[asyncio.Future[None]] | None = None

    def __init__(self, slots: "Slots") -> None:
        self.slots = slots
        self.unsure: set[Branch] = set()
        """The branches that may be working."""

    def gate(self) -> asyncio.Future[None] | None:
        """Take a slot, or return what a branch must await until there is one."""
        if self._gates is None:
            if self.slots.take(self):
                return None
            self._gates = []
        self._gates.append(gate := self.slots.loop.create_future())
        return gate

    @property
    def is_queued(self) -> bool:
        return self._gates is not None

    def open_gates(self) -> None:
        gates, self._gates, self.may_run = self._gates, None, True
        for gate in gates or ():
            settle(gate, None)

    def is_idle(self) -> bool:
        """Whether all of its branches wait for the fabric, or for each other."""
        return self.waits > 0 and self.is_blocked()

    def is_blocked(self) -> bool:
        """Whether none of its branches works. They may all be waiting for a lock of another handler's."""
        unsure = self.unsure
        while unsure:
            branch = unsure.pop()
            if not branch.only_joins():
                unsure.add(branch)
                return False
        return True

    def begin_wait(self) -> Branch | None:
        """Mark the running branch as waiting for something of the fabric's, which needs no slot."""
        branch = self.slots.stepping
        if branch is None or branch.activity is not self:
            return None
        branch.is_waiting = True
        self.waits += 1
        return branch

    def end_wait(self, branch: Branch | None) -> None:
        if branch is not None:
            branch.is_waiting = False
            self.waits -= 1

    async def wait(self, future: asyncio.Future[Any]) -> Any:
        branch = self.begin_wait()
        try:
            return await future
        finally:
            self.end_wait(branch)

    def log_ids(self) -> tuple[str, str]:
        """The ids of its trace and its task."""
        raise NotImplementedError

    def time_out(self) -> None:
        raise NotImplementedError

    def declare_alone(self, alone: bool) -> asyncio.Future[Any]:
        raise NotImplementedError


class Slots:
    def __init__(self, count: int, timeout: float, on_change: Callable[[], None]) -> None:
        """`on_change` is called when the number of idle handlers may have changed."""
        self.loop, self.count, self.timeout = asyncio.get_running_loop(), count, timeout
        self.stepping: Branch | None = None
        self.working: dict[Activity, None] = {}
        self.idle: dict[Activity, None] = {}
        """Handlers that gave up their slots, the longest waiting first."""
        self._lenders: set[Activity] = set()
        """Working handlers that are blocked on others, and have lent their slots. Their clocks run on."""
        self._on_change = on_change
        self._queued: deque[Activity] = deque()
        self._alone: Activity | None = None
        self._doubtful: set[Activity] = set()
        self._is_looking = False
        self._context = contextvars.Context()

    def _has_room_for(self, activity: Activity) -> bool:
        in_use = len(self.working) - len(self._lenders)
        return self._alone is None and in_use < (1 if activity.needs_solitude else self.count)

    def take(self, activity: Activity) -> bool:
        if self.idle and self.idle.pop(activity, True) is None:
            self._on_change()
        if self._queued or activity.needs_solitude or not self._has_room_for(activity):
            self._queued.append(activity)
            self.loop.call_soon(self._admit, context=self._context)
            return False
        self._seat(activity)
        activity.may_run = True
        return True

    def _seat(self, activity: Activity) -> None:
        if activity in self._lenders:
            self._lenders.remove(activity)
        else:
            self.working[activity] = None
            activity.counted_until = time.monotonic()
        if not self._is_looking:
            self._is_looking = True
            self.loop.call_later(LOOK_EVERY, self._look, context=self._context)

    def _admit(self) -> None:
        while self._queued and (self._queued[0].is_over or self._has_room_for(self._queued[0])):
            activity = self._queued.popleft()
            if activity.is_over:
                continue
            self._seat(activity)
            if activity.needs_solitude:
                # The store must know before the handler runs, since a crash leaves no time to tell it.
                self._alone = activity
                activity.declare_alone(True).add_done_callback(lambda _, alone=activity: alone.open_gates())  # type: ignore[misc]
            else:
                activity.open_gates()

    def release(self, activity: Activity) -> None:
        self.working.pop(activity, None)
        self._lenders.discard(activity)
        if self.idle and self.idle.pop(activity, True) is None:
            self._on_change()
        self._pass_on(activity)

    def _pass_on(self, activity: Activity) -> None:
        if self._alone is activity:
            self._alone = None
            activity.declare_alone(False)
        if self._queued:
            self._admit()

    def reconsider(self, activity: Activity) -> None:
        """A branch has stepped, so the handler may be idle now. That is urgent only if slots are short."""
        if self._queued or len(self.working) >= self.count:
            if not self._doubtful:
                self.loop.call_soon(self._look_at_doubtful, context=self._context)
            self._doubtful.add(activity)

    def _look_at_doubtful(self) -> None:
        doubtful, self._doubtful = self._doubtful, set()
        for activity in doubtful:
            self._rest_if_idle(activity)

    def _rest_if_idle(self, activity: Activity) -> bool:
        if activity.is_over or activity not in self.working or not activity.may_run or not activity.is_idle():
            return False
        activity.may_run = False
        self.release(activity)
        self.idle[activity] = None
        self._on_change()
        return True

    def _lend_slots(self) -> None:
        """A handler that is queued to resume may hold the very lock that those with slots are waiting for."""
        if any(queued.steps for queued in self._queued):
            for activity in list(self.working):
                if activity.may_run and not activity.is_over and activity.is_blocked():
                    activity.may_run = False
                    self._lenders.add(activity)
                    self._pass_on(activity)

    def _look(self) -> None:
        """Running time is sampled here, which spares every step two clock readings."""
        now = time.monotonic()
        for activity in list(self.working):
            if not activity.is_over and not self._rest_if_idle(activity):
                activity.worked += now - activity.counted_until
                activity.counted_until = now
                if activity.worked > self.timeout:
                    activity.time_out()
        self._lend_slots()
        self._is_looking = bool(self.working)
        if self._is_looking:
            self.loop.call_later(LOOK_EVERY, self._look, context=self._context)
