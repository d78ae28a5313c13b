"""Addresses: an agent's name, or `person:ID`, `channel:NAME`, `topic:NAME`."""

import re

from reach_fabric.protocols.errors import ConfigError

PERSON, CHANNEL, TOPIC = "person:", "channel:", "topic:"
ROUTER = "system:router"
"""The queue that serves every person."""

_NAME = re.compile(r"[\w.-]{1,64}")


def is_for_people(address: str) -> bool:
    return address.startswith((PERSON, CHANNEL)) or address == ROUTER


def check_name(name: object, of: str) -> str:
    """Names become parts of Redis keys, service names and tool names."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(f"{name!r} cannot name {of}: use 1 to 64 letters, digits, '_', '-' or '.'")
    return name
