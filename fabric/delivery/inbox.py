"""The `inbox` channel: in-app messages, kept in the store. `fabric.inbox` reads them."""

from typing import cast

from pydantic import Field

from reach_fabric.fabric.host.attempt import Attempt
from reach_fabric.fabric.host.branches import current_activity
from reach_fabric.fabric.store import in_app
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.channel import Channel, ChannelSettings, SendFailed
from reach_fabric.protocols.delivery import Delivery

_DAY = 86400


class InboxSettings(ChannelSettings):
    concurrency: int = Field(default=512, ge=1)
    """There is no provider to spare, and many sends share one disk sync."""
    keep: int = Field(default=200, ge=1, le=2000)
    """Messages for each person. Past that, the oldest goes."""
    days: float = Field(default=30, ge=1, le=3650)
    """How long an inbox outlasts its latest message."""


class InboxChannel(Channel[InboxSettings]):
    Settings = InboxSettings
    abilities = Abilities(
        formats=("text", "markdown", "html"),
        size=65536,
        unit="bytes",
        buttons=25,
        replies=True,
        receipts=("delivered", "read"),
        success="delivered",
        address="person",
        dedup_window=_DAY,
    )

    async def send(self, delivery: Delivery) -> str:
        if delivery.person is None:
            raise SendFailed("permanent", "an inbox belongs to a person: send to person:ID")
        attempt, settings = cast(Attempt, current_activity.get()), self.settings
        lifetime = round(settings.days * _DAY * 1000)
        placing = in_app.Placing(delivery.id, delivery.person, self.name, settings.keep, lifetime)
        claim = attempt.envelope.id, attempt.envelope.run
        await in_app.put(
            attempt.session.store, claim, placing, delivery.model_dump_json(exclude_defaults=True)
        )
        return delivery.id
