"""Which of a person's channels to try, and in what order. Pure functions."""

from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.health import HealthTable
from reach_fabric.protocols.people import Person


def allowed_channels(person: Person, message: Message) -> list[str]:
    return [name for name in person.addresses if not message.channels or name in message.channels]


def rank(channels: list[str], health: HealthTable) -> list[str]:
    """The person's order of preference, with the channels that are known to be down last."""
    return sorted(channels, key=lambda name: CHANNEL + name in health and not health[CHANNEL + name].up)
