"""A JSON Schema as the fields that a person fills in, and what they typed as a value that fits it."""

# People type fullwidth and curly marks.
# ruff: noqa: RUF001

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any, Literal
from uuid import UUID

import pydantic_core
from pydantic import TypeAdapter, ValidationError

from reach_fabric.fabric.replies.reading import choice_of
from reach_fabric.protocols.wording import clip

Kind = Literal["string", "integer", "number", "boolean", "choice", "json"]

_DEEPEST_REFERENCE = 20
# What pydantic writes into a schema, and jsonschema checks only with further packages.
_FORMATS: dict[str, Any] = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "uuid": UUID,
}
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]+)?|\.[0-9]+)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_LONGEST_NUMBER = 100


class Unfitting(ValueError):
    """Its message is for the person who answered."""


@dataclass(frozen=True)
class FormField:
    name: str
    """Empty for the one field of a value that is no object."""
    label: str
    kind: Kind
    required: bool
    schema: Mapping[str, Any]
    nullable: bool = False

    @property
    def options(self) -> dict[str, Any]:
        """Each label with its value."""
        if self.kind == "boolean":
            return {"yes": True, "no": False}
        return {_as_text(value): value for value in self.schema.get("enum", ())}

    def show(self, value: Any) -> str:
        """As it would be typed."""
        if self.kind == "boolean":
            return "yes" if value else "no"
        return _as_text(value)

    def read(self, typed: str) -> Any:
        if self.kind == "string":
            return typed
        if self.kind in ("integer", "number"):
            return self._number(typed)
        if self.kind == "json":
            return self._json(typed)
        options = {**self.options, **({"true": True, "false": False} if self.kind == "boolean" else {})}
        label = typed if typed in options else choice_of(typed, list(options), numbered=False)
        if label is None:
            raise self._unfitting(f"one of: {', '.join(self.options)}")
        return options[label]

    def _number(self, typed: str) -> int | float:
        digits = typed.removesuffix(".").replace("−", "-")
        # In much of the world 1.000 is a thousand.
        is_doubtful = self.kind == "integer" and _MAYBE_THOUSANDS.fullmatch(digits)
        if len(digits) > _LONGEST_NUMBER or not _NUMBER.fullmatch(digits) or is_doubtful:
            raise self._unfitting(
                "a whole number, such as 1200" if self.kind == "integer" else "a number, such as 1200.5"
            )
        return float(digits) if "." in digits else int(digits)

    def _json(self, typed: str) -> Any:
        try:
            return _from_json(typed)
        except ValueError:
            # Where the schema allows text, it needs no quotation marks.
            if _allows_text(self.schema) and not typed.startswith(("{", "[")):
                return typed
            raise self._unfitting("valid JSON") from None

    def _unfitting(self, wanted: str) -> Unfitting:
        return Unfitting(f"{self.label if self.name else 'The answer'} must be {wanted}.")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else pydantic_core.to_json(value).decode()


def _from_json(typed: str) -> Any:
    try:
        return pydantic_core.from_json(typed, allow_inf_nan=False)
    except ValueError:
        # Phones and mail clients curl quotation marks.
        return pydantic_core.from_json(re.sub("[“”„]", '"', typed), allow_inf_nan=False)


def _allows_text(schema: Mapping[str, Any]) -> bool:
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return any(isinstance(one, Mapping) and _allows_text(one) for one in alternatives)
    return "$ref" not in schema and "string" in schema.get("type", "string")


def _plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


