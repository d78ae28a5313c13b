"""The contract of a channel adapter: translate, send once, classify the answer."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, ClassVar, Generic, Literal, Self, TypeVar, get_args
from urllib.parse import quote, quote_plus, unquote

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    Secret,
    SecretBytes,
    SecretStr,
    model_validator,
)

from reach_fabric.protocols.abilities import Abilities, ChannelProfile, Pace
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Ack, Callback, Inbound, Press, Unreadable
from reach_fabric.protocols.limits import Replicas
from reach_fabric.protocols.people import spell_timezone
from reach_fabric.protocols.policy import Several, Span
from reach_fabric.protocols.section import fold_case
from reach_fabric.protocols.wording import clip, suggest

FailureKind = Literal["transient", "throttled", "permanent", "refused", "unknown", "review"]
ReceiptStatus = Literal[
    "delivered", "read", "clicked", "failed", "refused", "timed_out", "blocked", "duplicate"
]

MAX_RETRY_AFTER = 3600.0
"""The longest pause, in seconds, that a provider can ask for."""

_URL = re.compile(r"https?://(?:(?P<login>[^/?#]*)@)?(?P<host>[^/?#]*?)(?::\d+)?(?P<target>[/?#].*)?", re.I)
_SHORTEST_TOKEN = 8
_QUOTED_LENGTH = 300
_KEPT_SECRETS = 16


class ChannelSettings(Pace):
    """What a channel's entry in the config may say. Declare each secret as a `SecretStr`."""

    model_config = ConfigDict(coerce_numbers_to_str=False)

    concurrency: int = Field(default=32, ge=1)
    """Sends in flight, in each replica."""
    replicas: Annotated[Replicas, BeforeValidator(Replicas.parse)] = Replicas(1, 1)
    attempts: int = Field(default=3, ge=1)
    """Tries on this channel before a message moves to the person's next address."""
    retry: Several[Span] | None = None
    """The seconds before each further try, give or take a fifth, in place of `attempts` and full jitter."""
    on_unknown: Annotated[Literal["resend", "review"], BeforeValidator(fold_case)] = "resend"
    """What follows a send that was cut off, where the provider can neither drop a repeat nor be asked."""
    quota_timezone: Annotated[str, AfterValidator(spell_timezone)] = "UTC"
    """Where the quota's day begins at midnight."""
    test: bool = False
    """It reaches nobody real, so test messages may use it."""
    abilities: Abilities = Abilities()
    """Only the fields that differ from the adapter's."""

    _kept: list[str] = PrivateAttr(default_factory=list)

    @model_validator(mode="after")
    def _check_tries(self) -> Self:
        if "attempts" in self.model_fields_set and self.attempts != self.tries:
            raise ValueError(
                f"`retry` makes {self.tries} attempts, not {self.attempts}. Leave `attempts` out"
            )
        return self

    @property
    def tries(self) -> int:
        return self.attempts if self.retry is None else len(self.retry) + 1

    def secret_texts(self) -> Iterator[str]:
        """What `redact` removes. Extend it with any form of a secret that the adapter derives and sends."""
        yield from _secrets_in(self)
        yield from self._kept

    def keep_secret(self, text: str) -> None:
        """Have `redact` remove a secret that was got at run time. The latest few are remembered."""
        self._kept[:] = [*(kept for kept in self._kept if kept != text), text][-_KEPT_SECRETS:]


SettingsT = TypeVar("SettingsT", bound=ChannelSettings)


@dataclass(frozen=True)
class Receipt:
    """A provider's word on what became of a message, which it names by our id or by its own."""

    delivery_id: str | None
    status: ReceiptStatus
    """`read` is also "opened". `refused` is a failure after which the address is suppressed."""
    provider_id: str | None = None
    address: str | None = None
    """The recipient's, since a bounce can outlive the delivery's record."""
    reason: str = ""

    def __post_init__(self) -> None:
        if self.status not in get_args(ReceiptStatus):
            raise ValueError(
                "a receipt's status is 'delivered' or 'read', or else one of "
                f"{get_args(ReceiptStatus)[2:]}, not {clip(repr(self.status), 40)}"
            )
        if self.delivery_id is None and self.provider_id is None:
            raise ValueError("a receipt needs the delivery's id or the provider's")


