"""An app, checked and ready to deploy: all that it runs, and what the store must know of it."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.tools import describe
from reach_fabric.fabric.people.declared import Declared, Enrolment
from reach_fabric.fabric.schedules import Schedule
from reach_fabric.fabric.service import Service
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.control import Control
from reach_fabric.fabric.store.people import Directory
from reach_fabric.fabric.store.records import Entry, Spec
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.fabric.store.store import Store
from reach_fabric.fabric.target import target_named
from reach_fabric.protocols.address import (
    AUDIENCE,
    CAMPAIGNS,
    CHANNEL,
    PERSON,
    ROUTER,
    SYSTEM,
    TOPIC,
    is_for_people,
)
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.mcp import MCP
from reach_fabric.protocols.wording import suggest

logger = logging.getLogger("reach_fabric")


@dataclass(frozen=True)
class Plan:
    name: str
    settings: Settings
    hosted: Sequence[Agent[Any, Any]]
    """The app's agents, and those made from its config: channels, the router and remote agents."""
    coded: Collection[str]
    """The addresses of the former."""
    people: Declared
    schedules: Sequence[Schedule]
    services: Sequence[Service]

    @property
    def agents(self) -> Mapping[str, Agent[Any, Any]]:
        return {agent.address: agent for agent in self.hosted if not is_for_people(agent.address)}

    def without_agents(self) -> "Plan":
        """The part that comes from the config."""
        return replace(self, hosted=[agent for agent in self.hosted if agent.address not in self.coded])

    def without_implied_services(self) -> "Plan":
        services = [service for service in self.services if not service.is_implied]
        return replace(self, services=services, hosted=[a for a in self.hosted if not a.is_implied])

    def kept_in(self, folder: Path) -> "Plan":
        return replace(self, settings=self.settings.model_copy(update={"data_dir": str(folder)}))

    def with_throwaway_files(self) -> "Plan":
        """For a test or a drill, which must add nothing to the app's real history."""
        history = self.settings.history.model_copy(update={"url": None})
        return replace(self, settings=self.settings.model_copy(update={"history": history}))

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

    def _uses(self) -> list[tuple[str, str, bool]]:
        """Each use of an address: what it is for, the address, and whether a topic will do."""
        uses = [(f"agent {a.name} hands off to", to, False) for a in self.hosted for to in a.policy.handoff]
        uses += [("alerts.to names", to, True) for to in self.settings.alerts.to]
        uses += [
            (f"agent {a.name} subscribes to", topic.removeprefix(TOPIC), False)
            for a in self.hosted
            for topic in a.policy.subscribes
            if topic.startswith(TOPIC + CHANNEL)
        ]
        # An audience's tags are checked at each send. All that it needs now is a channel.
        has_channels = any(agent.address == CAMPAIGNS for agent in self.hosted)
        return uses + [
            (f"schedule {s.name} sends to", s.envelope.to, True)
            for s in self.schedules
            if not (has_channels and s.envelope.to.startswith(AUDIENCE))
        ]

    def _check_addresses(self, known: set[str]) -> None:
        takers = {address for address in known if not address.startswith(TOPIC)}
        for schedule in self.schedules:
            agent = self.agents.get(schedule.envelope.to)
            if agent and agent.state and not schedule.envelope.key:
                raise ConfigError(f"schedule {schedule.name}: {agent.name} keeps state, so it needs key=...")
        for use, address, may_be_topic in self._uses():
            if address not in (allowed := known if may_be_topic else takers):
                raise ConfigError(f"{use} {address!r}, which cannot take it. {suggest(address, allowed)}")

    async def check(self, store: Store, dropped: Collection[str] | None = None) -> None:
        """Raises `ConfigError` if it uses an address that neither it nor the rest of the app serves.

        So it does if it gives one of its people an alias that is someone else's.
        """
        stored, people = await store.names(), set(self.people)
        if stored:
            enrolment = Enrolment(Directory(store), self.people, replaces=dropped is not None)
            await enrolment.check()
            used = [to.removeprefix(PERSON) for _, to, _ in self._uses() if to.startswith(PERSON)]
            people.update(await enrolment.known_among(used))
        own = {*(PERSON + person_id for person_id in people), *(entry.address for entry in self._entries())}
        self._check_addresses({*stored, *own}.difference(set(dropped or ()) - own, [ROUTER, CAMPAIGNS]))

    async def register(self, session: Session, dropped: Sequence[str] | None = None) -> None:
        """With `dropped`, it replaces the deploy that had those addresses, rather than add to it."""
        store, settings = session.store, self.settings
        if await store.names():
            stored = Settings.from_script(await store.call("settings"))
            settings = (settings.added_to(stored) if dropped is None else settings).succeeding(stored)
        await Control(store).deploy(settings, self._entries(), dropped)
        session.adopt(settings)
        await Enrolment(Directory(store), self.people, replaces=dropped is not None).store()

    async def undeclared(self, store: Store) -> list[str]:
        """The stored addresses that it does not have."""
        return sorted({*await store.names()} - {entry.address for entry in self._entries()})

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
    if address.startswith(SYSTEM):
        return None
    if address.startswith(MCP):
        # Its hosts store what the server lists.
        return None
    return describe(
        address,
        agent.description,
        agent.signature.parameter,
        agent.target.payload,
        bool(agent.state),
        agent.target.result,
    )
