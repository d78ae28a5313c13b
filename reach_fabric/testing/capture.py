"""What stands in for channels and agents in a test or a drill."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter

from reach_fabric.adapters.channels.function import channel_of
from reach_fabric.adapters.channels.registry import ChannelPlan, adapter_for, channel_entries, check_addresses
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.delivery.inbox import InboxChannel, InboxSettings
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.channel import Channel, ChannelSettings, FailureKind, SendFailed
from reach_fabric.protocols.config import ChannelConfig, Config
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.section import validate_section
from reach_fabric.protocols.wording import suggest

_Send = Callable[[str, Delivery], Awaitable[str | None]]


@dataclass(frozen=True)
class Sent:
    channel: str
    delivery: Delivery
    """As the real adapter would have got it."""
    provider_id: str

    @property
    def person(self) -> str | None:
        return self.delivery.person

    @property
    def address(self) -> str | None:
        return self.delivery.address

    @property
    def message(self) -> Message:
        return self.delivery.message

    @property
    def text(self) -> str:
        return self.message.plain


def captured_channels(
    config: Config, own: Mapping[str, type[Channel[Any]]], send: _Send
) -> dict[str, ChannelPlan]:
    """The app's channels with their abilities and limits. No real adapter is built: `send` gets its name."""
    plans = {}
    for name, entry in channel_entries(config, own).items():
        real = adapter_for(name, entry, own, config.origin)
        if real is InboxChannel:
            settings = validate_section(InboxSettings, _filled(entry), config.origin, ("channels", name))
            plans[name] = ChannelPlan(name, _watched_inbox(partial(send, name)), settings)
            continue
        captured = channel_of(partial(send, name))
        captured.abilities = _abilities(real, entry)
        plans[name] = ChannelPlan(name, captured, _common_settings(name, real, entry, config.origin))
    check_addresses(config, plans)
    return plans


def _watched_inbox(watch: Callable[[Delivery], Awaitable[object]]) -> type[InboxChannel]:
    """The inbox reaches only the throwaway store, so it stays real."""

    class WatchedInbox(InboxChannel):
        async def send(self, delivery: Delivery) -> str:
            await watch(delivery)
            return await super().send(delivery)

    return WatchedInbox


def _filled(entry: ChannelConfig) -> dict[str, Any]:
    """The settings that need nothing from the environment."""
    return {field: value for field, value in entry.settings.items() if "${" not in str(value)}


def _abilities(real: type[Channel[Any]], entry: ChannelConfig) -> Abilities:
    """As its settings make them, unless that depends on the very value of a secret."""
    try:
        return real.abilities_for(_sketch(real.Settings, entry.settings))
    except Exception:
        return real.abilities


def _sketch(model: type[BaseModel], given: Mapping[str, Any]) -> Any:
    """Settings in which what reads the environment is at least present."""
    values = {}
    for name in given.keys() & model.model_fields.keys():
        field, value = model.model_fields[name], given[name]
        kinds = [kind for kind in (field.annotation, *get_args(field.annotation)) if isinstance(kind, type)]
        nested = next((kind for kind in kinds if issubclass(kind, BaseModel)), None)
        if "${" not in str(value):
            values[name] = TypeAdapter(field.rebuild_annotation()).validate_python(value)
        elif nested and isinstance(value, Mapping):
            values[name] = _sketch(nested, value)
        elif field.is_required() or field.default is None:
            values[name] = value
    return model.model_construct(**values)


def _common_settings(
    name: str, real: type[Channel[Any]], entry: ChannelConfig, origin: str
) -> ChannelSettings:
    """Those that every channel has. The adapter's own may hold secrets that a test does not have."""
    common, declared = ChannelSettings.model_fields, real.Settings.model_fields
    defaults = {
        field: declared[field].get_default(call_default_factory=True)
        for field in common
        if declared[field].default != common[field].default and not declared[field].is_required()
    }
    given = {field: value for field, value in _filled(entry).items() if field in common}
    settings = validate_section(ChannelSettings, given, origin, ("channels", name))
    return settings.model_copy(update={field: defaults[field] for field in defaults.keys() - given.keys()})


class Outbox:
    def __init__(self) -> None:
        self.sent: list[Sent] = []
        self.failures: dict[str, FailureKind | None] = {}

    def capture(self, config: Config, own: Mapping[str, type[Channel[Any]]]) -> dict[str, ChannelPlan]:
        plans = captured_channels(config, own, self._send)
        self.failures = dict.fromkeys(plans)
        return plans

    async def _send(self, channel: str, delivery: Delivery) -> str:
        if kind := self.failures[channel]:
            raise SendFailed(kind, "the test makes this channel fail")
        self.sent.append(Sent(channel, delivery, f"captured-{len(self.sent) + 1}"))
        return self.sent[-1].provider_id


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
