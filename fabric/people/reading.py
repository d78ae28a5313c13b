"""What was typed about a person, checked against the app's channels and put in one spelling."""

from collections.abc import Mapping
from typing import Any, get_args

from msgspec.structs import replace

from reach_fabric.fabric.people.dates import DateOrder, read_instant
from reach_fabric.fabric.people.details import OWN_ID, Address, Patch
from reach_fabric.fabric.people.spelling import EMAIL, PHONE, spell
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.envelope import Priority
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.people import ANY, Profile
from reach_fabric.protocols.section import validate_section
from reach_fabric.protocols.wording import clip, suggest

ACTIVE_AT = "active_at"

_VALUES = ("name", "timezone", "language", "tags", "test")
_AHEAD_OF_UTC = 15 * 3_600_000
"""Milliseconds. A local time with no offset may seem this far in the future."""
_LONGEST = 4096
_LONGEST_INTENT = 256


class Reader:
    """Its methods raise `ValueError`, naming the field and the rule."""

    def __init__(self, settings: Settings, *, keeps_references: bool = False) -> None:
        """With `keeps_references`, an address that still holds a `${NAME}` is taken as it is."""
        self._region, self._keeps_references = settings.region, keeps_references
        channels = settings.address_kinds
        self.kinds = {kind: kind for kind in (EMAIL, PHONE, *channels.values()) if kind != OWN_ID} | channels
        """By each name that an address can be given under."""
        self._folded = {key.casefold(): key for key in self.kinds}

    def known(self, typed: str) -> str | None:
        return typed if typed in self.kinds else self._folded.get(typed.strip().casefold())

    def key(self, typed: str) -> str:
        """A channel or a kind of address."""
        if key := self.known(typed):
            return key
        raise ValueError(f"no channel is called {clip(typed, 64)!r}. {suggest(typed, self.kinds)}")

    def alias(self, typed: str) -> str:
        key, colon, value = typed.partition(":")
        if not colon and "@" in typed[1:]:
            key, value = EMAIL, typed
        elif not colon and typed.lstrip().startswith("+"):
            key, value = PHONE, typed
        elif not (colon and key.strip() and key.isprintable()):
            raise ValueError(
                "an alias is KIND:value, as in email:ed@example.com, phone:+4915123456789 or crm:42"
            )
        key = {"mailto": EMAIL, "tel": PHONE}.get(key.lower(), key) if not self.known(key) else key
        return self._spell(self.kinds.get(self.known(key) or "", key.strip().casefold()), value).alias

    def address(self, key: str, typed: str) -> Address:
        if self.kinds[key] == OWN_ID:
            raise ValueError("takes no address: everyone is reached there by their id")
        return self._spell(self.kinds[key], typed)

    def _spell(self, kind: str, typed: str) -> Address:
        if len(typed) > _LONGEST:
            raise ValueError(f"has more than {_LONGEST} characters")
        if self._keeps_references and "${" in typed:
            return Address(f"{kind}:{typed}", typed)
        return Address(*spell(kind, typed, self._region))

    def consent(self, channel: str | None, intent: str | None) -> tuple[str, str]:
        """An unsubscribe's channel and intent, as they are stored."""
        if intent is not None and not (0 < len(intent.strip()) <= _LONGEST_INTENT and intent.isprintable()):
            raise ValueError(f"an intent is 1 to {_LONGEST_INTENT} printable characters")
        where = ANY if channel is None or channel.strip() == ANY else self.key(channel)
        return where, intent.strip().casefold() if intent else ANY

    def fields(self, given: Mapping[str, Any], now: int = 0, order: DateOrder | None = None) -> Patch:
        """Here, unlike in a file, None clears a field. `now` and `order` are for `active_at`."""
        if ACTIVE_AT in given:
            others = {name: value for name, value in given.items() if name != ACTIVE_AT}
            at = given[ACTIVE_AT]
            return replace(self.fields(others), active=0 if at is None else activity_time(at, now, order))
        try:
            profile = validate_section(Profile, given, "")
        except ConfigError as error:
            raise ValueError(str(error).removeprefix(": ")) from None
        return self.profile(profile, [name for name in _VALUES if name in given])

    def profile(self, profile: Profile, values: list[str] | None = None) -> Patch:
        addresses: dict[str, Address | None] = {}
        preferences: dict[str, tuple[str, ...] | None] = {}
        field = ""
        try:
            for typed, address in profile.addresses.items():
                field = f"addresses.{typed}"
                if (key := self.key(typed)) in addresses:
                    raise ValueError("is given twice")
                addresses[key] = None if address is None else self.address(key, address)
            for when, channels in profile.preferences.items():
                field = f"preferences.{when}"
                preferences[_occasion(when)] = tuple(map(self.key, channels)) if channels else None
            field = "aliases"
            aliases = tuple(map(self.alias, profile.aliases))
            field = "unsubscribed"
            unsubscribed = tuple(map(self._unsubscribe, profile.unsubscribed))
        except ValueError as error:
            raise ValueError(f"{field}: {error}") from None
        plain = {name: getattr(profile, name) for name in (_VALUES if values is None else values)}
        return Patch(plain, addresses, preferences, aliases, unsubscribed)

    def _unsubscribe(self, typed: str) -> str:
        channel, slash, intent = typed.partition("/")
        is_all = channel.strip().lower() == "all" and not self.known(channel)
        return "/".join(self.consent(None if is_all else channel, intent if slash else None))


def activity_time(given: object, now: int, order: DateOrder | None = None) -> int:
    try:
        at = read_instant(given, order)
    except ValueError as error:
        raise ValueError(f"{ACTIVE_AT}: {error}") from None
    if at.timestamp() * 1000 > now + _AHEAD_OF_UTC:
        raise ValueError(f"{ACTIVE_AT}: {at:%Y-%m-%d} is in the future")
    return min(round(at.timestamp() * 1000), now)


def _occasion(typed: str) -> str:
    intent, slash, priority = (part.strip() for part in typed.casefold().rpartition("/"))
    if slash and priority not in get_args(Priority):
        raise ValueError(f"after '/' comes a priority. {suggest(priority, get_args(Priority))}")
    return f"{intent}{slash}{priority}"
