"""Addresses: an agent's name, or `person:ID`, `channel:NAME`, `topic:NAME`, `audience:EXPRESSION`."""

import re

from reach_fabric.protocols.errors import ConfigError

PERSON, CHANNEL, TOPIC, AUDIENCE = "person:", "channel:", "topic:", "audience:"
SYSTEM = "system:"
"""Begins the fabric's own queues."""
ROUTER = "system:router"
"""The queue that serves every person."""
CAMPAIGNS = "system:campaigns"
"""The queue that serves every audience."""

_NAME = re.compile(r"[\w.-]{1,64}")


def is_for_people(address: str) -> bool:
    return address.startswith((PERSON, CHANNEL)) or address in (ROUTER, CAMPAIGNS)


def reply_address(person: str, channel: str) -> str:
    """The address that answers a person on the channel where they wrote."""
    return f"{PERSON}{person}/{channel}"


def split_reply(address: str) -> tuple[str, str | None]:
    """The address proper and, of a `reply_address`, the channel."""
    if not address.startswith(PERSON):
        return address, None
    person, _, channel = address.partition("/")
    return person, channel or None


def inbound_topic(channel_address: str) -> str:
    """The topic under which the store lists the subscribers of `channel:NAME`."""
    return TOPIC + channel_address


def check_name(name: object, of: str) -> str:
    """Names become parts of Redis keys, service names and tool names."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(f"{name!r} cannot name {of}: use 1 to 64 letters, digits, '_', '-' or '.'")
    return name
