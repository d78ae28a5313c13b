"""What stands in for channels and agents in a test or a drill."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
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


def captured_channels(
    config: Config, own: Mapping[str, type[Channel[Any]]], send: Callable[[str, Delivery], Awaitable[None]]
) -> dict[str, ChannelPlan]:
    """The app's channels by name only: no real adapter is even loaded. `send` gets that name."""
    plans = {
        name: ChannelPlan(name, channel_of(partial(send, name)), ChannelSettings())
        for name in channel_entries(config, own)
    }
    check_addresses(config, plans)
    return plans


class Outbox:
    def __init__(self) -> None:
        self.sent: list[Sent] = []
        self.failures: dict[str, FailureKind | None] = {}

    def capture(self, config: Config, own: Mapping[str, type[Channel[Any]]]) -> dict[str, ChannelPlan]:
        plans = captured_channels(config, own, self._send)
        self.failures = dict.fromkeys(plans)
        return plans

    async def _send(self, channel: str, delivery: Delivery) -> None:
        if kind := self.failures[channel]:
            raise SendFailed(kind, "the test makes this channel fail")
        self.sent.append(Sent(channel, delivery.person, delivery.address, delivery.message))


def stand_in(
    original: Agent[Any, Any], handler: Callable[..., Any], arguments: tuple[Any, ...] = (), **changes: Any
) -> Agent[Any, Any]:
    """It keeps the address, the types and, but for `changes`, the options of the agent that it replaces."""
    options = {**dict(original.policy), **changes}
    agent = Agent[Any, Any](handler, options, address=original.address, arguments=arguments)
    agent.signature, agent.description = original.signature, original.description
    return agent


def stand_ins(
    agents: Mapping[str, Agent[Any, Any]], replace: Mapping[Any, Callable[..., Any]]
) -> dict[str, Agent[Any, Any]]:
    found = dict(agents)
    for replaced, handler in replace.items():
        name = replaced.name if isinstance(replaced, Agent) else replaced
        if name not in agents:
            raise ConfigError(
                f"cannot replace {name!r}: the app has no such agent. {suggest(str(name), agents)}"
            )
        found[name] = stand_in(agents[name], handler)
    return found
