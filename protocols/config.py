"""An app's configuration: its channels, people, limits and rates."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    model_validator,
)

from reach_fabric.protocols.abilities import Environment
from reach_fabric.protocols.alerts import Alerts
from reach_fabric.protocols.callbacks import Callbacks
from reach_fabric.protocols.campaigns import CampaignSettings
from reach_fabric.protocols.gateway import GatewaySettings
from reach_fabric.protocols.history import HistorySettings
from reach_fabric.protocols.limits import Limits, Rate
from reach_fabric.protocols.mcp import McpServer
from reach_fabric.protocols.people import PersonId, Profile, Region
from reach_fabric.protocols.policy import Policy
from reach_fabric.protocols.remote_agents import RemoteAgent
from reach_fabric.protocols.section import Name, Section, Text, fold_case, validate_section
from reach_fabric.protocols.templates import Templates


class ChannelConfig(Section):
    """A channel's entry, whose settings only its adapter can check. They hold secrets in clear."""

    type: Text
    settings: dict[str, Any] = Field(default_factory=dict, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _gather_settings(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if given.get("type") is None:
            raise ValueError("a channel needs a `type`, such as `type: smtp`")
        settings = {key: value for key, value in given.items() if key != "type"}
        if list(settings) == ["settings"] and isinstance(settings["settings"], Mapping):
            return given
        return {"type": given["type"], "settings": settings}


class Config(Section):
    channels: dict[Name, ChannelConfig] = Field(default_factory=dict)
    people: dict[PersonId, Profile] = Field(default_factory=dict)
    a2a: dict[Name, RemoteAgent] = Field(default_factory=dict)
    mcp: dict[Name, McpServer] = Field(default_factory=dict)
    region: Region | None = None
    """The country of phone numbers that are typed without its code."""
    limits: Limits = Field(default_factory=Limits)
    templates: Templates = Field(default_factory=dict)
    rates: dict[Name, Rate] = Field(default_factory=dict)
    callbacks: Callbacks = Callbacks()
    gateway: GatewaySettings | None = None
    """Without it, only `reach run` and `reach deploy` start the gateway."""
    alerts: Alerts = Alerts()
    campaigns: CampaignSettings = CampaignSettings()
    history: HistorySettings = HistorySettings()
    environment: Environment = "production"
    """In `test`, every message is treated as test-only."""
    policy: Policy = Policy()
    durability: Annotated[Literal["strict", "relaxed"], BeforeValidator(fold_case)] = "strict"
    """`relaxed` accepts a Redis that has neither `appendfsync always` nor a replica."""

    _origin: str = PrivateAttr(default="config")

    @classmethod
    def parse(cls, given: object, origin: str) -> Self:
        """Validate what was read from `origin`, or raise `ConfigError`."""
        config = validate_section(cls, given, origin)
        config._origin = origin
        return config

    @property
    def origin(self) -> str:
        """The file it came from, for error messages."""
        return self._origin
