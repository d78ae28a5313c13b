"""What a channel can do and how fast it may go. None of it is secret, so every process can read it."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, ConfigDict, Field, TypeAdapter

from reach_fabric.protocols.limits import Rate
from reach_fabric.protocols.section import Section, Text, fold_case


def _words(given: Any) -> Any:
    """A list, or words with commas between them."""
    words = given.split(",") if isinstance(given, str) else given
    return [fold_case(word) for word in words] if isinstance(words, Collection) else words


def _byte_count(given: Any) -> int:
    return int(TypeAdapter(ByteSize).validate_python(given)) if isinstance(given, str) else given


Format = Literal["text", "markdown", "html"]
Unit = Literal["characters", "bytes", "utf16", "sms"]
Confirmation = Literal["delivered", "read"]
Environment = Annotated[Literal["production", "test"], BeforeValidator(fold_case)]


class Abilities(Section):
    """Declared by an adapter, and changed field by field under `abilities` in a channel's entry."""

    model_config = ConfigDict(allow_inf_nan=False)

    formats: Annotated[tuple[Format, ...], BeforeValidator(_words)] = Field(default=("text",), min_length=1)
    size: int | None = Field(default=None, ge=1)
    """The longest body, in `unit`."""
    unit: Annotated[Unit, BeforeValidator(fold_case)] = "characters"
    """`bytes` are UTF-8, and `sms` counts segments."""
    title: bool = True
    """Whether a title travels apart from the body."""
    attachments: Annotated[int, BeforeValidator(_byte_count)] = Field(default=0, ge=0)
    """Bytes of attached content in one message."""
    buttons: int = Field(default=0, ge=0)
    replies: bool = False
    """Whether what a person types can come back."""
    receipts: Annotated[tuple[Confirmation, ...], BeforeValidator(_words)] = ()
    address: Annotated[Text, BeforeValidator(fold_case)] | None = None
    """`email`, `phone`, `person` (their own id) or any word. Channels of a kind share addresses."""
    cost: float = Field(default=0, ge=0)
    """Of one message, in whatever unit the app's other channels use."""
    dedup_window: float = Field(default=0, ge=0)
    """Seconds for which the provider drops a delivery id that it has seen."""

    def confirms(self, until: str) -> bool:
        """Whether it can tell that a message got this far. What was read was also delivered."""
        return until == "sent" or until in self.receipts or "read" in self.receipts

    def changed_by(self, changes: "Abilities") -> "Abilities":
        return self.model_copy(update={name: getattr(changes, name) for name in changes.model_fields_set})


class Bucket(Rate):
    """A token bucket: it gains `amount` tokens in `per` seconds, and holds `burst` or else `amount`."""

    per: float = Field(default=1, ge=0.001)
    burst: int | None = Field(default=None, ge=1)


class Pace(Section):
    """The limits on a channel's sends, over all its replicas."""

    model_config = ConfigDict(allow_inf_nan=False)

    rate: Rate | None = None
    """A sliding window."""
    bucket: Bucket | None = None
    quota: int | None = Field(default=None, ge=1)
    """Sends in a calendar day."""
    patience: float = Field(default=30, ge=0)
    """Seconds that a message waits for a provider that throttles, if it could go another way."""


class ChannelProfile(Section):
    abilities: Abilities = Abilities()
    pace: Pace = Pace()
    test: bool = False
