"""What is said to a person, and what they answer."""

import base64
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypedDict, Unpack

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    PrivateAttr,
    StringConstraints,
    Tag,
    TypeAdapter,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeVar

from reach_fabric.protocols.codec import Terse
from reach_fabric.protocols.goal import Goal
from reach_fabric.protocols.language import Language
from reach_fabric.protocols.markup import html as safe_html
from reach_fabric.protocols.markup.versions import Versions

ValueT_co = TypeVar("ValueT_co", covariant=True, default=Any)
# With Any for a default, mypy could not tell which overload of `ask` a question meets.
AskedT_co = TypeVar("AskedT_co", covariant=True, default=object)

Until = Literal["sent", "delivered", "read"]

_DAY = 86400.0
_URL = re.compile(r"https?://[^/?#\s<>\"\\][^\s<>\"\\]*", re.I)
_QUESTION_FIELDS = frozenset({"choices", "schema", "expires"})


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", text):
        raise ValueError("must be one line, with no control characters")
    return text


def _web_address(url: str) -> str:
    if not (_URL.fullmatch(url) and url.isprintable()):
        raise ValueError("must be a URL that starts with https:// or http:// and has no spaces")
    return url


def _seconds(span: Any) -> Any:
    return span.total_seconds() if isinstance(span, timedelta) else span


Label = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255), AfterValidator(_one_line)
]
Url = Annotated[str, StringConstraints(strip_whitespace=True, max_length=8000), AfterValidator(_web_address)]
Html = Annotated[str, AfterValidator(safe_html.check)]
Span = Annotated[float, Field(gt=0, le=3650 * _DAY), BeforeValidator(_seconds)]


def _positional(init: Any) -> Any:
    """Without this mark pydantic validates through `__init__`, and an unknown field becomes a TypeError."""
    init.__pydantic_base_init__ = True
    return init


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class Attachment(Terse):
    """A file that travels with a message, or a link to one. A link is shown, and never fetched."""

    name: Label
    media_type: str = Field(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]{0,126}/[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]{0,126}$"
    )
    base64: str | None = Field(
        default=None, repr=False, pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
    )
    url: Url | None = None

    def __init__(
        self,
        /,
        name: str,
        content: bytes | str | None = None,
        *,
        media_type: str | None = None,
        url: str | None = None,
    ) -> None:
        super().__init__(**_given(name=name, content=content, media_type=media_type, url=url))

    _positional(__init__)

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, name: str | None = None, media_type: str | None = None
    ) -> Self:
        """Read the file now: the process that sends it may be on another machine."""
        return cls(name or Path(path).name, Path(path).read_bytes(), media_type=media_type)

    @model_validator(mode="before")
    @classmethod
    def _encode_and_guess_type(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields = dict(given)
        if (content := fields.pop("content", None)) is not None:
            if not isinstance(content, str | bytes | bytearray | memoryview):
                raise ValueError("content must be bytes or text. For a path, use Attachment.from_file")
            fields["base64"] = base64.b64encode(
                content.encode() if isinstance(content, str) else content
            ).decode()
        if not fields.get("media_type"):
            import mimetypes

            guess, compression = mimetypes.guess_type(f"/{fields.get('name')}")
            fields["media_type"] = guess if guess and not compression else "application/octet-stream"
        return fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.base64 is None) == (self.url is None):
            raise ValueError("an attachment needs either content or a url")
        if "/" in self.name or "\\" in self.name or not self.name.strip("."):
            raise ValueError("an attachment's name is a file name, with no folder")
        return self

    @property
    def content(self) -> bytes | None:
        return None if self.base64 is None else base64.b64decode(self.base64)

    @property
    def size(self) -> int:
        """In bytes; 0 for a link."""
        digits = self.base64 or ""
        return len(digits) // 4 * 3 - digits[-2:].count("=")


class Action(Terse):
    """The one thing that a message asks its reader to do."""

    label: Label
    url: Url
    id: Label | None = None
    """Its name in reports. The default is its label."""

    def __init__(self, /, label: str, url: str, *, id: str | None = None) -> None:
        super().__init__(**_given(label=label, url=url, id=id))

    _positional(__init__)


class Variant(Terse):
    """A message's words for one channel, one language, or both."""

    channel: str | None = None
    language: Language | None = None
    title: str | None = None
    text: str | None = None
    markdown: str | None = None
    html: Html | None = None
    action: Action | None = None

    @model_validator(mode="after")
    def _require_a_body(self) -> Self:
        if self.text is None and self.markdown is None and self.html is None:
            raise ValueError("a variant needs text, markdown or html")
        return self


class Candidate(Terse):
    """One variant of a template's experiment, filled in."""

    weight: float = Field(gt=0)
    wordings: tuple[Variant, ...] = Field(min_length=1)
    """Its own words, and then those for other channels and languages."""


class Origin(Terse):
    """What a message keeps of the template that it was filled in from."""

    template: str
    variant: str | None = None
    """The one that the template's experiment gave its reader."""
    candidates: dict[str, Candidate] | None = None
    """All that the experiment could give, for as long as the reader is not known."""


class MessageFields(TypedDict, total=False):
    markdown: str | None
    html: str | None
    title: str | None
    attachments: Sequence[Attachment] | None
    template: str | None
    params: Mapping[str, Any] | None
    language: str | None
    variants: Sequence[Variant] | None
    intent: str | None
    action: Action | None
    mentions: Sequence[str] | None
    channels: Sequence[str] | None
    until: Until | None
    escalate_after: float | timedelta | None
    goal: Goal | None
    test_only: bool


