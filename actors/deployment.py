"""Starting a plan's actors as a release, so that one which cannot start changes nothing."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from reach_fabric.actors import placement
from reach_fabric.actors.base import Greeting, logger
from reach_fabric.actors.health_actor import HealthActor
from reach_fabric.actors.release import HEALTH, Release, Role, Roster
from reach_fabric.actors.replica import Replica
from reach_fabric.actors.supervisor import Supervisor
from reach_fabric.actors.surroundings import Surroundings
from reach_fabric.fabric.plan import Plan
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.address import SYSTEM
from reach_fabric.protocols.errors import ConfigError

_SLOW_START = 30


class Deployment:
    def __init__(self, plan: Plan, session: Session, release: Release) -> None:
        self.release, self.supervisor = release, Supervisor(release, session)
        self._plan, self._session = plan, session
        self._health: Any = None

    async def prepare(self, surroundings: Surroundings, *, can_grow: bool, replaces: bool) -> None:
        """Returns when the replicas and services have loaded their code. They take no work yet."""
        for agent in self._plan.hosted:
            placement.check_options(agent)
        roles = {agent.address: self.release.put_agent(agent) for agent in self._plan.hosted}
        home, url = ray.get_runtime_context().get_node_id(), self._session.store.link.url
        roster = Roster(url, surroundings, home, roles, self._plan.schedules, self._plan.coded)
        self._roster = self.release.put_services(roster, self._plan.services)
        self.release.put_roster(self._roster)

        counts = _first_counts(list(roles.values()), can_grow, replaces)
        await self.supervisor.survey()
        replicas = [self.supervisor.add(role) for role, count in counts for _ in range(count)]
        self._health = self.supervisor.start_at_home(HealthActor, HEALTH)
        self.supervisor.start_services()
        loads = [(name, _failure_to_load(actor)) for name, actor in self.supervisor.services.items()]
        await all_started([*((replica.address or "", _failure_of(replica)) for replica in replicas), *loads])

    async def activate(self, dropped: Sequence[str] = ()) -> None:
        """The plan must be registered."""
        # An operator's scale may ask for fewer, and then the others must not take a single task.
        await self.supervisor.look()
        self.release.put_roster(replace(self._roster, dropped=dropped, is_active=True))
        started = [replica for replica in self.supervisor.serving() if replica.is_started]
        refreshes = [(replica.address or "", replica.actor.refresh.remote()) for replica in started]
        refreshes += [(name, actor.refresh.remote()) for name, actor in self.supervisor.services.items()]
        await all_started([*refreshes, ("the health aggregator", self._health.refresh.remote())])


def _first_counts(roles: Sequence[Role], can_grow: bool, replaces: bool) -> list[tuple[Role, int]]:
    """One replica of a user's agent that may rest at none is started too, to show that it can."""
    whole, unused, counts = placement.Room.whole(), placement.Room.unused(), []
    for role in roles:
        count = role.replicas.least or int(not role.address.startswith(SYSTEM))
        if not can_grow:
            (whole if role.replicas.least else placement.Room.whole()).require(role, count)
        # What the earlier release holds is free only once that is retired.
        can_wait = not role.replicas.least or (replaces and placement.Room.whole().take(role, count))
        counts.append((role, count if unused.take(role, count) or not can_wait else 0))
    return counts


async def _failure_of(replica: Replica) -> str | None:
    await replica.answered.wait()
    return replica.failure


async def _failure_to_load(service: Any) -> str | None:
    greeting: Greeting = await service.ready.remote()
    return greeting.failure


async def all_started(starts: Sequence[tuple[str, Awaitable[str | None]]]) -> None:
    """Each is a name, and the wait for why it could not start. Raises at the first that could not."""
    waits = [asyncio.create_task(_started(*start)) for start in starts]
    try:
        await asyncio.gather(*waits)
    finally:
        for wait in waits:
            wait.cancel()


async def _started(name: str, start: Awaitable[str | None]) -> None:
    answer = asyncio.ensure_future(start)
    try:
        if not (await asyncio.wait([answer], timeout=_SLOW_START))[0]:
            logger.warning("%s has not started yet: it is loading, or waits for its `ray=` resources", name)
        why_not = await answer
    except RayError as error:
        why_not = str(error)
    finally:
        answer.cancel()
    if why_not:
        raise ConfigError(f"{name} could not start:\n{why_not}")
