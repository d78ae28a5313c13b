"""An app's configuration: its channels, people, limits and rates."""

import zoneinfo
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.limits import Limits, Rate
from reach_fabric.protocols.wording import explain, suggest

ModelT = TypeVar("ModelT", bound=BaseModel)


def _check_name(name: str) -> str:
    if not name or name != name.strip() or not name.isprintable():
        raise ValueError("a name must be printable text with no space at either end")
    return name


def fold_case(word: Any) -> Any:
    """Lets a choice among fixed words be typed in any case."""
    return word.strip().lower() if isinstance(word, str) else word


_Name = Annotated[str, AfterValidator(_check_name)]
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _omit_empty_fields(cls, given: Any) -> Any:
        """A heading with nothing under it means the same as no heading."""
        if isinstance(given, Mapping):
            return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}
        return {} if given is None else given


class ChannelConfig(_Section):
    """A channel's entry, whose settings only its adapter can check. They hold secrets in clear."""

    type: _Text
    settings: dict[str, Any] = Field(default_factory=dict, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _gather_settings(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if given.get("type") is None:
            raise ValueError("a channel needs a `type`, such as `type: smtp`")
        settings = {key: value for key, value in given.items() if key != "type"}
        if list(settings) == ["settings"] and isinstance(settings["settings"], Mapping):
            return given
        return {"type": given["type"], "settings": settings}


class Person(_Section):
    addresses: dict[_Name, _Text] = Field(min_length=1)
    """Channel name to address, in order of preference."""
    timezone: _Text | None = None
    tags: tuple[_Text, ...] = ()

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str | None) -> str | None:
        try:
            return name and zoneinfo.ZoneInfo(name).key
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            nearest = suggest(name or "", zoneinfo.available_timezones())
            raise ValueError(f"{name!r} is not an IANA time zone, as Europe/Berlin is. {nearest}") from None

    @field_validator("tags", mode="before")
    @classmethod
    def _accept_tags_without_a_list(cls, tags: Any) -> Any:
        return [tag for tag in tags.split(",") if tag.strip()] if isinstance(tags, str) else tags


class Config(_Section):
    channels: dict[_Name, ChannelConfig] = Field(default_factory=dict)
    people: dict[_Name, Person] = Field(default_factory=dict)
    limits: Limits = Field(default_factory=Limits)
    rates: dict[_Name, Rate] = Field(default_factory=dict)
    durability: Annotated[Literal["strict", "relaxed"], BeforeValidator(fold_case)] = "strict"
    """`relaxed` accepts a Redis that has neither `appendfsync always` nor a replica."""

    _origin: str = PrivateAttr(default="config")

    @classmethod
    def parse(cls, given: object, origin: str) -> Self:
        """Validate what was read from `origin`, or raise `ConfigError`."""
        config = validate_section(cls, given, origin)
        config._origin = origin
        return config

    @property
    def origin(self) -> str:
        """The file it came from, for error messages."""
        return self._origin


def config_fault(origin: str, path: Sequence[object], rule: str) -> ConfigError:
    """An error that names the file, the field and the rule."""
    return ConfigError(f"{origin}: {'.'.join(map(str, path))}: {rule}" if path else f"{origin}: {rule}")


def validate_section(model: type[ModelT], given: object, origin: str, path: Sequence[str] = ()) -> ModelT:
    """The part of a config at `path` as a model, or a `ConfigError` that shows none of its values."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        # A misspelt field is also a missing one, and the spelling is the cause.
        for problem in error.errors(include_input=False):
            if problem["type"] == "extra_forbidden":
                *parents, name = problem["loc"]
                nearest = suggest(str(name), _fields_at(model, parents))
                raise config_fault(origin, [*path, *parents, name], f"no such field. {nearest}") from None
        raise config_fault(origin, path, explain(error).replace("Value error, ", "")) from None


def _fields_at(annotation: Any, path: Sequence[str | int]) -> list[str]:
    """The field names of the model that `path` leads to, through dicts, lists and unions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if not path:
            return [field.alias or name for name, field in annotation.model_fields.items()]
        field = annotation.model_fields.get(str(path[0]))
        return _fields_at(field.annotation, path[1:]) if field else []
    # A dict or a list takes up one step of the path, and an optional takes none.
    rest = path if type(None) in get_args(annotation) else path[1:]
    return [name for inner in get_args(annotation) for name in _fields_at(inner, rest)]
