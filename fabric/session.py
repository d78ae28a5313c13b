"""One process's standing with an app's store: who waits for what, and its share of the upkeep."""

import asyncio
import contextvars
from collections.abc import Coroutine
from functools import partial
from itertools import islice
from typing import Any, Protocol

from reach_fabric.fabric.store.batches import Outage
from reach_fabric.fabric.store.link import settle
from reach_fabric.fabric.store.records import Claim, Ended, Holding, Notice, Revoke, Stirred, Sweep
from reach_fabric.fabric.store.refusals import is_trouble
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.fabric.store.store import Store
from reach_fabric.fabric.telemetry.tracing import Tracing
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.health import HealthTable

POLL_EVERY = 30
"""Seconds. Notices are hints, so now and then some of what they would say is asked for outright."""
POLLED_AT_ONCE = 256
HEALTH_FRESH_FOR = 1


class Hosting(Protocol):
    def on_claim(self, claim: Claim) -> None: ...
    def on_ended(self, envelope: Envelope) -> None: ...
    def on_revoke(self, task_id: str, run: int) -> None: ...
    def on_holding(self, claims: list[tuple[str, int, bool]]) -> None: ...
    def resync(self, most: int | None) -> None: ...


class _Waiters(dict[str, list[asyncio.Future[Any]]]):
    def add(self, task_id: str, future: asyncio.Future[Any]) -> None:
        self.setdefault(task_id, []).append(future)

    def discard(self, task_id: str, future: asyncio.Future[Any]) -> None:
        futures = self.get(task_id)
        if futures and future in futures:
            futures.remove(future)
            if not futures:
                del self[task_id]

    def wake(self, task_id: str, value: Any) -> None:
        for future in self.pop(task_id, ()):
            if not future.done():
                future.set_result(value)


class Session:
    settings: Settings

    def __init__(
        self, url: str, app: str, tracing: Tracing, host: Hosting | None = None, *, patient: bool = False
    ) -> None:
        """A `patient` session waits out any outage of Redis; another raises after a few seconds."""
        self.loop, self.tracing = asyncio.get_running_loop(), tracing
        self.store = Store(url, app, patient=patient, on_notice=self._on_notice, on_reconnect=self._resync)
        self.outcomes, self.stirs = _Waiters(), _Waiters()
        """Futures for a task's last envelope (or the trouble in its place), and for its next events."""
        self._host = host
        self._settings_digest = ""
        self._chores: set[asyncio.Task[None]] = set()
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._sweep_at = float("inf")
        self._sweep_now = asyncio.Event()
        self._is_quiet = False
        """No notice has come since the last sweep."""
        self._health: HealthTable = {}
        self._health_read_at = float("-inf")

    async def open(self, settings: Settings | None = None) -> None:
        self.adopt(await self.store.open(settings))
        self.spawn(self._keep_sweeping())
        self.spawn(self._keep_polling())

    def adopt(self, settings: Settings) -> None:
        self.settings, self.limits, self.store.link.relaxed = settings, settings.limits, settings.relaxed

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        if self._sweep_timer:
            self._sweep_timer.cancel()
        await self.store.close()
        for waiters in (self.outcomes, self.stirs):
            for task_id in list(waiters):
                waiters.wake(task_id, {"refused": "closed", "detail": task_id})

    def spawn(self, chore: Coroutine[Any, Any, None]) -> None:
        """Run in the background, as no part of whichever handler caused it."""
        task = self.loop.create_task(chore, context=contextvars.Context())
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def health(self) -> HealthTable:
        if self.loop.time() - self._health_read_at > HEALTH_FRESH_FOR:
            self._health_read_at = self.loop.time()
            self._health = await self.store.health()
        return self._health

    def watch(self, task_id: str) -> None:
        self.store.watch(task_id, partial(self._on_watch_verdict, task_id))

    def _on_watch_verdict(self, task_id: str, verdict: Any) -> None:
        # After an outage every task is watched again.
        if verdict != 0 and not isinstance(verdict, Outage):
            self.outcomes.wake(task_id, verdict)

    def _on_notice(self, notice: Notice) -> None:
        host = self._host
        if self._is_quiet:
            self._is_quiet = False
            self._plan_sweep(self._sweep_period)
        if isinstance(notice, Ended):
            self.outcomes.wake(notice.envelope.id, notice.envelope)
            if host:
                host.on_ended(notice.envelope)
        elif isinstance(notice, Claim) and host:
            host.on_claim(notice)
        elif isinstance(notice, Stirred):
            self.stirs.wake(notice.id, None)
        elif isinstance(notice, Sweep):
            self._plan_sweep(notice.after / 1000)
        elif isinstance(notice, Revoke) and host:
            host.on_revoke(notice.id, notice.run)
        elif isinstance(notice, Holding) and host:
            host.on_holding(notice.claims)

    def _resync(self, most: int | None = None) -> None:
        for task_id in list(islice(self.outcomes, most)):
            self.outcomes[task_id] = self.outcomes.pop(task_id)
            self.watch(task_id)
        for task_id in list(islice(self.stirs, most)):
            self.stirs.wake(task_id, None)
        if self._host:
            self._host.resync(most)

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_EVERY)
            self._resync(POLLED_AT_ONCE)

    def _on_settings(self, verdict: Any) -> None:
        if verdict and not is_trouble(verdict):
            self._settings_digest = verdict["digest"]
            self.adopt(Settings.from_script(verdict))

    @property
    def _sweep_period(self) -> float:
        """An idle host only stands in for the other processes. A notice tells it of new settings."""
        if self._is_quiet and self._host:
            return min(5.0, self.limits.lease / 3)
        return min(1.0, self.limits.lease / 5)

    def _plan_sweep(self, after: float) -> None:
        due = self.loop.time() + after
        if due < self._sweep_at:
            if self._sweep_timer:
                self._sweep_timer.cancel()
            self._sweep_at, self._sweep_timer = due, self.loop.call_later(after, self._sweep_now.set)

    async def _keep_sweeping(self) -> None:
        while True:
            self._sweep_at = float("inf")
            self._sweep_now.clear()
            self._plan_sweep(self._sweep_period)
            self._is_quiet = True
            # In the sweep's own batch, so that following a reload costs no round trip.
            self.store.link.send(("settings", self._settings_digest), self._on_settings)
            await self.store.sweep()
            await self._sweep_now.wait()


def settle_trouble(future: asyncio.Future[Any], verdict: Any) -> None:
    """For an operation whose real answer is a notice."""
    if verdict != 0:
        settle(future, verdict)
