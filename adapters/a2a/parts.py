"""Plain JSON as A2A's parts, and back.

Protobuf holds every number as a double and nests only so deep, so a value that it would change travels
as JSON text.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import pydantic_core
from a2a import types
from pydantic import ValidationError

from reach_fabric.adapters.a2a.protobuf import Value, as_json, value_of
from reach_fabric.protocols import a2a as models
from reach_fabric.protocols.errors import Rejected

ModelT = TypeVar("ModelT", models.A2AMessage, models.Artifact)

JSON = "application/json"
EXACT_UP_TO = 2**53
DEEPEST = 24
MOST_VALUES = 50_000
"""Protobuf converts each in Python, during which the process serves nobody else."""
_NOT_MARKS = bytes(set(range(256)) - set(b'",'))
_FIELDS = {str: "string_value", bool: "bool_value"}


def _survives(value: Any, room: int = DEEPEST) -> bool:
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return room > 0 and all(_survives(member, room - 1) for member in members)
    return not isinstance(value, int) or abs(value) < EXACT_UP_TO


def is_portable(members: Iterable[Value], room: int = DEEPEST) -> bool:
    """Protobuf reads values from JSON that it can neither write as JSON nor read back from bytes."""
    for value in members:
        kind = value.WhichOneof("kind")
        if kind == "number_value" and not math.isfinite(value.number_value):
            return False
        if kind in ("struct_value", "list_value"):
            inner = value.list_value.values if kind == "list_value" else value.struct_value.fields.values()
            if not (room and is_portable(inner, room - 1)):
                return False
    return True


def wire_metadata(metadata: dict[str, Any] | None) -> dict[str, Any] | None:
    if metadata is None or _survives(metadata):
        return metadata
    return {
        name: held if _survives([held]) else pydantic_core.to_json(held).decode()
        for name, held in metadata.items()
    }


def _fill(target: Value, value: Any) -> None:
    if isinstance(value, dict):
        target.struct_value.SetInParent()
        for name, member in value.items():
            _fill(target.struct_value.fields[name], member)
    elif isinstance(value, list):
        target.list_value.SetInParent()
        for member in value:
            _fill(target.list_value.values.add(), member)
    elif value is None:
        target.null_value = 0
    else:
        setattr(target, _FIELDS.get(type(value), "number_value"), value)


def has_too_many_values(json: bytes) -> bool:
    """They are counted by the commas outside strings."""
    if json.count(b",") < MOST_VALUES:
        return False
    marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_MARKS)
    return len(b"".join(marks.split(b'"')[::2])) >= MOST_VALUES


def data_part(value: Any) -> types.Part:
    json = pydantic_core.to_json(value)
    if has_too_many_values(json) or not _survives(value):
        return types.Part(text=json.decode(), media_type=JSON)
    part = types.Part(media_type=JSON)
    _fill(part.data, value)
    return part


def part_for(value: Any) -> types.Part:
    return types.Part(text=value) if isinstance(value, str) else data_part(value)


def plain(value: Value) -> Any:
    """A whole number is an `int` again, unless it is so large that it may have lost digits."""
    match value.WhichOneof("kind"):
        case "struct_value":
            return {name: plain(member) for name, member in sorted(value.struct_value.fields.items())}
        case "list_value":
            return [plain(member) for member in value.list_value.values]
        case "number_value":
            number = value.number_value
            return int(number) if number.is_integer() and abs(number) < EXACT_UP_TO else number
        case "string_value" | "bool_value" as kind:
            return getattr(value, kind)
    return None


def marked(model: type[ModelT], value: Any) -> ModelT | None:
    """The model, if that is what the stored value was."""
    if isinstance(value, dict) and value.get("a2a") == model.model_fields["a2a"].default:
        try:
            return model.model_validate_json(pydantic_core.to_json(value))
        except ValidationError:
            return None
    return None


def wire_parts(parts: Iterable[models.Part]) -> list[types.Part]:
    wired = []
    for part in parts:
        content = {name: held for name in ("text", "raw", "url") if (held := getattr(part, name)) is not None}
        wire = types.Part(**content) if content else data_part(part.data)
        wire.MergeFrom(
            types.Part(
                filename=part.filename, media_type=part.media_type, metadata=wire_metadata(part.metadata)
            )
        )
        wired.append(wire)
    return wired


def message_for(value: Any, **fields: Any) -> types.Message:
    if whole := marked(models.A2AMessage, value):
        fields |= {"metadata": wire_metadata(whole.metadata), "reference_task_ids": whole.reference_task_ids}
        return types.Message(parts=wire_parts(whole.parts), **fields)
    return types.Message(parts=[part_for(value)], **fields)


def _json_parts(parts: Iterable[types.Part]) -> list[dict[str, Any]]:
    return [
        {**as_json(part), **({"data": plain(part.data)} if part.HasField("data") else {})} for part in parts
    ]


def _json_of(whole: types.Message | types.Artifact, mark: str, names: Mapping[str, Any]) -> dict[str, Any]:
    metadata = plain(value_of(whole.metadata))
    given = {name: held for name, held in {**names, "metadata": metadata}.items() if held}
    return {"a2a": mark, "parts": _json_parts(whole.parts), **given}


def message_json(message: types.Message) -> dict[str, Any]:
    """What an `A2AMessage` is read from."""
    names = {"messageId": message.message_id, "referenceTaskIds": list(message.reference_task_ids)}
    return _json_of(message, "message", names)


def artifact_json(artifact: types.Artifact) -> dict[str, Any]:
    return _json_of(artifact, "artifact", {"name": artifact.name, "description": artifact.description})


def _media_type(part: types.Part) -> str:
    return part.media_type.partition(";")[0].strip().lower()


class NotPlain(Exception):
    """The parts are neither text alone nor one value."""


def value_in(parts: Sequence[types.Part], between: str) -> Any:
    """The one value, or the texts joined by `between`. Raises `NotPlain`, or `Rejected` for broken JSON."""
    if len(parts) == 1 and parts[0].HasField("data"):
        return plain(parts[0].data)
    if not all(part.HasField("text") for part in parts):
        raise NotPlain
    text = between.join(part.text for part in parts)
    if not parts or _media_type(parts[0]) != JSON:
        return text
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise Rejected(f"a part of the type {JSON} is not valid JSON: {error}") from None