@dataclass(frozen=True)
class Sent:
    """A message that the provider has accepted."""

    delivery_id: str
    provider_id: str | None
    address: str | None
    at: datetime


Event = Inbound | Press | Receipt | Unreadable


@dataclass(frozen=True)
class Polled:
    events: Sequence[Event]
    cursor: str | None
    """Stored after the events, and given to the next poll."""
    more: bool = False
    """Whether to poll again at once."""


class Channel(ABC, Generic[SettingsT]):
    """One way to reach people. It is built inside a running event loop, and its sends overlap.

    Only `send` is required. Any other hook raises `NotImplementedError` where it does not apply.
    """

    Settings: ClassVar[type[ChannelSettings]] = ChannelSettings
    abilities: ClassVar[Abilities] = Abilities()

    def __init__(self, name: str, settings: SettingsT) -> None:
        self.name = name
        self.settings = settings

    @classmethod
    def abilities_for(cls, settings: SettingsT) -> Abilities:
        """Override it where they depend on the settings, as replies do on a signing secret."""
        return cls.abilities

    @classmethod
    def defines(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Channel, hook)

    @classmethod
    def profile(cls, settings: SettingsT) -> ChannelProfile:
        """What the rest of the app knows of this channel."""
        pace = Pace(**{name: getattr(settings, name) for name in Pace.model_fields})
        abilities = cls.abilities_for(settings).changed_by(settings.abilities)
        return ChannelProfile(abilities=abilities, pace=pace, test=settings.test)

    @classmethod
    def check_address(cls, address: str) -> None:
        """Raise `ValueError`, stating the rule, if no person can have this address on the channel."""

    def recipient(self, delivery: Delivery) -> str:
        """The person's address or else the setting `to`, checked. Raises `SendFailed`."""
        address: str | None = delivery.address or getattr(self.settings, "to", None)
        if not address:
            raise SendFailed("permanent", "a message sent straight to this channel needs the setting `to`")
        try:
            self.check_address(address)
        except ValueError as error:
            raise SendFailed("permanent", f"the address is not valid: {error}") from None
        return address

    def mentioned(self, delivery: Delivery, pattern: str, rule: str) -> list[str]:
        """Those in `mentions`, each once. Raises `SendFailed` for one that does not match the pattern."""
        for name in delivery.message.mentions:
            if not re.fullmatch(pattern, name, re.ASCII):
                raise SendFailed("permanent", f"cannot mention {name!r}: a mention is {rule}")
        return list(dict.fromkeys(delivery.message.mentions))

    def fits(self, delivery: Delivery) -> bool:
        """Whether it is within the provider's limits once rendered. It is cut shorter until it is."""
        return True

    @abstractmethod
    async def send(self, delivery: Delivery) -> str | None:
        """Send once and return the provider's id for the message, if any, or raise `SendFailed`.

        Never retry: only the caller can record a try so that it survives a crash.
        """

    async def look_up(self, delivery: Delivery) -> str | bool:
        """Ask the provider about a send that was cut off: its id for the message, True, or False if unsent.

        Define it only if False is certain. Any exception means that the provider could not tell.
        """
        raise NotImplementedError

    async def issue_key(self) -> str:
        """An idempotency key that only the provider can make. It is stored, as `delivery.provider_key`."""
        raise NotImplementedError

    async def edit(self, provider_id: str, delivery: Delivery) -> None:
        """Put this content in place of a sent message's, or raise `SendFailed`."""
        raise NotImplementedError

    async def status(self, sent: Sent) -> Receipt | None:
        """Ask what became of a message. None if the provider knows no more than that it has it."""
        raise NotImplementedError

    async def probe(self) -> None:
        """Raise `SendFailed` if the provider is down or rejects the credentials. It sends no message."""
        raise NotImplementedError

    async def quota_used(self, day: date) -> int:
        """The provider's own count of that day's sends."""
        raise NotImplementedError

    async def verify(self, callback: Callback) -> Ack | None:
        """Raise `Unauthentic` unless it is the provider's, and recent. Returns any body that it expects."""
        raise NotImplementedError

    def nonce(self, callback: Callback) -> str | None:
        """What a signature covers, if not the body. Only the first body that comes with it is believed."""
        return None

    async def parse(self, callback: Callback) -> Sequence[Event]:
        """What a verified callback says, or `ValueError`.

        One that failed is replayed later with its secrets redacted, so check neither those nor its age.
        """
        raise NotImplementedError

    async def poll(self, cursor: str | None) -> Polled:
        """Fetch what has come back since the cursor, which is None the first time."""
        raise NotImplementedError

    async def aclose(self) -> None:
        """Release connections. No send follows."""


