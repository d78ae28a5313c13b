"""Finds each channel's adapter and checks its settings and addresses, before anything is started."""

import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from reach_fabric.protocols.abilities import ChannelProfile
from reach_fabric.protocols.channel import Channel, ChannelSettings
from reach_fabric.protocols.config import ChannelConfig, Config
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.section import config_fault, validate_section
from reach_fabric.protocols.wording import suggest

ENTRY_POINT_GROUP = "reach_fabric.channels"

# Named rather than imported, so that a process loads only the libraries of the channels it has.
_BUILT_IN = {
    "aliyun_sms": f"{__package__}.aliyun_sms:AliyunSmsChannel",
    "apns": f"{__package__}.apns:ApnsChannel",
    "apprise": f"{__package__}.apprise:AppriseChannel",
    "console": f"{__package__}.console:ConsoleChannel",
    "dingtalk_notice": f"{__package__}.dingtalk:DingTalkNotice",
    "dingtalk_robot": f"{__package__}.dingtalk:DingTalkRobot",
    "discord": f"{__package__}.discord:DiscordChannel",
    "fcm": f"{__package__}.fcm:FcmChannel",
    "feishu_app": f"{__package__}.feishu:FeishuApp",
    "feishu_bot": f"{__package__}.feishu:FeishuBot",
    "jpush": f"{__package__}.jpush:JPushChannel",
    "slack": f"{__package__}.slack:SlackChannel",
    "smtp": f"{__package__}.smtp:SmtpChannel",
    "telegram": f"{__package__}.telegram:TelegramChannel",
    "twilio": f"{__package__}.twilio:TwilioChannel",
    "webhook": f"{__package__}.webhook:WebhookChannel",
    "wecom_app": f"{__package__}.wecom:WeComApp",
    "wecom_robot": f"{__package__}.wecom:WeComRobot",
    "inbox": "reach_fabric.fabric.delivery.inbox:InboxChannel",
}

_Adapters = Mapping[str, type[Channel[Any]]]


@dataclass(frozen=True)
class ChannelPlan:
    """All that a process needs to build a channel: `plan.adapter(plan.name, plan.settings)`."""

    name: str
    adapter: type[Channel[Any]]
    settings: ChannelSettings

    @property
    def profile(self) -> ChannelProfile:
        return self.adapter.profile(self.settings)


def built_in_adapters() -> _Adapters:
    return {name: _find_adapter(name, {}) for name in _BUILT_IN}


def plan_channels(config: Config, own: _Adapters) -> dict[str, ChannelPlan]:
    """Every channel of an app by name, given its own adapters by type name. Raises `ConfigError`."""
    plans = {
        name: _plan(name, entry, own, config.origin) for name, entry in channel_entries(config, own).items()
    }
    check_addresses(config, plans)
    return plans


def channel_entries(config: Config, own: _Adapters) -> dict[str, ChannelConfig]:
    """The configured channels, and those that exist without an entry."""
    entries = {**config.channels, **_entries_for_unused(config, own)}
    for name in ("console", "inbox"):
        if any(name in person.addresses for person in config.people.values()):
            entries.setdefault(name, ChannelConfig(type=name))
    return entries


def _entries_for_unused(config: Config, own: _Adapters) -> dict[str, ChannelConfig]:
    used = {_spelling_among(entry.type, own) for entry in config.channels.values()}
    entries = {name: ChannelConfig(type=name) for name in own if name not in used}
    for name in entries:
        if name in config.channels:
            rule = f"the app's own adapter {name!r} would go unused. Write `type: {name}`, or rename one."
            raise config_fault(config.origin, ("channels", name), rule)
    return entries


def _plan(name: str, entry: ChannelConfig, own: _Adapters, origin: str) -> ChannelPlan:
    adapter = adapter_for(name, entry, own, origin)
    settings = validate_section(adapter.Settings, entry.settings, origin, ("channels", name))
    if isinstance(to := getattr(settings, "to", None), str):
        try:
            adapter.check_address(to)
        except ValueError as error:
            raise config_fault(origin, ("channels", name, "to"), str(error)) from None
    return ChannelPlan(name, adapter, settings)


def adapter_for(name: str, entry: ChannelConfig, own: _Adapters, origin: str) -> type[Channel[Any]]:
    try:
        return _find_adapter(entry.type, own)
    except ConfigError as error:
        raise config_fault(origin, ("channels", name, "type"), str(error)) from error.__cause__


def _find_adapter(type_name: str, own: _Adapters) -> type[Channel[Any]]:
    found: object
    if spelling := _spelling_among(type_name, own):
        found = own[spelling]
    elif spelling := _spelling_among(type_name, _BUILT_IN):
        found = pkgutil.resolve_name(_BUILT_IN[spelling])
    else:
        found = _load_installed(type_name, others=[*own, *_BUILT_IN])
    if not (isinstance(found, type) and issubclass(found, Channel)) or inspect.isabstract(found):
        raise ConfigError(f"the adapter {type_name!r} must be a subclass of Channel that defines `send`")
    return found


def _load_installed(type_name: str, others: Iterable[str]) -> object:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT_GROUP)
    spelling = _spelling_among(type_name, installed.names)
    if spelling is None:
        nearest = suggest(type_name, [*others, *installed.names])
        raise ConfigError(f"no adapter is called {type_name!r}. {nearest}")
    try:
        return installed[spelling].load()
    except Exception as error:
        raise ConfigError(f"cannot load {installed[spelling].value}: {error!r}") from error


def _spelling_among(type_name: str, known: Iterable[str]) -> str | None:
    """The known name that differs at most in case; an exact match comes first."""
    alike = [name for name in known if name.casefold() == type_name.casefold()]
    return type_name if type_name in alike else min(alike, default=None)


def check_addresses(config: Config, plans: Mapping[str, ChannelPlan]) -> None:
    """By each adapter's own rule. The directory checks email addresses, phone numbers and channels' names."""
    kinds = {name: plan.profile.abilities.address for name, plan in plans.items()}
    for person_id, person in config.people.items():
        for key, address in person.addresses.items():
            for channel, kind in kinds.items():
                if address is None or key not in (channel, kind) or kind in ("email", "phone"):
                    continue
                try:
                    plans[channel].adapter.check_address(address)
                except ValueError as error:
                    path = ("people", person_id, "addresses", key)
                    raise config_fault(config.origin, path, str(error)) from None
