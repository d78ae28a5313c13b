"""An app's settings as they are stored, so that every process and the script follow the same ones."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel

from reach_fabric.protocols.abilities import ChannelProfile, Environment, Window
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.alerts import Alerts
from reach_fabric.protocols.callbacks import Callbacks
from reach_fabric.protocols.config import Config
from reach_fabric.protocols.history import HistorySettings
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.limits import Limits, Rate
from reach_fabric.protocols.policy import Policy
from reach_fabric.protocols.templates import Templates

_OF_AGENTS = ("limits", "rates", "relaxed", "trace_ui", "data_dir", "history")


class Settings(BaseModel, frozen=True):
    """A field with the name of one in `Config` is a copy of it, and must hold no secret."""

    limits: Limits = Limits()
    rates: dict[str, Rate] = {}
    templates: Templates = {}
    callbacks: Callbacks = Callbacks()
    alerts: Alerts = Alerts()
    history: HistorySettings = HistorySettings(enabled=False)
    environment: Environment = "production"
    policy: Policy = Policy()
    relaxed: bool = False
    trace_ui: str | None = None
    """Where people read the app's traces."""
    channels: dict[str, ChannelProfile] = {}
    heirs: dict[str, tuple[str, ...]] = {}
    """For each channel that the app once had, the kind or the channels that took its place."""
    region: str | None = None
    data_dir: str = ""
    """The data folder, on the node that deployed the app."""

    @classmethod
    def of(cls, config: Config, channels: Mapping[str, ChannelProfile], trace_ui: str | None = None) -> Self:
        copied = {name: value for name, value in config if name in cls.model_fields}
        own = {"channels": channels, "relaxed": config.durability == "relaxed", "trace_ui": trace_ui}
        return cls.model_validate(copied | own)

    def added_to(self, stored: Self) -> Self:
        """For a deploy that runs beside another. With no channels, it has no say in reaching people."""
        own = [name for name in type(self).model_fields if self.channels or name in _OF_AGENTS]
        fields = {name: getattr(self if name in own else stored, name) for name in type(self).model_fields}
        return self.model_validate(fields | {"channels": stored.channels | self.channels})

    def succeeding(self, stored: Self) -> Self:
        """With heirs for the channels that it drops, so that renaming one undoes no unsubscribe."""
        added = [name for name in self.channels if name not in stored.channels]
        alike = tuple(name for name in added if not self.channels[name].abilities.address)
        gone = {
            name: (kind,) if (kind := profile.abilities.address) else alike
            for name, profile in stored.channels.items()
            if name not in self.channels
        }
        earlier = {
            name: tuple({heir: None for key in keys for heir in gone.get(key, (key,))})
            for name, keys in stored.heirs.items()
            if name not in self.channels
        }
        return self.model_copy(update={"heirs": earlier | gone})

    @cached_property
    def address_kinds(self) -> dict[str, str]:
        """By channel. One that declares no kind has addresses of its own."""
        return {name: profile.abilities.address or name for name, profile in self.channels.items()}

    @classmethod
    def from_script(cls, stored: dict[str, Any]) -> Self:
        # During an upgrade, a newer version may have stored settings that this one does not know.
        return cls.model_validate_json(stored["whole"], extra="ignore")

    def for_script(self) -> dict[str, Any]:
        """What the script reads, in its units, beside the whole as opaque JSON."""
        limits = self.limits
        periods = {
            name: round(getattr(limits, name) * 1000) for name in ("lease", "retention", "breaker_pause")
        }
        counts = {
            name: getattr(limits, name) for name in ("hops", "tasks", "breaker_failures", "breaker_probes")
        }
        periods["half_life"] = math.ceil(self.policy.learning.half_life * 1000)
        if self.history.enabled:
            # For how long work may wait before the archive counts as stalled.
            periods["archives"] = round((self.history.every + self.history.patience) * 1000)
        memory = {"memory": int(limits.memory)} if limits.memory else {}
        paces = {CHANNEL + name: _for_script(profile) for name, profile in self.channels.items()}
        whole = self.model_dump_json()
        return {**periods, **counts, **memory, "paces": paces, "whole": whole, "digest": derived_id(whole)}


def _window(rate: Window) -> dict[str, int]:
    """A provider counts arrivals, and one send may take longer to get there than the next."""
    period = rate.per + min(rate.per / 50, 1)
    return {"most": rate.amount, "period": math.ceil(period * 1000)}


def _for_script(profile: ChannelProfile) -> dict[str, Any]:
    pace = profile.pace
    limits: dict[str, Any] = {"patience": round(pace.patience * 1000)}
    if profile.abilities.cost:
        limits["price"] = profile.abilities.cost
    if pace.rate:
        limits["window"] = _window(pace.rate)
    if pace.per_recipient:
        limits["per_recipient"] = list(map(_window, pace.per_recipient))
    if bucket := pace.bucket:
        limits["bucket"] = {
            "interval": bucket.per * 1000 / bucket.amount,
            "burst": bucket.burst or bucket.amount,
        }
    if pace.quota:
        limits["quota"] = pace.quota
    return limits
