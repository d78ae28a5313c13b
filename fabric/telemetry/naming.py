"""What spans are called and what they say, for a person who reads the tree."""

from collections.abc import Mapping
from typing import Any

from reach_fabric.fabric.store.records import Past
from reach_fabric.protocols.address import CHANNEL, PERSON
from reach_fabric.protocols.envelope import Envelope

SCOPE = "reach_fabric"

SKETCHED = frozenset(
    {
        *("messaging.system", "messaging.destination.name", "messaging.message.id"),
        *("gen_ai.conversation.id", "gen_ai.operation.name", "gen_ai.agent.name", "gen_ai.tool.name"),
        *("reach.key", "reach.sender", "reach.attempt", "reach.run", "reach.queued_ms"),
        *("reach.handoff.from", "reach.handoff.reason", "reach.detached_from"),
    }
)
"""The attributes that outlive a dead host. A handler can add any other, so no other is stored."""


def message_attributes(envelope: Envelope, operation: str) -> dict[str, Any]:
    conversation = envelope.conversation or envelope.id
    attributes = {
        "messaging.system": "reach_fabric",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": envelope.to,
        "messaging.message.id": envelope.id,
        "messaging.message.conversation_id": conversation,
        "gen_ai.conversation.id": conversation,
    }
    if envelope.key:
        attributes["reach.key"] = envelope.key
    return attributes


def name_tool(attributes: dict[str, Any], tool: str) -> str:
    attributes["gen_ai.operation.name"], attributes["gen_ai.tool.name"] = "execute_tool", tool
    return f"execute_tool {tool}"


def describe_run(envelope: Envelope, past: Past) -> tuple[str, dict[str, Any]]:
    """The name and attributes of the span for one run of a handler."""
    attributes, address = message_attributes(envelope, "process"), envelope.to
    if address.startswith(PERSON):
        name = f"route {address}"
    elif address.startswith(CHANNEL):
        name = name_tool(attributes, address.removeprefix(CHANNEL))
    else:
        name = f"invoke_agent {address}"
        attributes["gen_ai.operation.name"], attributes["gen_ai.agent.name"] = "invoke_agent", address
    attributes["reach.attempt"], attributes["reach.queued_ms"] = envelope.attempt, envelope.queued
    if envelope.run > 1:
        attributes["reach.run"] = envelope.run
    if envelope.sender:
        attributes["reach.sender"] = envelope.sender
    if past.linked and envelope.trace:
        # Some backends drop links, so the id is an attribute too.
        attributes["reach.detached_from"] = envelope.trace[3:35]
    if past.handoffs:
        latest = past.handoffs[-1]
        attributes["reach.handoff.from"], attributes["reach.handoff.reason"] = latest.address, latest.reason
    # A tree shows only the start of each name, so that is where it says why a run is not the first.
    if envelope.attempt > 1:
        name = f"attempt {envelope.attempt}: {name}"
    elif past.handoffs:
        name = f"handoff from {past.handoffs[-1].address}: {name}"
    elif envelope.run > 1:
        name = f"resumed: {name}"
    return name, attributes


def run_name_of(attributes: Mapping[str, Any]) -> str | None:
    """The name under which the store looks for the sketch of a run that crashed."""
    if "reach.attempt" not in attributes:
        return None
    return f"{attributes.get('messaging.message.id')}:{attributes.get('reach.run', 1)}"
