"""A person as they are stored, and what a profile does to them. No I/O."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self, TypeVar

from msgspec import Struct, json
from msgspec.structs import replace

from reach_fabric.fabric.store.people import Record
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.people import Person

T = TypeVar("T")

OWN_ID = "person"
"""The kind of address that everyone has: their id."""

_PLAIN_FIELDS = ("name", "timezone", "language", "test")


class Address(Struct, frozen=True, array_like=True):
    alias: str
    address: str


class Details(Struct, frozen=True, omit_defaults=True):
    name: str | None = None
    addresses: dict[str, Address] = {}
    """By channel or by kind."""
    aliases: tuple[str, ...] = ()
    preferences: dict[str, tuple[str, ...]] = {}
    timezone: str | None = None
    language: str | None = None
    tags: tuple[str, ...] = ()
    test: bool = False

    @property
    def bound(self) -> tuple[str, ...]:
        return _distinct([*(address.alias for address in self.addresses.values()), *self.aliases])

    def without(self, aliases: Collection[str]) -> Self:
        return replace(
            self,
            addresses={key: found for key, found in self.addresses.items() if found.alias not in aliases},
            aliases=tuple(alias for alias in self.aliases if alias not in aliases),
        )

    def following(self, before: "Details", after: "Details") -> Self:
        """With what differs between two other versions changed here too, and all else left as it is."""
        return replace(
            self,
            **{name: new for name in _PLAIN_FIELDS if (new := getattr(after, name)) != getattr(before, name)},
            addresses=_follow_entries(self.addresses, before.addresses, after.addresses),
            preferences=_follow_entries(self.preferences, before.preferences, after.preferences),
            aliases=_follow_items(self.aliases, before.aliases, after.aliases),
            tags=_follow_items(self.tags, before.tags, after.tags),
        )


class Patch(Struct, frozen=True, omit_defaults=True):
    """A checked profile. What it does not mention stays as it is."""

    values: dict[str, Any] = {}
    addresses: dict[str, Address | None] = {}
    preferences: dict[str, tuple[str, ...] | None] = {}
    aliases: tuple[str, ...] = ()
    unsubscribed: tuple[str, ...] = ()
    active: int | None = None
    """When they were active, or 0 to forget it."""

    def apply(self, details: Details) -> Details:
        values = {name: tuple(value) if name == "tags" else value for name, value in self.values.items()}
        return replace(
            details,
            **values,
            addresses=_overlay(details.addresses, self.addresses),
            preferences=_overlay(details.preferences, self.preferences),
            aliases=_distinct([*details.aliases, *self.aliases]),
        )


decode_details = json.Decoder(Details).decode


def person_of(person_id: str, record: Record, settings: Settings) -> Person:
    """In terms of the channels that the app has now."""
    details, addresses, kinds = decode_details(record.details), {}, settings.address_kinds
    for key, found in details.addresses.items():
        for channel in _channels(key, kinds):
            if channel == key or channel not in details.addresses:
                addresses[channel] = found.address
        # One that was given for a channel which is gone is still an address of its kind.
        for channel in heirs_of(key, settings) if key in settings.heirs else ():
            if found.alias.startswith(f"{kinds[channel]}:"):
                addresses.setdefault(channel, found.address)
    for channel, kind in kinds.items():
        if kind == OWN_ID:
            addresses[channel] = person_id
    unsubscribed = list(record.unsubscribed)
    for key, _, intent in (entry.partition("/") for entry in record.unsubscribed):
        unsubscribed += (
            f"{channel}/{intent}" for channel in [*_channels(key, kinds), *heirs_of(key, settings)]
        )
    return Person(
        id=person_id,
        name=details.name,
        addresses=addresses,
        aliases=record.aliases,
        preferences={
            when: _distinct(channel for key in keys for channel in _channels(key, kinds))
            for when, keys in details.preferences.items()
        },
        timezone=details.timezone,
        language=details.language,
        tags=details.tags,
        test=details.test,
        active_at=instant(record.active) if record.active else None,
        unsubscribed=_distinct(unsubscribed),
        suppressed={
            channel: reason
            for key, address, reason in record.suppressed
            for channel in [key, *heirs_of(key, settings)]
            if addresses.get(channel, "").lower() == address.lower()
        },
    )


def heirs_of(channel: str, settings: Settings) -> list[str]:
    """The channels that follow what people said of one which is gone."""
    return [
        heir for key in settings.heirs.get(channel, ()) for heir in _channels(key, settings.address_kinds)
    ]


def _channels(key: str, kinds: Mapping[str, str]) -> list[str]:
    return [channel for channel, kind in kinds.items() if key in (channel, kind)]


def _distinct(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _overlay(entries: Mapping[str, T], changes: Mapping[str, T | None]) -> dict[str, T]:
    """Changes that name every entry also give their order."""
    merged = changes if changes.keys() >= entries.keys() else {**entries, **changes}
    return {key: value for key, value in merged.items() if value is not None}


def _follow_entries(own: Mapping[str, T], before: Mapping[str, T], after: Mapping[str, T]) -> dict[str, T]:
    changes = {key: after.get(key) for key in [*after, *before] if after.get(key) != before.get(key)}
    merged = {key: value for key, value in {**own, **changes}.items() if value is not None}
    if list(before) == list(after):
        return merged
    return {key: merged[key] for key in [*after, *merged] if key in merged}


def _follow_items(own: tuple[str, ...], before: tuple[str, ...], after: tuple[str, ...]) -> tuple[str, ...]:
    kept = [item for item in own if item in after or item not in before]
    return _distinct([*kept, *(item for item in after if item not in before)])