class SendFailed(Exception):
    """A send that is not known to have succeeded. Its message must hold no secret.

    transient   Not sent; a later try may work.
    throttled   Not sent; the provider asks for a slower pace.
    permanent   Not sent; the message or the settings are wrong.
    refused     Not sent; the recipient is gone or said no.
    unknown     Cut off midway, so it may have been sent.
    review      Someone must look at it, and no other channel is tried.
    """

    def __init__(self, kind: FailureKind, message: str, retry_after: float | None = None) -> None:
        if kind not in get_args(FailureKind):
            raise ValueError(f"{kind!r} is not a kind of failure. {suggest(kind, get_args(FailureKind))}")
        super().__init__(kind, message, retry_after)
        self.kind: FailureKind = kind
        self.message = message
        self.retry_after: float | None = None
        if retry_after is not None and not math.isnan(retry_after):
            self.retry_after = min(max(float(retry_after), 0.0), MAX_RETRY_AFTER)

    def __str__(self) -> str:
        return self.message


def redact(text: str, settings: ChannelSettings) -> str:
    """The text without any secret of these settings, whether bare, percent-encoded or escaped."""
    spellings = {
        spelling
        for secret in settings.secret_texts()
        for part in _telling_parts(secret.strip())
        for spelling in _spellings(part)
        if spelling
    }
    if not spellings:
        return text
    # Longest first, or a secret that starts with another would leave its tail behind.
    return re.sub("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))), "***", text)


def excerpt(answer: str, settings: ChannelSettings) -> str:
    """A provider's words, fit for an error message: redacted, printable, short and on one line."""
    # Redact before clipping, since half a secret would no longer be recognized.
    line = clip(" ".join(redact(answer, settings).split()), _QUOTED_LENGTH)
    return "".join(character for character in line if character.isprintable())


def _secrets_in(value: object) -> Iterator[str]:
    match value:
        case SecretStr() | Secret():
            yield str(value.get_secret_value())
        case SecretBytes():
            yield value.get_secret_value().decode(errors="replace")
        case BaseModel():
            yield from _secrets_in(dict(value))
        case Mapping():
            yield from _secrets_in(list(value.values()))
        case list() | tuple() | set() | frozenset():
            for item in value:
                yield from _secrets_in(item)


def _telling_parts(secret: str) -> Iterator[str]:
    """The secret and, of a URL, the parts that servers and libraries echo on their own."""
    yield secret
    if url := _URL.fullmatch(secret):
        target = url["target"] or ""
        yield url["host"]
        yield from (url["login"] or "").split(":", 1)
        if len(target) > 1:
            yield target
        yield from (token for token in re.split(r"[/?#&=]", target) if len(token) >= _SHORTEST_TOKEN)


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    escaped = {repr(secret)[1:-1], repr(raw)[2:-1], json.dumps(secret)[1:-1]}
    return {secret, unquote(secret), quote(raw), quote(raw, safe=""), quote_plus(raw), *escaped}
