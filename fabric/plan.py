"""An app, checked and ready to deploy: all that it runs, and what the store must know of it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.tools import describe
from reach_fabric.fabric.schedules import Schedule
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

    def _entries(self) -> list[Entry]:
        """Raises `ConfigError` for a type that cannot be stored."""
        entries, topics = [], dict[str, list[str]]()
        for agent in self.hosted:
            policy = agent.policy
            spec = Spec(
                policy.attempts, agent.state is not None, policy.repeatable, list(policy.handoff) or None
            )
            entries.append(Entry(agent.address, spec, _tool(agent)))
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

    async def register(self, store: Store, *, sole: bool) -> None:
        """With `sole`, nothing else runs on this store, so this plan replaces whatever was there."""
        entries, people = self._entries(), [PERSON + person_id for person_id in self.people]
        served_elsewhere = [] if sole else await store.names()
        self._check_addresses({*served_elsewhere, *people, *(entry.address for entry in entries)} - {ROUTER})
        for address in await store.deploy(self.settings, entries, people, sole=sole):
            logger.warning("%s is no longer in the app. Its queued tasks are kept until it is back.", address)


def _tool(agent: Agent[Any, Any]) -> str | None:
    address = agent.address
    if address.startswith(CHANNEL):
        about = f"Send a message on the {address.removeprefix(CHANNEL)} channel."
        return describe(address, about, "message", target_named(address).payload, keyed=False)
    if address == ROUTER:
        return None
    return describe(
        address, agent.description, agent.signature.parameter, agent.target.payload, bool(agent.state)
    )
