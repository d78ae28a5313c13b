"""A person, and the ways to reach them."""

import zoneinfo
from typing import Any

from pydantic import (
    Field,
    field_validator,
)

from reach_fabric.protocols.section import Name, Section, Text
from reach_fabric.protocols.wording import suggest


class Person(Section):
    addresses: dict[Name, Text] = Field(min_length=1)
    """Channel name to address, in order of preference."""
    timezone: Text | None = None
    tags: tuple[Text, ...] = ()

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str | None) -> str | None:
        try:
            return name and zoneinfo.ZoneInfo(name).key
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            nearest = suggest(name or "", zoneinfo.available_timezones())
            raise ValueError(f"{name!r} is not an IANA time zone, as Europe/Berlin is. {nearest}") from None

    @field_validator("tags", mode="before")
    @classmethod
    def _accept_tags_without_a_list(cls, tags: Any) -> Any:
        return [tag for tag in tags.split(",") if tag.strip()] if isinstance(tags, str) else tags
