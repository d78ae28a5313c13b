"""What comes back through a channel: a provider's request, and what its adapter reads from it."""

import hmac
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic_core import from_json, to_json

RETRY, FAIL = "retry", "fail"
"""What a person can do with a handed task, besides give its result."""

_MOST_FIELDS = 1000


@dataclass(frozen=True)
class Callback:
    """A provider's request, not yet verified."""

    headers: Mapping[str, str]
    """With names in lower case."""
    body: bytes
    url: str = ""
    """As the provider saw it, which some sign."""
    method: str = "POST"

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.url).query, keep_blank_values=True))

    @property
    def form(self) -> dict[str, str]:
        """Raises `ValueError` unless the body is a form in UTF-8."""
        text = self.body.decode()
        return dict(parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS))

    def json(self) -> dict[str, Any]:
        """Raises `ValueError` unless the body is a JSON object."""
        if not isinstance(value := from_json(self.body), dict):
            raise ValueError("the body must be a JSON object")
        return value


@dataclass(frozen=True)
class Ack:
    """The body with which a provider expects its callback to be answered, under HTTP 200."""

    body: str
    media_type: str = "text/plain"

    @classmethod
    def json(cls, value: object) -> Self:
        return cls(to_json(value).decode(), "application/json")


@dataclass(frozen=True, kw_only=True)
class _FromSomeone:
    id: str
    """The provider's id for it. The same id again on a channel is ignored."""
    address: str = ""
    """Their address on the channel."""
    person: str | None = None
    """Their id, in place of an address, on a channel that knows it."""

    def __post_init__(self) -> None:
        if not self.id:
            raise ValueError("it needs an id, or it would be taken for a repeat of the next one with none")


@dataclass(frozen=True, kw_only=True)
class Inbound(_FromSomeone):
    """Something that a person wrote."""

    text: str
    thread: str | None = None
    """The message that it replies to: the id that `send` returned, or the delivery's."""
    reply_to: str | None = None
    """What the adapter needs to answer in the same thread. It comes back as that delivery's `thread`."""


@dataclass(frozen=True, kw_only=True)
class Press(_FromSomeone):
    data: str
    """That of the button."""


@dataclass(frozen=True)
class Unreadable:
    """Stands for one item of a batch that could not be parsed, so that the others still count."""

    reason: str


class Unauthentic(Exception):
    """A callback that does not prove that it comes from the provider."""


def require_match(given: object, expected: str) -> None:
    """Compare a signature or a token in constant time."""
    offered = given.encode(errors="replace") if isinstance(given, str) else b""
    if not (expected and hmac.compare_digest(offered, expected.encode())):
        raise Unauthentic("its signature does not match")


def require_fresh(timestamp: str | float, tolerance: float = 300) -> None:
    """Of seconds since the epoch."""
    try:
        is_fresh = abs(time.time() - float(timestamp)) <= tolerance
    except (ValueError, OverflowError):
        is_fresh = False
    if not is_fresh:
        raise Unauthentic(f"its timestamp is missing, or more than {tolerance:g} seconds off")
