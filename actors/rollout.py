"""Deploys that outlive their command: putting one in place of the last, and reloading a running config.

Ray must be joined before this is imported.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from typing import Any

import ray

from reach_fabric.actors import placement
from reach_fabric.actors.base import logger
from reach_fabric.actors.deployment import Deployment, all_started
from reach_fabric.actors.release import NAMESPACE, SUPERVISOR, Release, Roster, address_of
from reach_fabric.actors.supervisor_actor import SupervisorActor
from reach_fabric.actors.surroundings import Surroundings
from reach_fabric.fabric.client.connect import open_session
from reach_fabric.fabric.plan import Plan
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.upgrade import obstacles
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.health import QueueOverview


async def wait_for_nodes(count: int, patience: float) -> None:
    """A machine that is down must not keep the app from running on the others."""
    give_up_at = time.monotonic() + patience
    while (joined := len(await asyncio.to_thread(placement.live_nodes))) < count:
        if time.monotonic() > give_up_at:
            logger.warning("only %d of %d nodes have joined; going on with those", joined, count)
            return
        await asyncio.sleep(0.5)


class _Turn: ...


@contextmanager
def _one_at_a_time(app: str) -> Iterator[None]:
    """An actor's name is the lock, since Ray frees it when its maker dies."""
    turn: Any = ray.remote(_Turn)
    try:
        holder = turn.options(name=f"changing {app}", namespace=NAMESPACE, num_cpus=0).remote()
    except ValueError:
        raise ConfigError(f"another deploy or reload of {app} is under way. Try again after it.") from None
    try:
        yield
    finally:
        ray.kill(holder)


class Stage(StrEnum):
    """Each says what a rollout that is cut short there leaves."""

    PREPARING = "Nothing was changed."
    SWITCHING = "Its config may be stored, but its code does not run. Deploy again."
    STARTING = "It is in place, and goes on starting."


class Rollout:
    def __init__(self, plan: Plan, session: Session) -> None:
        self._plan, self._session, self._store = plan, session, session.store
        self.stage = Stage.PREPARING

    async def run(self, surroundings: Surroundings, *, can_grow: bool, is_sole: bool, force: bool) -> Release:
        """With `is_sole`, no other Ray uses this Redis. Returns when the new release is healthy."""
        plan = self._plan
        with _one_at_a_time(plan.name):
            earlier, release = Release.stored(plan.name), Release.new(plan.name, lasting=True)
            dropped = await self._check(force)
            deployment = Deployment(plan, self._session, release)
            try:
                await deployment.prepare(surroundings, can_grow=can_grow, replaces=bool(earlier))
                self.stage = Stage.SWITCHING
                await plan.register(self._session, dropped)
                if is_sole:
                    await self._evict_hosts_of_lost_rays([*earlier, release])
                await deployment.activate(dropped)
            except BaseException:
                release.end()
                raise
            finally:
                deployment.supervisor.close()
            supervisor = deployment.supervisor.start_at_home(SupervisorActor, SUPERVISOR)
            self.stage = Stage.STARTING
            await all_started([(plan.name, supervisor.settle.remote())])
        return release

    async def _queues(self) -> list[QueueOverview]:
        return (await self._store.overview()).queues if await self._store.names() else []

    async def _check(self, force: bool) -> list[str]:
        """Returns the addresses that this deploy drops. Those that an `app.run` serves are not its own."""
        queues = await self._queues()
        others = {q.address for q in queues for host in q.hosts if not Release.of(host.replica).is_lasting}
        dropped = [address for address in await self._plan.undeclared(self._store) if address not in others]
        await self._plan.check(self._store, dropped)
        if not force and (found := await obstacles(self._plan, self._store, queues, dropped)):
            listed = "".join(f"\n- {obstacle}" for obstacle in found)
            raise ConfigError(f"this version does not fit what is stored (--force overrides that):{listed}")
        return dropped

    async def _evict_hosts_of_lost_rays(self, known: Sequence[Release]) -> None:
        for queue in await self._queues():
            for host in queue.hosts:
                if Release.of(host.replica) not in known:
                    await self._store.evict(host.token, crashed=True)


async def reload(plan: Plan) -> None:
    """Give the running app this plan's config."""
    with _one_at_a_time(plan.name):
        release, roster = _running(plan)
        if not all(service.name in roster.services for service in plan.services if service.is_implied):
            plan = plan.without_implied_services()
        configured = plan.without_agents()
        own = {agent.address for agent in plan.hosted}
        dropped = [to for to in roster.roles if to not in own]
        async with open_session(roster.redis_url, plan.name, read_environment=False) as session:
            store = session.store
            await plan.check(store, dropped)
            if found := await obstacles(configured, store, (await store.overview()).queues, dropped):
                raise ConfigError(f"nothing was reloaded, since {' '.join(found)}")
            for agent in configured.hosted:
                agent.build()
            roles = {agent.address: release.put_agent(agent) for agent in configured.hosted}
            # The actors keep the exporter and the folder that they were deployed with.
            settings = plan.settings.model_copy(
                update={"trace_ui": session.settings.trace_ui, "data_dir": session.settings.data_dir}
            )
            await replace(configured, settings=settings).register(session, dropped)
        kept = {to: role for to, role in roster.roles.items() if to in roster.coded}
        still_dropped = [to for to in [*roster.dropped, *dropped] if to not in roles]
        reloaded = replace(roster, roles=kept | roles, dropped=still_dropped)
        release.put_roster(reloaded := release.put_services(reloaded, plan.services))
        actors = [(address_of(name) or name, actor) for name, actor in release.actors().items()]
        ended = {release.name(name) for name in roster.services if name not in reloaded.services}
        for actor in (actor for name, actor in actors if name in ended):
            await actor.stop.remote(0, False)
            ray.kill(actor)
        renewed = {*roles, *map(release.name, reloaded.services)}
        await all_started([(to, actor.refresh.remote()) for to, actor in actors if to in renewed])


def _running(plan: Plan) -> tuple[Release, Roster]:
    if not (releases := Release.stored(plan.name)):
        raise ConfigError(f"{plan.name} is not running on this Ray")
    for release in releases[::-1]:
        roster = release.roster()
        if roster.is_active and roster.coded == plan.coded:
            return release, roster
    raise ConfigError(f"the running {plan.name} has other agents than this one. Use `reach deploy`.")
