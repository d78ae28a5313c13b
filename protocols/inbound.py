"""What comes back through a channel: a provider's request, and what its adapter reads from it."""

from collections.abc import Mapping
from dataclasses import dataclass

RETRY, FAIL = "retry", "fail"
"""What a person can do with a handed task, besides give its result."""


@dataclass(frozen=True)
class Callback:
    """A provider's request, not yet verified."""

    headers: Mapping[str, str]
    """With names in lower case."""
    body: bytes
    url: str = ""
    """As the provider saw it, which some sign."""
    method: str = "POST"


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


@dataclass(frozen=True, kw_only=True)
class Press(_FromSomeone):
    data: str
    """That of the button."""


class Unauthentic(Exception):
    """A callback that does not prove that it comes from the provider."""