class Message(Terse):
    """Content for a person or a channel. Each channel takes the richest form that it can show."""

    text: str | None = None
    markdown: str | None = None
    html: Html | None = None
    title: str | None = None
    attachments: SkipJsonSchema[tuple[Attachment, ...]] = ()
    template: SkipJsonSchema[Label | None] = None
    params: SkipJsonSchema[dict[str, Any] | None] = None
    language: SkipJsonSchema[Language | None] = None
    """That of its own words, which a reader of it gets rather than a regional variant."""
    variants: SkipJsonSchema[tuple[Variant, ...]] = ()
    """Other words for some channels and languages. At submission, a template becomes these."""
    origin: SkipJsonSchema[Origin | None] = None
    """Set when a template is filled in."""
    intent: SkipJsonSchema[Label | None] = None
    """Why it is sent, as people's preferences and unsubscribes name it."""
    action: SkipJsonSchema[Action | None] = None
    mentions: SkipJsonSchema[tuple[Label, ...]] = ()
    """Whom a group channel pings. Nothing in the text does."""
    channels: list[str] | None = Field(default=None, min_length=1)
    """The channels that may carry it. The default is any."""
    until: SkipJsonSchema[Until] = "sent"
    escalate_after: SkipJsonSchema[Span | None] = None
    """Seconds to wait for `until` before the next channel is used as well."""
    goal: SkipJsonSchema[Goal | None] = None
    """An open rate or a cost, towards which the router steers the mix of channels."""
    test_only: SkipJsonSchema[bool] = False
    """It can reach no production channel or person."""

    def __init__(self, /, text: str | None = None, **fields: Unpack[MessageFields]) -> None:
        super().__init__(**_given(text=text, **fields))

    _positional(__init__)

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_text(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        has_words = self.text is not None or self.markdown is not None or self.html is not None
        if self.template is None:
            if not (has_words or self.attachments):
                raise ValueError("a message needs text, markdown or html, or a template")
            if self.params:
                raise ValueError("params need a template")
        elif has_words or self.variants:
            raise ValueError("a message has either a template or its own text, markdown and html")
        if self.escalate_after and self.until == "sent":
            raise ValueError('escalate_after waits for a receipt, so it needs until="delivered" or "read"')
        return self

    @property
    def versions(self) -> Versions:
        return Versions(self.text, self.markdown, self.html)

    @property
    def plain(self) -> str:
        """The text, derived from the markdown or the html if need be."""
        return self.text or self.versions.as_text()


with warnings.catch_warnings():
    # `schema` is also a deprecated method of pydantic's models.
    warnings.filterwarnings("ignore", 'Field name "schema"')

    class Question(Message, Generic[AskedT_co]):
        """Its task ends with an `Answer`: one of `choices`, a value that fits `schema`, or any text."""

        choices: tuple[Label, ...] = Field(default=(), max_length=100)
        schema: dict[str, Any] | None = None  # type: ignore[assignment]
        """A JSON Schema."""
        expires: Span
        """Seconds. It has no default here, so that a stored question always shows that it is one."""

        _value_type: Any = PrivateAttr(default=None)

        def __init__(
            self,
            /,
            text: str | None = None,
            *,
            choices: Sequence[str] | None = None,
            schema: type[AskedT_co] | Mapping[str, Any] | None = None,
            expires: float | timedelta = _DAY,
            **fields: Unpack[MessageFields],
        ) -> None:
            value_type = None if isinstance(schema, Mapping) else schema
            if value_type is not None:
                schema = TypeAdapter(value_type).json_schema()
            super().__init__(text, **_given(choices=choices, schema=schema, expires=expires, **fields))
            self._value_type = value_type

        _positional(__init__)

        @model_validator(mode="before")
        @classmethod
        def _expire_in_a_day(cls, given: Any) -> Any:
            return {"expires": _DAY, **given} if isinstance(given, Mapping) else given

        @field_validator("choices")
        @classmethod
        def _check_choices(cls, choices: tuple[str, ...]) -> tuple[str, ...]:
            if len({choice.casefold() for choice in choices}) < len(choices):
                raise ValueError("choices must differ by more than letter case")
            return choices

        @model_validator(mode="after")
        def _check_kind(self) -> Self:
            if self.choices and self.schema is not None:
                raise ValueError("a question has choices or a schema, not both")
            return self

        @property
        def is_numbered(self) -> bool:
            """Whether a choice can be named by its place. Among numbers, "2" would mean two things."""
            return not any(choice.isdecimal() for choice in self.choices)

        @property
        def value_type(self) -> Any:
            """The type that was given as `schema`, if one was. It is not stored."""
            return self._value_type


def _kind_of(message: Any) -> str:
    if isinstance(message, dict):
        return "message" if _QUESTION_FIELDS.isdisjoint(message) else "question"
    return "question" if isinstance(message, Question) else "message"


AnyMessage = Annotated[
    Annotated[Message, Tag("message")] | Annotated[Question, Tag("question")], Discriminator(_kind_of)
]


def parse_message(payload: Any) -> Message:
    """The `Message` or `Question` that a stored payload holds."""
    return (Question if _kind_of(payload) == "question" else Message).model_validate(payload)


class Answer(BaseModel, Generic[ValueT_co], frozen=True):
    """The result of a question's task."""

    choice: str | None = None
    text: str | None = None
    """What the person wrote, if anything."""
    value: ValueT_co = None  # type: ignore[assignment]
    """For a question with a schema."""
    by: str | None = None
    """The person's id. None if a question sent straight to a channel was answered by its link."""
    channel: str | None = None
    answered_at: datetime | None = None
