"""Putting an app's code and its config together, into all that is to run."""

from collections.abc import Mapping, Sequence
from typing import Any

from reach_fabric.adapters.a2a.agents import errand_agents, remote_agents
from reach_fabric.adapters.callbacks.service import CALLBACKS
from reach_fabric.adapters.channels.registry import ChannelPlan
from reach_fabric.adapters.gateway.service import gateway_services
from reach_fabric.adapters.history.service import history_services
from reach_fabric.adapters.mcp.remote import mcp_agents
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.audiences.runner import campaign_agent
from reach_fabric.fabric.delivery.channel_agent import channel_agent
from reach_fabric.fabric.delivery.upkeep import needs_upkeep
from reach_fabric.fabric.people.declared import declared_people
from reach_fabric.fabric.plan import Plan
from reach_fabric.fabric.routing.canaries import check_policy
from reach_fabric.fabric.routing.gates import Gate
from reach_fabric.fabric.routing.router import router_agent
from reach_fabric.fabric.schedules import Recurrence
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.config import Config

Agents = Mapping[str, Agent[Any, Any]]


def with_test_remotes(config: Config, own: Agents) -> Agents:
    """For a config that was read without its variables: a test's, or a drill's."""
    servers = mcp_agents(config.mcp, config.origin, is_test=True)
    return {**own, **servers, **remote_agents(config, own, is_test=True)}


def make_plan(
    name: str,
    config: Config,
    own: Agents,
    channels: Mapping[str, ChannelPlan],
    *,
    gates: Sequence[Gate],
    recurrences: Sequence[Recurrence],
    agents: Agents,
    trace_ui: str | None,
) -> Plan:
    """`agents` are the app's `own` or their stand-ins. A remote that is among them is taken from there."""
    hosted = [
        *agents.values(),
        *remote_agents(config, own, but=agents).values(),
        *errand_agents(config),
        *mcp_agents(config.mcp, config.origin, but=agents).values(),
        *(channel_agent(c.name, c.adapter, c.settings) for c in channels.values()),
    ]
    check_policy(config.policy, channels, config.origin)
    if channels:
        hosted += [router_agent(config.policy.replicas, list(gates)), campaign_agent(config.campaigns)]
    if config.templates:
        from reach_fabric.fabric.content.templates import check_templates

        check_templates(config.templates, channels, config.origin)
    settings = Settings.of(config, {name: channel.profile for name, channel in channels.items()}, trace_ui)
    services = [CALLBACKS] if config.callbacks.public_url or needs_upkeep(hosted) else []
    services += gateway_services(config) + history_services(config.history)
    schedules = [recurrence.checked(agents, settings) for recurrence in recurrences]
    return Plan(name, settings, hosted, set(own), declared_people(config, settings), schedules, services)
