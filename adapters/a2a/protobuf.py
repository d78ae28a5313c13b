"""The little of protobuf that is used beside the SDK's types. It ships no type hints."""

from typing import Any

from google.protobuf import json_format, struct_pb2  # type: ignore[import-untyped]

ParseError: type[Exception] = json_format.ParseError
Value = Any


def as_json(message: Any) -> dict[str, Any]:
    converted: dict[str, Any] = json_format.MessageToDict(message)
    return converted


def value_of(struct: Any) -> Value:
    return struct_pb2.Value(struct_value=struct)
