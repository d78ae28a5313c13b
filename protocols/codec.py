"""Values to JSON and back, validated by an annotation and held to the limits."""

import dataclasses
import re
from array import array
from collections.abc import Iterator, Mapping, Set
from itertools import accumulate
from types import UnionType
from typing import Annotated, Any, Generic, TypeVar, Union, get_args, get_origin

import msgspec
import pydantic_core
from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
)

from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.wording import clip, explain

T = TypeVar("T")

_MASK, _SECRETS = b"**********", (Secret, SecretBytes, SecretStr)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_HUGE_FLOAT = re.compile(rb"\xcb[\x7f\xff]")
"""How NaN, the infinities and the largest floats begin in MessagePack."""
_sorted_json = msgspec.json.Encoder(order="sorted", enc_hook=pydantic_core.to_jsonable_python).encode


def nests_deeper(json: bytes, levels: int) -> bool:
    structure = json.translate(None, _NOT_STRUCTURE)
    if len(structure) <= levels:
        return False
    # The first search is much the quicker.
    if b"\\" in json and b'\\"' in json:
        structure = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    # Most strings hold no bracket, and dropping their quotes first spares a piece for each.
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(array("b", brackets.translate(_DEPTH_STEPS))), default=0) > levels


def _may_hold_nan(plain: Any) -> bool:
    """MessagePack is several times quicker to write than JSON."""
    try:
        return bool(_HUGE_FLOAT.search(msgspec.msgpack.encode(plain)))
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError):
        return True


def _aliases(schema: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(schema, dict) and ("validation_alias" in schema or "serialization_alias" in schema):
        yield schema.get("validation_alias"), schema.get("serialization_alias")
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _aliases(inner)


def _members(value: Any) -> list[Any] | None:
    """What a container holds, with the entries of a mapping or a model as pairs."""
    if isinstance(value, BaseModel):
        return list(value)
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return list(value.items())
    return list(value) if isinstance(value, list | tuple | Set) else None


def _parts(value: Any) -> Iterator[Any]:
    yield value
    for member in _members(value) or ():
        yield from _parts(member)


def _ordered(value: Any) -> Any:
    members = _members(value)
    if members is None:
        return value
    ordered = list(map(_ordered, members))
    return sorted(ordered, key=_sorted_json) if isinstance(value, Mapping | Set) else ordered


class Terse(BaseModel):
    """A model that is stored without the fields that have their defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _is_terse(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        return _is_terse(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return all(map(_is_terse, get_args(annotation)))
    return isinstance(annotation, type) and issubclass(annotation, Terse)


class Codec(Generic[T]):
    """`what` names the value in errors, as in "the payload for summarize"."""

    def __init__(self, annotation: Any, what: str) -> None:
        self.adapter: TypeAdapter[T] = TypeAdapter(annotation)
        self.adapter.rebuild()
        self.what = what
        # Aliases are the public form, but only those that read as they write survive the trip.
        aliases = list(_aliases(self.adapter.core_schema))
        self._by_alias = bool(aliases) and all(read == written for read, written in aliases)
        self._validator, self._serializer = self.adapter.validator, self.adapter.serializer
        self._terse = _is_terse(annotation)

    def validate(self, value: object) -> T:
        try:
            valid: T = self._validator.validate_python(value, by_name=True)
        except ValidationError as error:
            raise self._mismatch(error) from None
        return valid

    def dump(self, value: T, limits: Limits) -> str:
        """The JSON of a validated value."""
        try:
            json = self._serializer.to_json(
                value,
                by_alias=self._by_alias,
                round_trip=True,
                exclude_defaults=self._terse,
                warnings="error",
            )
        except (ValueError, TypeError, RecursionError) as error:
            raise self._not_json(error, limits) from None
        if len(json) > limits.payload:
            raise Rejected(
                f"{self.what} is {len(json):,} bytes, over the limit of {limits.payload:,} (limits.payload). "
                "Store it elsewhere and send a reference."
            )
        if nests_deeper(json, limits.nesting):
            raise self._too_deep(limits)
        if b"null" in json and self._has_nan(value):
            raise Rejected(f"{self.what} is not JSON: it holds NaN or an infinity")
        if b"*" in json and _MASK in json and any(isinstance(part, _SECRETS) for part in _parts(value)):
            raise Rejected(f"{self.what} holds a secret type, which would be stored as asterisks")
        return json.decode()

    def encode(self, value: object, limits: Limits) -> str:
        return self.dump(self.validate(value), limits)

    def decode(self, json: str) -> T:
        try:
            value: T = self._validator.validate_json(json, by_name=True)
        except ValidationError as error:
            raise self._mismatch(error) from None
        return value

    def canonical(self, value: T, json: str) -> bytes:
        """The same bytes for equal values, however their dicts and sets are ordered."""
        if json[0] not in "[{":
            return json.encode()
        try:
            return _sorted_json(
                self._serializer.to_python(
                    value, by_alias=False, round_trip=True, exclude_defaults=self._terse
                )
            )
        except (TypeError, ValueError):
            # Keys that are not strings, or a set that cannot be sorted.
            return _sorted_json(_ordered(value))

    def schema(self) -> dict[str, Any]:
        """Its JSON schema, or one that allows anything if it has none."""
        try:
            return self.adapter.json_schema()
        except PydanticUserError:
            return {}

    def holds_secrets(self) -> bool:
        return (
            b'"format":"password","' in (json := _sorted_json(self.schema())) and b'"writeOnly":true' in json
        )

    def _has_nan(self, value: T) -> bool:
        """pydantic writes NaN as null, which would silently change the value."""
        try:
            plain = self._serializer.to_python(value, warnings=False)
        except TypeError:
            plain = self._serializer.to_python(value, warnings=False, mode="json")
        if not _may_hold_nan(plain):
            return False
        exact = pydantic_core.to_json(plain, inf_nan_mode="constants", bytes_mode="hex", fallback=str)
        if b"NaN" not in exact and b"Infinity" not in exact:
            return False
        return exact != pydantic_core.to_json(plain, inf_nan_mode="null", bytes_mode="hex", fallback=str)

    def _mismatch(self, error: ValidationError) -> Rejected:
        return Rejected(f"{self.what} does not fit its type: {explain(error)}")

    def _too_deep(self, limits: Limits) -> Rejected:
        return Rejected(f"{self.what} nests more than {limits.nesting} levels deep (limits.nesting)")

    def _not_json(self, error: Exception, limits: Limits) -> Rejected:
        if "depth exceeded" in str(error) or isinstance(error, RecursionError):
            return self._too_deep(limits)
        # pydantic's note on a wrong type goes on to quote the value.
        return Rejected(f"{self.what} is not JSON: {clip(str(error).partition('input_value')[0], 300)}")
