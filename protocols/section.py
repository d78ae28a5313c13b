"""What the parts of a config share, and how a fault in one is reported."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    StringConstraints,
    ValidationError,
    model_validator,
)

from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.wording import explain, suggest

ModelT = TypeVar("ModelT", bound=BaseModel)


def _check_name(name: str) -> str:
    if not name or name != name.strip() or not name.isprintable():
        raise ValueError("a name must be printable text with no space at either end")
    return name


def fold_case(word: Any) -> Any:
    """Lets a choice among fixed words be typed in any case."""
    return word.strip().lower() if isinstance(word, str) else word


Name = Annotated[str, AfterValidator(_check_name)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Section(BaseModel):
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
