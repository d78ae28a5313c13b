"""One drill, from its plan to its report."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from random import Random
from statistics import median

from msgspec import Struct

from reach_fabric.actors.private_redis import PrivateRedis
from reach_fabric.app import App
from reach_fabric.drill.audit import Audit, Findings
from reach_fabric.drill.evidence import Evidence
from reach_fabric.drill.faults import KINDS, Fault, Saboteur, plan_faults
from reach_fabric.drill.feeder import Feeder
from reach_fabric.drill.ground import own_fabric, own_folder, plan_for
from reach_fabric.drill.load import Load
from reach_fabric.drill.memory import RETENTION, Memory, MemoryWatch
from reach_fabric.drill.stragglers import Stragglers
from reach_fabric.drill.witness import AUDITOR
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.plan import Plan
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.health import Overview

_BACKLOG = 4000
# Seconds.
_READ_EVERY, _DRAINED_EVERY, _TEND_EVERY = 0.02, 0.2, 1
_STRAGGLES_AFTER = 2
_WAIT_FOR_CATCHING_UP = 3
_LAST_QUESTIONS = 30


@dataclass(frozen=True)
class Orders:
    tasks: int
    faults: int
    seed: int
    patience: float
    """Seconds with no task ending after which the drill gives up."""


class Seconds(Struct):
    median: float
    worst: float


class Recovery(Struct):
    """Both times run from the start of a fault."""

    faults: int
    actors_back: Seconds | None
    work_caught_up: Seconds | None
    """None if no fault found work open, or that work never ended."""


class Report(Struct):
    passed: bool
    gave_up: str | None
    seed: int
    seconds: float
    faults: int
    audit: Findings
    recovery: dict[str, Recovery]
    memory: Memory


@dataclass
class _Blow:
    kind: str
    at: float
    felt_at: float | None = None
    """When its victim was dead or without a lease. The work to catch up is all that was open then."""
    actors_back: float | None = None
    work_caught_up: float | None = None
    is_over: bool = False


def _spread(times: list[float | None]) -> Seconds | None:
    known = [seconds for seconds in times if seconds is not None]
    return Seconds(round(median(known), 2), round(max(known), 2)) if known else None


async def drill(app: App, load: Load, orders: Orders, on_progress: Callable[[int, int], None]) -> Report:
    """`on_progress` gets the numbers of tasks sent and faults inflicted."""
    with own_folder() as folder, closing(Audit(folder / "audit")) as audit:
        evidence = Evidence(folder / "evidence")
        plan = plan_for(app, evidence.path)
        async with own_fabric(plan, folder) as (fabric, redis):
            run = _Run(plan, fabric, redis, audit, evidence, load, orders)
            await run.run(on_progress)
        return run.report()


class _Run:
    def __init__(
        self,
        plan: Plan,
        fabric: Fabric,
        redis: PrivateRedis,
        audit: Audit,
        evidence: Evidence,
        load: Load,
        orders: Orders,
    ) -> None:
        self._fabric, self._store = fabric, fabric._session.store
        self._audit, self._evidence, self._orders = audit, evidence, orders
        replicas = {agent.address: agent.policy.replicas.least for agent in plan.hosted}
        self._saboteur = Saboteur(fabric, redis, replicas, self._on_lease_lost)
        victims = {address: count for address, count in replicas.items() if address != AUDITOR}
        self._faults = plan_faults(orders.faults, orders.tasks, victims, Random(f"faults {orders.seed}"))
        self._feeder = Feeder(fabric, audit, load(Random(f"load {orders.seed}")), orders.tasks)
        self._stragglers, self._memory = Stragglers(fabric, audit), MemoryWatch()
        self._blows: list[_Blow] = []
        self._began = self._whole_at = time.monotonic()
        self._owed_until = math.inf
        self._gave_up: str | None = None
        self._trimmed_to: int | None = None

    async def run(self, on_progress: Callable[[int, int], None]) -> None:
        async with asyncio.TaskGroup() as group:
            work, tending = group.create_task(self._work()), group.create_task(self._tend())
            while not work.done() and not self._is_stuck():
                await asyncio.wait([work], timeout=_READ_EVERY)
                self._read_evidence()
                on_progress(self._feeder.sent, len(self._blows))
            if not work.done():
                refusal = self._feeder.last_refusal
                self._gave_up = f"no task ended for {self._orders.patience:g} seconds"
                self._gave_up += f", and the last one sent was refused: {refusal}" if refusal else ""
            work.cancel()
            tending.cancel()
        self._seconds = time.monotonic() - self._began
        # If Redis is past answering, whatever is open counts as lost.
        with suppress(ReachError, TimeoutError):
            async with asyncio.timeout(_LAST_QUESTIONS):
                await self._stragglers.look_up(older_than=0)
                self._read_evidence()
                await self._stragglers.close_books(self._feeder.awaited, self._owed_until)
                self._trimmed_to = await self._trim()

    async def _work(self) -> None:
        await asyncio.gather(self._feeder.feed(), self._sabotage())
        # Agents that keep telling each other never finish, so only what they send until then is waited for.
        patience, fewest = self._orders.patience, math.inf
        self._owed_until = time.monotonic() + patience
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * patience) as timeout:
                while not await self._is_drained():
                    await asyncio.sleep(_DRAINED_EVERY)
                    if time.monotonic() > self._owed_until:
                        if not (owed := len(self._audit.open_tasks(self._owed_until))):
                            return
                        if owed < fewest:
                            fewest = owed
                            timeout.reschedule(asyncio.get_running_loop().time() + patience)

    def _is_stuck(self) -> bool:
        return time.monotonic() - max(self._audit.last_end, self._whole_at) > self._orders.patience

    async def _is_drained(self) -> bool:
        with suppress(ReachError):
            if not (await self._fabric.overview()).open:
                self._read_evidence()
                await self._stragglers.look_up(older_than=0)
                return not self._audit.open_tasks(time.monotonic())
        return False

    async def _sabotage(self) -> None:
        for fault in self._faults:
            self._feeder.allowed = fault.holds_load_at
            while self._feeder.sent < min(fault.strikes_at, self._orders.tasks):
                await asyncio.sleep(0.002)
            await self._inflict(fault)
        self._feeder.allowed = self._orders.tasks

    async def _inflict(self, fault: Fault) -> None:
        blow = _Blow(fault.kind, time.monotonic())
        self._blows.append(blow)
        while not await self._saboteur.inflict(fault):
            await asyncio.sleep(_READ_EVERY)
            blow.at = time.monotonic()
        self._read_evidence()
        blow.felt_at = blow.felt_at or time.monotonic()
        await self._saboteur.until_whole()
        self._whole_at = time.monotonic()
        blow.actors_back = self._whole_at - blow.at
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_CATCHING_UP):
                while not blow.is_over:
                    await asyncio.sleep(_READ_EVERY)

    def _on_lease_lost(self, pid: int) -> None:
        self._read_evidence()
        self._audit.without_lease = {pid}
        self._blows[-1].felt_at = time.monotonic()

    def _read_evidence(self) -> None:
        self._audit.take(self._evidence.news())
        for blow in self._blows:
            if blow.felt_at and not blow.is_over and not self._audit.has_work(blow.felt_at):
                blow.is_over = True
                if self._audit.last_end > blow.felt_at:
                    blow.work_caught_up = self._audit.last_end - blow.at

    async def _tend(self) -> None:
        while True:
            with suppress(ReachError):
                overview = await self._fabric.overview()
                self._memory.sample(time.monotonic() - self._began, self._feeder.sent, overview)
                self._feeder.is_backlogged = overview.open - overview.timers > _BACKLOG
                is_idle = self._is_idle(overview)
                await self._stragglers.look_up(0 if is_idle else _STRAGGLES_AFTER)
                # Failures under review are never trimmed.
                await asyncio.gather(*(task.discard() for task in await self._fabric.review(_BACKLOG)))
                if is_idle:
                    await self._stragglers.note_who_rests()
                    await self._store.advance(await self._store.next_due() or 0)
            await asyncio.sleep(_TEND_EVERY)

    def _is_idle(self, overview: Overview) -> bool:
        """Whether all that is open waits for a time to come, so that the clock can skip ahead."""
        is_quiet = time.monotonic() - self._audit.last_end > _TEND_EVERY
        return is_quiet and not any(queue.ready or queue.running for queue in overview.queues)

    async def _trim(self) -> int:
        """What Redis still holds once every finished tree has aged out."""
        await self._store.advance(RETENTION * 1000)
        while (await self._fabric.overview()).finished:
            await self._store.sweep()
        await self._store.sweep()
        return (await self._fabric.overview()).memory_used

    def report(self) -> Report:
        found, recovery = self._audit.findings(), {}
        for kind in KINDS:
            if blows := [blow for blow in self._blows if blow.kind == kind]:
                back, caught_up = [b.actors_back for b in blows], [b.work_caught_up for b in blows]
                recovery[kind] = Recovery(len(blows), _spread(back), _spread(caught_up))
        is_whole = self._feeder.sent >= self._orders.tasks and len(self._blows) == self._orders.faults
        is_whole = is_whole and all(blow.actors_back is not None for blow in self._blows)
        return Report(
            passed=is_whole and not (found.lost.count or found.repeated.count or found.out_of_order.count),
            gave_up=self._gave_up,
            seed=self._orders.seed,
            seconds=round(self._seconds, 1),
            faults=len(self._blows),
            audit=found,
            recovery=recovery,
            memory=self._memory.verdict(self._trimmed_to),
        )
