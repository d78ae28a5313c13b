"""What stands in for channels and agents in a test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from reach_fabric.adapters.channels.function import channel_of
from reach_fabric.adapters.channels.registry import ChannelPlan, channel_entries, check_addresses
from reach_fabric.fabric.agent import Agent
from reach_fabric.protocols.channel import Channel, ChannelSettings, FailureKind, SendFailed
from reach_fabric.protocols.config import Config
from reach_fabric.protocols.content import Delivery, Message
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.wording import suggest


@dataclass(frozen=True)
class Sent:
    channel: str
    person: str | None
    address: str | None
    message: Message

    @property
    def text(self) -> str:
        return self.message.plain


class Outbox:
    def __init__(self) -> None:
        self.sent: list[Sent] = []
        self.failures: dict[str, FailureKind | None] = {}

    def capture(self, config: Config, own: Mapping[str, type[Channel[Any]]]) -> dict[str, ChannelPlan]:
        """The app's channels by name only: no real adapter is even loaded."""
        self.failures = dict.fromkeys(channel_entries(config, own))
        plans = {name: ChannelPlan(name, self._adapter(name), ChannelSettings()) for name in self.failures}
        check_addresses(config, plans)
        return plans

    def _adapter(self, name: str) -> type[Channel[Any]]:
        async def send(delivery: Delivery) -> None:
            if kind := self.failures[name]:
                raise SendFailed(kind, "the test makes this channel fail")
            self.sent.append(Sent(name, delivery.person, delivery.address, delivery.message))

        return channel_of(send)


def stand_ins(
    agents: Mapping[str, Agent[Any, Any]], replace: Mapping[Any, Callable[..., Any]]
) -> dict[str, Agent[Any, Any]]:
    """A stand-in keeps the options and types of the agent that it replaces."""
    found = dict(agents)
    for replaced, handler in replace.items():
        name = replaced.name if isinstance(replaced, Agent) else replaced
        if name not in agents:
            raise ConfigError(
                f"cannot replace {name!r}: the app has no such agent. {suggest(str(name), agents)}"
            )
        original = agents[name]
        found[name] = stand_in = Agent[Any, Any](handler, dict(original.policy))
        stand_in.signature, stand_in.description = original.signature, original.description
    return found
