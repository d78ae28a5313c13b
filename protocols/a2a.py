"""A2A's messages and artifacts, for an agent that needs more than text or one value."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

ERRANDS = "system:a2a"
"""The queue that sends push notifications and cancels remote tasks."""


class _Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


class Part(_Model):
    """Text, a file's bytes, a file's URL or, with none of these, the JSON value `data`."""

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = None
    filename: str | None = None
    media_type: str | None = None
    metadata: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if sum(content is not None for content in (self.text, self.raw, self.url, self.data)) > 1:
            raise ValueError("a part has only one of text, raw, url and data")
        return self


class _Parts(_Model):
    parts: list[Part] = Field(min_length=1)
    metadata: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.text is not None)


class A2AMessage(_Parts):
    """As a payload, the caller's whole message. As a result, a reply that needs no task."""

    a2a: Literal["message"] = Field(default="message", alias="a2a")
    """Tells it from other JSON once it is stored."""
    message_id: str | None = None
    reference_task_ids: list[str] = []


class Artifact(_Parts):
    """A result, or one of a list of them, with files or several parts."""

    a2a: Literal["artifact"] = Field(default="artifact", alias="a2a")
    name: str | None = None
    description: str | None = None
