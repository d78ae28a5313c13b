"""Keeps a release's replicas as many as its backlog needs and spread over nodes, and retires earlier ones.

All that it knows is in Ray and Redis, so a new supervisor carries on where a dead one stopped.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray

from reach_fabric.actors import placement
from reach_fabric.actors.base import LoopActor, logger
from reach_fabric.actors.host_actor import HostActor
from reach_fabric.actors.release import HEALTH, SUPERVISOR, Release, Role, Roster, address_of
from reach_fabric.actors.replica import Replica
from reach_fabric.actors.service_actor import ServiceActor
from reach_fabric.fabric.scaling import Scaler
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.control import Control
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.health import QueueOverview
from reach_fabric.protocols.identity import random_id

# Seconds between looks, and between glances for work at the agents that have no replica.
_USUAL_PAUSE, _IDLE_PAUSE, _GLANCE = 1.0, 3.0, 0.2


class Supervisor:
    def __init__(self, release: Release, session: Session) -> None:
        self.release, self._session, self._control = release, session, Control(session.store)
        self.replicas: dict[Replica, asyncio.Task[None]] = {}
        """Each with its watcher."""
        self.services: dict[str, Any] = {}
        self._host_actor: Any = ray.remote(HostActor)
        self._scalers: dict[str, Scaler] = {}
        self._earlier: list[Release] = []
        self._nodes: list[str] = []
        self._successors: dict[Replica, Replica] = {}
        self._resting: list[str] = []
        self._is_idle = False
        self._attend_at = self._survey_at = 0.0

    def close(self) -> None:
        for watcher in self.replicas.values():
            watcher.cancel()

    async def adopt(self) -> None:
        """Take over this release's replicas, and those of the deploys that it replaces."""
        stored = await asyncio.to_thread(Release.stored, self.release.app)
        self._earlier = [release for release in stored if release.is_lasting and release < self.release]
        for release in [*self._earlier, self.release]:
            for name, actor in (await asyncio.to_thread(release.actors)).items():
                if address_of(name):
                    self._watch(Replica(name, actor, self._session.store))
                elif release != self.release and name in (release.name(HEALTH), release.name(SUPERVISOR)):
                    ray.kill(actor)
                elif release != self.release:
                    actor.stop.remote(0, False)

    def _watch(self, replica: Replica) -> Replica:
        self.replicas[replica] = watcher = asyncio.create_task(replica.watch())
        watcher.add_done_callback(lambda _: self.replicas.pop(replica))
        return replica

    def serving(self, address: str | None = None) -> list[Replica]:
        return [
            replica
            for replica in self.replicas
            if replica.release == self.release and address in (None, replica.address)
            if not replica.is_leaving and replica not in self._successors
        ]

    async def survey(self) -> None:
        """Read what Ray knows."""
        self._survey_at = self._session.loop.time() + _USUAL_PAUSE
        self._roster = await asyncio.to_thread(self.release.roster)
        self._nodes = await asyncio.to_thread(placement.ordinary_nodes)

    async def settle(self) -> str | None:
        """Wait until every replica has started. Returns why one could not."""
        while not all(replica.is_started for replica in self.serving()):
            if failed := next((replica for replica in self.serving() if replica.failure), None):
                return f"{failed.address}: {failed.failure}"
            await asyncio.sleep(0.05)
        return None

    def add(self, role: Role) -> Replica:
        node, where = "", {"scheduling_strategy": "SPREAD"}
        if placement.goes_anywhere(role):
            node = placement.emptiest(self._nodes, self._spread(role.address), self._spread(None))
            where = placement.on_node(node)
        elif role.at_home:
            where = placement.on_node(self._roster.home)
        options = {**self.release.actor_options(role.address, random_id()[:8]), **where, **role.ray}
        try:
            actor = self._host_actor.options(**options).remote(options["name"])
        except (TypeError, ValueError) as error:
            raise ConfigError(f"agent {role.address}: ray=: {error}") from None
        return self._watch(Replica(options["name"], actor, self._session.store, node))

    def start_at_home(self, actor_class: type[LoopActor], name: str, *arguments: object) -> Any:
        options = {**self.release.actor_options(name), **placement.on_node(self._roster.home)}
        actor: Any = ray.remote(actor_class)
        return actor.options(**options, get_if_exists=True).remote(self.release, *arguments)

    def start_services(self) -> None:
        """Those that a reload drops are stopped by it."""
        self.services = {
            name: self.services.get(name) or self.start_at_home(ServiceActor, name, name)
            for name in self._roster.services
        }

    def _spread(self, address: str | None) -> Counter[str]:
        return Counter(replica.node for replica in self.serving(address))

    async def supervise_forever(self) -> None:
        while True:
            try:
                # The link to Redis reports its own outages.
                with suppress(Rejected):
                    await self._pause()
                    await self.look()
            except Exception:
                logger.exception("the supervisor of %s failed, and will look again", self.release.app)

    async def _pause(self) -> None:
        # A channel that a reload adds must have a host before it counts as down, which takes a lease.
        idle_pause = max(min(_IDLE_PAUSE, self._session.limits.lease / 3), _USUAL_PAUSE)
        clock, pause = self._session.loop.time, idle_pause if self._is_idle else _USUAL_PAUSE
        if not self._resting:
            return await asyncio.sleep(pause)
        end = min(clock() + pause, self._attend_at)
        await asyncio.sleep(_GLANCE)
        while clock() < end and not await self._control.has_ready(self._resting):
            await asyncio.sleep(_GLANCE)
        return None

    async def look(self) -> None:
        if self._session.loop.time() >= self._survey_at:
            await self.survey()
        roster = self._roster
        self.start_services()
        queues = {queue.address: queue for queue in (await self._session.store.overview()).queues}
        for role in roster.roles.values():
            if role.address in queues:
                await self._scale(role, queues[role.address])
                await self._even_out(role)
        await self._attend(roster, queues)
        await self._retire(roster, queues)
        is_settled = not self._earlier and all(replica.is_started for replica in self.replicas)
        self._is_idle = is_settled and not any(queue.ready or queue.running for queue in queues.values())

    async def _scale(self, role: Role, queue: QueueOverview) -> None:
        serving, now = self.serving(role.address), self._session.loop.time()
        scaler = self._scalers.setdefault(role.address, Scaler(len(serving), now))
        bounds = queue.scale or role.replicas
        wanted = scaler.wanted(queue, bounds, role.concurrency, self._session.limits.idle, now)
        if wanted != len(serving):
            logger.info("%s goes from %d replicas to %d", role.address, len(serving), wanted)
        for _ in range(wanted - len(serving)):
            self.add(role)
        while len(self.serving(role.address)) > wanted:
            await self._least_needed(role.address).leave()

    def _least_needed(self, address: str) -> Replica:
        spread = self._spread(address)
        return max(self.serving(address), key=lambda replica: (not replica.is_started, spread[replica.node]))

    async def _even_out(self, role: Role) -> None:
        """Move one replica at a time to a node that has joined or come back."""
        for replica, successor in list(self._successors.items()):
            if successor.is_started or successor not in self.replicas:
                del self._successors[replica]
                await replica.leave()
        serving, spread = self.serving(role.address), self._spread(role.address)
        is_settled = serving and all(replica.is_started for replica in serving)
        if is_settled and placement.goes_anywhere(role):
            crowded = self._least_needed(role.address)
            if spread[crowded.node] - min(spread[node] for node in self._nodes) > 1:
                self._successors[crowded] = self.add(role)

    async def _attend(self, roster: Roster, queues: Mapping[str, QueueOverview]) -> None:
        """Tell the store which queues have no host by choice, since those are not down."""
        resting, failing, now = [], [], self._session.loop.time()
        for address in roster.roles.keys() & queues.keys():
            serving, queue = self.serving(address), queues[address]
            if any(replica.failure for replica in serving) and not queue.hosts:
                failing.append(address)
            elif not any(replica.is_started for replica in serving):
                resting.append(address)
        if failing or (resting and (now >= self._attend_at or resting != self._resting)):
            await self._control.attend(resting, failing)
            self._attend_at = now + self._session.limits.lease / 3
        self._resting = resting

    async def _retire(self, roster: Roster, queues: Mapping[str, QueueOverview]) -> None:
        """A dropped address is served for as long as an earlier release's handlers could ask it."""
        replaced = [r for r in self.replicas if r.release != self.release and r.address in roster.roles]
        remaining = queues.keys() & roster.dropped
        for address in [] if replaced else list(remaining):
            if await self._control.remove(address):
                remaining.remove(address)
        for replica in list(self.replicas):
            is_over = replica in replaced or replica.address not in {*roster.roles, *remaining}
            if is_over and not replica.is_leaving:
                await replica.leave()
        for release in set(self._earlier) - {replica.release for replica in self.replicas}:
            await asyncio.to_thread(release.end)
            self._earlier.remove(release)
