"""A caller's message as the value that an agent, or its question, has asked for."""

from collections.abc import Mapping
from typing import Any

from a2a import types
from a2a.utils.errors import ContentTypeNotSupportedError

from reach_fabric.adapters.a2a.parts import (
    DEEPEST,
    EXACT_UP_TO,
    JSON,
    NotPlain,
    is_portable,
    message_json,
    value_in,
)
from reach_fabric.fabric.replies.shapes import Shape, Unfitting
from reach_fabric.protocols.errors import Rejected

Schema = Mapping[str, Any]


def wants_whole_message(schema: Schema | None) -> bool:
    mark = (schema or {}).get("properties", {}).get("a2a")
    return isinstance(mark, dict) and mark.get("const") == "message"


def takes_text_as_is(schema: Schema) -> bool:
    if alternatives := schema.get("anyOf"):
        return any(map(takes_text_as_is, alternatives))
    return "$ref" not in schema and schema.get("type", "string") == "string"


def _has_rounded_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_rounded_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and EXACT_UP_TO <= abs(value) <= 2**64


def check_message(message: types.Message) -> None:
    if not (message.message_id and message.role and message.parts):
        raise Rejected("a message needs a messageId, the role ROLE_USER and at least one part")
    if not all(part.WhichOneof("content") for part in message.parts):
        raise Rejected("each part needs one of text, raw, url and data")
    metadata = (held for holder in (message, *message.parts) for held in holder.metadata.fields.values())
    if not (is_portable(part.data for part in message.parts) and is_portable(metadata)):
        raise Rejected(
            f"data and metadata hold finite numbers and nest up to {DEEPEST} levels. "
            f"Send deeper data as a text part of the type {JSON}."
        )


def given_in(message: types.Message, schema: Schema | None) -> Any:
    """Text, a value, or for an `A2AMessage` all of it."""
    if wants_whole_message(schema):
        return message_json(message)
    try:
        value = value_in(message.parts, "\n")
    except NotPlain:
        raise ContentTypeNotSupportedError("send either text parts or one data part, and no files") from None
    if message.parts[0].HasField("data") and _has_rounded_number(value):
        raise Rejected(
            f"a data part cannot hold a whole number above 2^53 exactly. Send a text part of the type {JSON}."
        )
    return value


def payload_in(message: types.Message, schema: Schema) -> Any:
    """Text for an agent that takes something else is read as a person's typed answer would be."""
    given = given_in(message, schema)
    if schema.get("type") == "null":
        return None
    if not isinstance(given, str) or takes_text_as_is(schema):
        return given
    try:
        return Shape(schema).from_text(given.strip())
    except Unfitting as error:
        raise Rejected(
            f"the message does not fit this agent, which also takes a data part. {error}"
        ) from None
