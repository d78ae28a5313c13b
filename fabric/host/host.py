"""One replica of an agent, a channel or the router: it takes claims and runs each as an attempt."""

import asyncio
import math
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.host.attempt import Attempt
from reach_fabric.fabric.host.branches import follow_branches
from reach_fabric.fabric.host.journal import Journal
from reach_fabric.fabric.host.replay import Pacer
from reach_fabric.fabric.host.slots import LOOK_EVERY, Slots
from reach_fabric.fabric.host.threads import Threads
from reach_fabric.fabric.host.warden import Warden
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.records import Claim
from reach_fabric.fabric.telemetry.tracing import Tracing
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.health import Heartbeat
from reach_fabric.protocols.outcomes import Outcome

_UNWINDING = 1.0
"""Seconds that cancelled handlers get to clean up when a host stops."""


class Host:
    def __init__(self, agent: Agent[Any, Any], replica: str, url: str, app: str, tracing: Tracing) -> None:
        """`replica` is the same in each life of one actor, so a new life can end the lease of the last."""
        self.agent, self.target, self.state, self.is_async = agent, agent.target, agent.state, agent.is_async
        self.session = Session(url, app, tracing, self, patient=True)
        self.slots = Slots(agent.policy.concurrency, agent.policy.timeout, self._plan_adjustment)
        self.threads, self.pacer = Threads(), Pacer(self.session.loop)
        self.heartbeat = Heartbeat(
            agent.address, replica, socket.gethostname(), os.getpid(), self.slots.count
        )
        self.journals: dict[str, Journal] = {}
        """Who waits for each subtask."""
        self.stopping: dict[Attempt, None] = {}
        """Handlers that were told to stop and have not."""
        self._attempts: dict[tuple[str, int], Attempt] = {}
        self._recovering: dict[tuple[str, int], bool] = {}
        """Claims that are being fetched, and whether each task has ended. A second fetch could rerun one."""
        self._capacity = self.slots.count
        self._leaving: asyncio.Task[None] | None = None
        self._patience_ends = math.inf
        self._has_hung_handlers = self._is_adjusting = False

    @property
    def token(self) -> str:
        return self.session.store.link.token

    @property
    def is_idle(self) -> bool:
        return all(attempt.journal and attempt.journal.is_settled for attempt in self._attempts.values())

    def load(self) -> None:
        follow_branches(self.session.loop)
        self.handler = self.agent.build()

    async def start(self, on_unusable: Callable[[str], None]) -> None:
        if not hasattr(self, "handler"):
            self.load()
        await self.session.open()
        try:
            await self.session.store.join(self.heartbeat, self._capacity)
        except BaseException:
            await self.session.close()
            raise
        self.session.tracing.serve_host(self.session)
        self._warden = Warden(self, on_unusable)
        # The fabric's own handlers may keep watch over something outside for as long as they are hosted.
        if on_hosted := getattr(self.handler, "_on_hosted", None):
            await on_hosted(self.session)

    async def stop(self, patience: float | None) -> None:
        """Let working handlers finish, for a while or with None to their end, and give the rest back.

        That costs no task an attempt. A second call can shorten the wait.
        """
        if patience is not None:
            self._patience_ends = min(self._patience_ends, self.session.loop.time() + patience)
        self._leaving = self._leaving or asyncio.create_task(self._leave())
        await asyncio.shield(self._leaving)

    async def _leave(self) -> None:
        self._adjust()
        while self._park_waiting() and self.session.loop.time() < self._patience_ends:
            await asyncio.sleep(LOOK_EVERY)
        for attempt in list(self._attempts.values()):
            attempt.interrupt()
        with suppress(TimeoutError):
            async with asyncio.timeout(_UNWINDING):
                while self._attempts:
                    await asyncio.sleep(LOOK_EVERY)
        self._warden.stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.session.store.leave(self.heartbeat), _UNWINDING)
        await self.session.close()
        if close := getattr(self.handler, "aclose", None):
            await close()

    def _park_waiting(self) -> bool:
        """Returns whether any handler is left."""
        for attempt in list(self._attempts.values()):
            if not attempt.is_over and attempt.journal and attempt.journal.is_settled:
                attempt.try_to_park()
                attempt.interrupt()
        return bool(self._attempts)

    def on_claim(self, claim: Claim) -> None:
        key = claim.envelope.id, claim.envelope.run
        if key not in self._attempts:
            self._attempts[key] = attempt = Attempt(self, claim)
            if self._leaving:
                attempt.interrupt()
            attempt.start()

    def on_ended(self, envelope: Envelope) -> None:
        if journal := self.journals.get(envelope.id):
            journal.on_ended(envelope)

    def on_revoke(self, task_id: str, run: int) -> None:
        if attempt := self._attempts.get((task_id, run)):
            attempt.interrupt()
        elif (task_id, run) in self._recovering:
            self._recovering[task_id, run] = True

    def resync(self, most: int | None) -> None:
        self.session.store.resync()
        for child_id in list(islice(self.journals, most)):
            self.journals[child_id] = journal = self.journals.pop(child_id)
            journal.resync(child_id)

    def on_holding(self, claims: list[tuple[str, int, bool]]) -> None:
        """Make the claims in memory match the store's, after notices may have been lost."""
        wanted = {(task_id, run) for task_id, run, ended in claims if not ended}
        for key in (self._attempts.keys() | self._recovering.keys()) - wanted:
            self.on_revoke(*key)
        for task_id, run, ended in claims:
            if (task_id, run) not in self._attempts and (task_id, run) not in self._recovering:
                self._recovering[task_id, run] = ended
                self.session.spawn(self._recover(task_id, run))

    async def _recover(self, task_id: str, run: int) -> None:
        try:
            claim = await self.session.store.claimed(task_id, run)
        finally:
            ended = self._recovering.pop((task_id, run))
        if claim:
            self.on_claim(claim)
            if ended:
                self.on_revoke(task_id, run)

    def count(self, attempt: Attempt, outcome: Outcome, seconds: float) -> None:
        if attempt.interruption:
            self.stopping.pop(attempt, None)
        self.heartbeat.tally.count(outcome, seconds, attempt.envelope.queued)

    def forget(self, attempt: Attempt) -> None:
        self._attempts.pop((attempt.envelope.id, attempt.envelope.run), None)

    def turn_work_away(self, has_hung_handlers: bool) -> None:
        """Called from the warden's thread."""
        if has_hung_handlers != self._has_hung_handlers:
            self._has_hung_handlers = has_hung_handlers
            self.session.loop.call_soon_threadsafe(self._adjust)

    def _plan_adjustment(self) -> None:
        if not self._is_adjusting:
            self._is_adjusting = True
            self.session.loop.call_soon(self._adjust)

    def _adjust(self) -> None:
        """Park what exceeds the limit of waiting handlers, and tell the store how much this host may hold."""
        idle = self.slots.idle
        for activity in list(islice(idle, max(len(idle) - self.session.limits.waiting, 0))):
            if isinstance(activity, Attempt) and not activity.try_to_park():
                idle[activity] = idle.pop(activity)
        self._is_adjusting = False
        capacity = 0 if self._leaving or self._has_hung_handlers else self.slots.count + len(idle)
        if capacity != self._capacity:
            self._capacity = capacity
            self.session.store.set_capacity(self.agent.address, capacity)
