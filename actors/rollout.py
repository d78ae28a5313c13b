"""Deploys that outlive their command: putting one in place of the last, and reloading a running config.

Ray must be joined before this is imported.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reach_fabric.actors import placement
from reach_fabric.actors.deployment import Deployment, all_started
from reach_fabric.actors.release import SUPERVISOR, Release, address_of
from reach_fabric.actors.supervisor_actor import SupervisorActor
from reach_fabric.fabric.client.connect import open_session
from reach_fabric.fabric.plan import Plan
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.upgrade import obstacles
from reach_fabric.protocols.address import is_for_people
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.health import QueueOverview


async def wait_for_nodes(count: int) -> None:
    while len(await asyncio.to_thread(placement.live_nodes)) < count:
        await asyncio.sleep(0.5)


class Rollout:
    def __init__(self, plan: Plan, session: Session) -> None:
        self._plan, self._session, self._store = plan, session, session.store
        self.has_switched = False
        """Until then, the earlier release runs on untouched."""

    async def run(
        self,
        paths: Sequence[str],
        environment: Mapping[str, str],
        *,
        can_grow: bool,
        is_sole: bool,
        force: bool,
    ) -> Release:
        """With `is_sole`, no other Ray uses this Redis. Returns when the new release is healthy."""
        plan, earlier = self._plan, Release.stored(self._plan.name)
        release = Release.new(plan.name, lasting=True)
        dropped = await self._check(force)
        deployment = Deployment(plan, self._session, release)
        try:
            await deployment.prepare(paths, environment, can_grow=can_grow, replaces=bool(earlier))
            await plan.register(self._session, dropped)
            self.has_switched = True
            if is_sole:
                await self._evict_hosts_of_lost_rays([*earlier, release])
            await deployment.activate(dropped)
        except BaseException:
            release.end()
            raise
        finally:
            deployment.supervisor.close()
        supervisor = deployment.start_at_home(SupervisorActor, SUPERVISOR)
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
            raise ConfigError(f"nothing was deployed, since:{listed}\nTo deploy all the same, pass --force.")
        return dropped

    async def _evict_hosts_of_lost_rays(self, known: Sequence[Release]) -> None:
        for queue in await self._queues():
            for host in queue.hosts:
                if Release.of(host.replica) not in known:
                    await self._store.evict(host.token, crashed=True)


async def reload(plan: Plan) -> list[str]:
    """Give the running app this plan's config. Returns the channels and router that changed."""
    releases = Release.stored(plan.name)[::-1]
    if not releases:
        raise ConfigError(f"{plan.name} is not running on this Ray")
    rosters = ((release, release.roster()) for release in releases)
    alike = (
        (release, roster)
        for release, roster in rosters
        if roster.is_active and {to for to in roster.roles if not is_for_people(to)} == set(plan.agents)
    )
    if (found := next(alike, None)) is None:
        raise ConfigError(f"the running {plan.name} has other agents than this one. Use `reach deploy`.")
    release, roster = found

    configured = plan.without_agents()
    dropped = [to for to in roster.roles if is_for_people(to) and to not in {a.address for a in plan.hosted}]
    async with open_session(roster.redis_url, plan.name, plan.settings, read_environment=False) as session:
        await plan.check(session.store, dropped)
        if found_obstacles := await obstacles(
            configured, session.store, (await session.store.overview()).queues, dropped
        ):
            raise ConfigError(f"nothing was reloaded, since {' '.join(found_obstacles)}")
        for agent in configured.hosted:
            agent.build()
        roles = {agent.address: release.put_agent(agent) for agent in configured.hosted}
        changed = [to for to, role in roles.items() if role != roster.roles.get(to)]
        kept = {to: role for to, role in roster.roles.items() if not is_for_people(to)}
        await configured.register(session, dropped)
        still_dropped = [to for to in [*roster.dropped, *dropped] if to not in roles]
        release.put_roster(replace(roster, roles=kept | roles, dropped=still_dropped))
    actors = [(address_of(name), actor) for name, actor in release.actors().items()]
    await all_started([(to, actor.refresh.remote()) for to, actor in actors if to and to in changed])
    return changed + dropped