class Shape:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = schema
        top, nullable = self._resolve(schema)
        properties = top.get("properties") if top.get("type", "object") == "object" else None
        self._is_object = bool(properties)
        if properties:
            required = top.get("required", ())
            self.fields = [self._field(name, inner, name in required) for name, inner in properties.items()]
        else:
            self.fields = [self._field("", schema, not nullable)]

    def _resolve(self, schema: Any) -> tuple[Mapping[str, Any], bool]:
        """Through local references and optionals; and whether null will do."""
        nullable, schema = False, schema if isinstance(schema, Mapping) else {}
        for _ in range(_DEEPEST_REFERENCE):
            rest = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf")}
            others = [one for one in schema.get("anyOf", ()) if one != {"type": "null"}]
            inner = self._schema.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/"))
            if len(others) == 1:
                nullable, inner = nullable or len(schema["anyOf"]) > 1, others[0]
            if not isinstance(inner, Mapping):
                break
            schema = {**{key: value for key, value in inner.items() if key != "title"}, **rest}
        if "const" in schema:
            schema = {**schema, "enum": [schema["const"]]}
        return schema, nullable or schema.get("type") == "null"

    def _field(self, name: str, given: Any, required: bool) -> FormField:
        schema, nullable = self._resolve(given)
        kind: Any = "choice" if schema.get("enum") else schema.get("type")
        if kind not in ("string", "integer", "number", "boolean", "choice"):
            kind = "json"
        label = str(schema.get("title") or name.replace("_", " ").capitalize() or "Answer")
        return FormField(name, label, kind, required, schema, nullable)

    def from_form(self, entries: Mapping[str, str]) -> Any:
        """`entries` has what was typed, by the field's name. Raises `Unfitting`."""
        value = {}
        for field in self.fields:
            if typed := entries.get(field.name, "").strip():
                value[field.name] = field.read(typed)
            elif field.nullable and (field.required or not self._is_object):
                value[field.name] = None
            elif field.required:
                raise Unfitting(f"{field.label} is needed.")
        return self.check(value if self._is_object else value[""])

    def from_text(self, words: str) -> Any:
        """A value, JSON, or a line of "name: value" for each field. Raises `Unfitting`."""
        if self._schema.get("type") == "null" and choice_of(words, ["done", "null"], numbered=False):
            return None
        if not self._is_object:
            return self.from_form({"": words})
        if words.startswith("{"):
            return self.check(FormField("", "Answer", "json", True, {"type": "object"}).read(words))
        return self.from_form(self._entries_in(words))

    def _entries_in(self, words: str) -> dict[str, str]:
        names = {
            _plain_name(known): field.name for field in self.fields for known in (field.label, field.name)
        }
        entries: dict[str, str] = {}
        for line in filter(str.strip, words.splitlines()):
            label, *rest = re.split("[:=：]", line, maxsplit=1)
            name = names.get(_plain_name(label)) if rest else None
            if name is None and len(self.fields) == 1:
                return {self.fields[0].name: words}
            if name is None or name in entries:
                example = "\n".join(f"{field.label}: ..." for field in self.fields)
                raise Unfitting(f"Please give each value once, on a line of its own:\n{example}")
            entries[name] = rest[0]
        return entries

    def check(self, value: Any) -> Any:
        from jsonschema import FormatChecker
        from referencing.exceptions import Unresolvable

        from reach_fabric.fabric.replies.checking import TooMuchWork, problem_with

        formats = FormatChecker()
        for name, kind in _FORMATS.items():
            formats.checks(name, ValidationError)(_format_check(kind))
        try:
            problem = problem_with(value, self._schema, formats)
        except TooMuchWork:
            raise Unfitting("It would take too long to check this answer against its schema.") from None
        except (Unresolvable, RecursionError):
            raise Unfitting("This question's schema has a reference that cannot be followed.") from None
        if problem is None:
            return value
        labels = {field.name: field.label for field in self.fields}
        where = ".".join(labels.get(str(step), str(step)) for step in problem.absolute_path)
        raise Unfitting(f"{where}{': ' if where else ''}{clip(problem.message, 300)}.")


def _format_check(kind: Any) -> Any:
    def check(value: Any) -> bool:
        if isinstance(value, str):
            TypeAdapter(kind).validate_json(pydantic_core.to_json(value), strict=True)
        return True

    return check
