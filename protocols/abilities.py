"""What a channel can do and how fast it may go. None of it is secret, so every process can read it."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, ConfigDict, Field, TypeAdapter, WrapValidator, model_validator

from reach_fabric.protocols.policy import Several, Span
from reach_fabric.protocols.section import Section, Text, fold_case


def _words(given: Any) -> Any:
    """A list, or words with commas between them."""
    words = given.split(",") if isinstance(given, str) else given
    if not isinstance(words, Collection):
        return words
    return [word for word in map(fold_case, words) if word != "none"]


def _byte_count(given: Any) -> int:
    return int(TypeAdapter(ByteSize).validate_python(given)) if isinstance(given, str) else given


_Count = Annotated[int, Field(ge=1, le=10**12)]
_SpanOrZero = Annotated[Span, WrapValidator(lambda given, check: 0.0 if given in (0, "0") else check(given))]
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
    success: Annotated[Literal["accepted", "delivered"], BeforeValidator(fold_case)] = "accepted"
    """What the provider's yes means: that it has the message, or that the message is in the chat."""
    receipt_timeout: Span = 86400
    """Seconds after which a receipt is overdue."""
    edits: bool = False
    """Whether a message can be changed after it is sent."""
    unsubscribe: bool = False
    """Whether a delivery carries a link that unsubscribes."""
    poll: _SpanOrZero = 0
    """Seconds between fetches of what has come back, where the provider does not call."""
    address: Annotated[Text, BeforeValidator(fold_case)] | None = None
    """`email`, `phone`, `person` (their own id) or any word. Channels of a kind share addresses."""
    cost: float = Field(default=0, ge=0)
    """Of one message, in whatever unit the app's other channels use."""
    interrupts: bool = False
    """Whether a message rings or buzzes, as a push does. One to a `phone` address always counts as such."""
    dedup_window: _SpanOrZero = 0
    """Seconds for which the provider drops a delivery id that it has seen."""

    @property
    def is_intrusive(self) -> bool:
        return self.interrupts or self.address == "phone"

    def confirms(self, until: str) -> bool:
        """Whether it can tell that a message got this far. What was read was also delivered."""
        return until in ("sent", self.success, *self.receipts) or "read" in self.receipts

    def changed_by(self, changes: "Abilities") -> "Abilities":
        return self.model_copy(update={name: getattr(changes, name) for name in changes.model_fields_set})


class Window(Section):
    """A sliding window: at most `amount` sends in any `per` seconds."""

    amount: _Count
    per: Span = 60

    @model_validator(mode="before")
    @classmethod
    def _accept_a_fraction(cls, given: Any) -> Any:
        if not isinstance(given, str | int | float):
            return given
        typed = re.fullmatch(r"\s*(\d+)\s*(?:/|per\b)(.+)", str(given), re.IGNORECASE)
        if not typed:
            raise ValueError("say how many in what time, as in `20/minute` or `{amount: 20, per: 60}`")
        return {"amount": typed[1], "per": typed[2]}


class Bucket(Window):
    """A token bucket: it gains `amount` tokens in `per` seconds, and holds `burst` or else `amount`."""

    per: Span = 1
    burst: _Count | None = None


class Pace(Section):
    """The limits on a channel's sends, over all its replicas."""

    model_config = ConfigDict(allow_inf_nan=False)

    rate: Window | None = None
    bucket: Bucket | None = None
    per_recipient: Several[Window] = ()
    """Each of these holds for every address on its own."""
    quota: _Count | None = None
    """Sends in a calendar day."""
    patience: _SpanOrZero = 30
    """Seconds that a message waits for a provider that throttles, if it could go another way."""


class ChannelProfile(Section):
    abilities: Abilities = Abilities()
    pace: Pace = Pace()
    test: bool = False
