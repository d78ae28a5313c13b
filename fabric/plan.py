"""An app, checked and ready to deploy: all that it runs, and what the store must know of it."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.tools import describe
from reach_fabric.fabric.schedules import Schedule
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.control import Control
from reach_fabric.fabric.store.records import Entry, Spec
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.fabric.store.store import Store
from reach_fabric.fabric.target import target_named
from reach_fabric.protocols.address import CHANNEL, PERSON, ROUTER, TOPIC, is_for_people
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.wording import suggest

logger = logging.getLogger("reach_fabric")


@dataclass(frozen=True)
class Plan:
    name: str
    settings: Settings
    hosted: Sequence[Agent[Any, Any]]
    """The app's agents, its channels and the router."""
    people: Sequence[str]
    schedules: Sequence[Schedule]

    @property
    def agents(self) -> Mapping[str, Agent[Any, Any]]:
        return {agent.address: agent for agent in self.hosted if not is_for_people(agent.address)}

    def without_agents(self) -> "Plan":
        """The part that comes from the config."""
        return replace(self, hosted=[agent for agent in self.hosted if is_for_people(agent.address)])

    def _entries(self) -> list[Entry]:
        """Raises `ConfigError` for a type that cannot be stored."""
        entries, topics = [], dict[str, list[str]]()
        for agent in self.hosted:
            policy = agent.policy
            handoff = list(policy.handoff) or None
            spec = Spec(policy.attempts, agent.state is not None, policy.repeatable, handoff, policy.replicas)
            entries.append(Entry(agent.address, spec, tool_of(agent)))
            for topic in dict.fromkeys(policy.subscribes):
                topics.setdefault(topic, []).append(agent.address)
        return entries + [Entry(topic, Spec(subscribers=agents)) for topic, agents in topics.items()]

    def _check_addresses(self, known: set[str]) -> None:
        takers = {address for address in known if not address.startswith(TOPIC)}
        uses = [(f"agent {a.name} hands off to", to, takers) for a in self.hosted for to in a.policy.handoff]
        uses += [(f"schedule {s.name} sends to", s.envelope.to, known) for s in self.schedules]
        for schedule in self.schedules:
            agent = self.agents.get(schedule.envelope.to)
            if agent and agent.state and not schedule.envelope.key:
                raise ConfigError(f"schedule {schedule.name}: {agent.name} keeps state, so it needs key=...")
        for use, address, allowed in uses:
            if address not in allowed:
                raise ConfigError(f"{use} {address!r}, which cannot take it. {suggest(address, allowed)}")

    async def check(self, store: Store, dropped: Collection[str] = ()) -> None:
        """Raises `ConfigError` if it uses an address that neither it nor the rest of the app serves."""
        own = {*self._people, *(entry.address for entry in self._entries())}
        self._check_addresses({*await store.names(), *own}.difference(set(dropped) - own, [ROUTER]))

    @property
    def _people(self) -> list[str]:
        return [PERSON + person_id for person_id in self.people]

    async def register(self, session: Session, dropped: Sequence[str] | None = None) -> None:
        """With `dropped`, it replaces the deploy that had those addresses, rather than add to it."""
        await Control(session.store).deploy(self.settings, self._entries(), self._people, dropped)
        session.adopt(self.settings)

    async def undeclared(self, store: Store) -> list[str]:
        """The stored addresses and people that it does not have."""
        return sorted({*await store.names()} - {*self._people, *(e.address for e in self._entries())})

    async def take_over(self, session: Session) -> None:
        """Register it on a store that nothing else runs on, so that the hosts known there are dead."""
        store, dropped = session.store, await self.undeclared(session.store)
        await self.check(store, dropped)
        await self.register(session, dropped)
        for queue in (await store.overview()).queues:
            for host in queue.hosts:
                await store.evict(host.token, crashed=True)
            if queue.address in dropped and not await Control(store).remove(queue.address):
                logger.warning(
                    "%s is no longer in the app. Its tasks are kept until it is back.", queue.address
                )


def tool_of(agent: Agent[Any, Any]) -> str | None:
    address = agent.address
    if address.startswith(CHANNEL):
        about = f"Send a message on the {address.removeprefix(CHANNEL)} channel."
        return describe(address, about, "message", target_named(address).payload, keyed=False)
    if address == ROUTER:
        return None
    return describe(
        address, agent.description, agent.signature.parameter, agent.target.payload, bool(agent.state)
    )
