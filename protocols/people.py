"""A person: as their profile is typed, and as the directory gives them back."""

import re
import unicodedata
import zoneinfo
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal

from msgspec import Struct
from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from reach_fabric.protocols.language import Language
from reach_fabric.protocols.section import Name, Section, Text
from reach_fabric.protocols.wording import clip, suggest

ANY = "*"
"""In an unsubscribe, every channel or every intent."""
DEFAULT = "default"
"""The key of the preference that holds where no other does."""
MOST_ITEMS = 100
"""Of a person's addresses, aliases, tags and preferences, each."""

_LONGEST_ID = 256
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_UNSEEN = re.compile(r"[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_LIST_SEPARATORS = re.compile(r"[,;|\n\uff0c\uff1b\u3001]")
# IANA has these, without the summer time that most who type them observe.
_FIXED_ZONES = {"est": "America/New_York", "mst": "America/Denver"}


def check_person_id(person_id: str) -> str:
    if not person_id or person_id != person_id.strip() or not person_id.isprintable():
        raise ValueError("a person's id must be printable text with no space at either end")
    if "/" in person_id or len(person_id) > _LONGEST_ID:
        raise ValueError(f"a person's id has no '/' and at most {_LONGEST_ID} characters")
    return person_id


def _check_region(region: str) -> str:
    from phonenumbers import SUPPORTED_REGIONS

    code = {"UK": "GB"}.get(region.upper(), region.upper())
    if code not in SUPPORTED_REGIONS:
        raise ValueError(f"{clip(region, 40)!r} is not a country's two-letter code, as DE and US are")
    return code


@cache
def _zones() -> dict[str, str]:
    return {name.casefold(): name for name in zoneinfo.available_timezones() - {"localtime", "Factory"}}


def spell_timezone(name: str) -> str:
    folded = "_".join(name.casefold().split()).replace("_/", "/").replace("/_", "/")
    if folded in _FIXED_ZONES:
        raise ValueError(f"{name!r} has no summer time. Name a place, such as {_FIXED_ZONES[folded]}")
    if folded in _zones():
        return _zones()[folded]
    places = [zone for key, zone in _zones().items() if key.endswith(f"/{folded}")]
    nearest = f"Did you mean {min(places)!r}?" if places else suggest(name, _zones().values())
    raise ValueError(f"{name!r} is not an IANA time zone, as Europe/Berlin is. {nearest}")


def _on_one_line(text: str) -> str:
    line = " ".join(text.split())
    if _CONTROL.search(line):
        raise ValueError("holds a control character")
    return line


def fold_tag(tag: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _UNSEEN.sub("", tag)).casefold().split())


def as_list(items: Any) -> Any:
    """A list may be typed as text, with commas, semicolons or bars between its items."""
    if isinstance(items, str):
        return [item for item in _LIST_SEPARATORS.split(items) if item.strip()]
    return items


PersonId = Annotated[str, AfterValidator(check_person_id)]
Region = Annotated[Text, AfterValidator(_check_region)]
_Short = Annotated[Text, Field(max_length=256), AfterValidator(_on_one_line)]
_Long = Annotated[Text, Field(max_length=4096)]
_Words = Annotated[tuple[_Short, ...], Field(max_length=MOST_ITEMS), BeforeValidator(as_list)]


class Profile(Section):
    """What reach.yaml, a row of a file or a call says about a person."""

    name: _Short | None = None
    addresses: dict[Name, _Long | None] = Field(default={}, max_length=MOST_ITEMS)
    """By a channel's name or a kind of address, in order of preference."""
    aliases: Annotated[tuple[_Long, ...], Field(max_length=MOST_ITEMS), BeforeValidator(as_list)] = ()
    """Further names, as `kind:value`, to which nothing is sent."""
    preferences: dict[_Short, _Words | None] = Field(default={}, max_length=MOST_ITEMS)
    """Channels, the best first, by `INTENT`, `PRIORITY`, `INTENT/PRIORITY` or `default`."""
    timezone: Annotated[_Short, AfterValidator(spell_timezone)] | None = None
    language: Language | None = None
    tags: _Words = ()
    test: bool = False
    unsubscribed: _Words = ()
    """Each is `all`, `CHANNEL`, `CHANNEL/INTENT` or `*/INTENT`."""

    @field_validator("tags")
    @classmethod
    def _fold_tags(cls, tags: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(fold_tag, tags))))

    @field_validator("unsubscribed", mode="before")
    @classmethod
    def _accept_yes_and_no(cls, given: Any) -> Any:
        answers: Mapping[str, list[str]] = {"true": ["all"], "yes": ["all"], "1": ["all"]}
        answers = {**answers, "false": [], "no": [], "0": []}
        return answers.get(str(given).strip().lower(), given) if isinstance(given, str | int) else given


class Person(Struct, frozen=True, kw_only=True):
    id: str
    name: str | None = None
    addresses: dict[str, str] = {}
    """By channel, in order of preference."""
    aliases: tuple[str, ...] = ()
    """Every `kind:value` that names them, their addresses included."""
    preferences: dict[str, tuple[str, ...]] = {}
    timezone: str | None = None
    language: str | None = None
    tags: tuple[str, ...] = ()
    test: bool = False
    unsubscribed: tuple[str, ...] = ()
    """Each is `CHANNEL/INTENT`, and either may be `*`."""
    suppressed: dict[str, str] = {}
    """The channels on which their address is dead, each with the reason."""
    active_at: datetime | None = None
    """When they last read, clicked, answered or wrote, or were said to be active."""

    def preferred(self, intent: str | None, priority: str) -> tuple[str, ...]:
        """The channels of their most specific preference, the best first."""
        if not self.preferences:
            return ()
        keys = [f"{intent.casefold()}/{priority}", intent.casefold()] if intent else []
        # Being woken by text in an emergency is not undone by liking mail for that subject.
        keys.insert(1 if priority == "critical" else 2, priority)
        return next((self.preferences[key] for key in [*keys, DEFAULT] if key in self.preferences), ())

    def is_unsubscribed(self, channel: str, intent: str | None) -> bool:
        if not self.unsubscribed:
            return False
        intents = (ANY, intent.casefold()) if intent else (ANY,)
        return any(f"{where}/{what}" in self.unsubscribed for where in (ANY, channel) for what in intents)


class Change(Struct, frozen=True):
    """An entry in a person's history."""

    at: datetime
    kind: Literal[
        "added",
        "updated",
        "removed",
        "bound",
        "unbound",
        "unsubscribed",
        "resubscribed",
        "suppressed",
        "unsuppressed",
    ]
    subject: str
    """The alias, the fields, the `CHANNEL/INTENT` or the `CHANNEL:address`."""
    reason: str
