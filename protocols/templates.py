"""The `templates` of a config, as they are typed. Each text is a Jinja2 template."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, field_validator, model_validator

from reach_fabric.protocols.language import Language
from reach_fabric.protocols.section import Name, Section, Text, fold_case
from reach_fabric.protocols.split import without_percent_sign

Tracked = Literal["opens", "clicks"]

_BODIES = ("text", "markdown", "html")
_MOST_TRIED = 20


def _require_a_list(variants: Any) -> Any:
    if not isinstance(variants, list | tuple):
        raise ValueError("must be a list, with entries such as `- {language: de, text: Hallo}`")
    return variants


def _tracked(given: Any) -> Any:
    """Also `true`, `false`, `clicks` and `opens, clicks`."""
    # A file's `true` comes as text.
    with suppress(ValidationError):
        return get_args(Tracked) if TypeAdapter(bool).validate_python(given) else ()
    listed = given.split(",") if isinstance(given, str) else given
    return tuple(map(fold_case, listed)) if isinstance(listed, list | tuple) else listed


class ActionTemplate(Section):
    label: Text
    url: Text
    id: Name | None = None


class _Words(Section):
    title: Text | None = None
    text: Text | None = None
    markdown: Text | None = None
    html: Text | None = None
    action: ActionTemplate | None = None


class Wording(_Words):
    language: Language | None = None

    @model_validator(mode="after")
    def _require_a_body(self) -> Self:
        if not (self.text or self.markdown or self.html):
            raise ValueError("needs text, markdown or html")
        return self


class VariantTemplate(Wording):
    channel: Name | None = None

    @model_validator(mode="after")
    def _require_a_case(self) -> Self:
        if not (self.channel or self.language):
            raise ValueError("a variant needs a channel, a language or both")
        return self


Variants = Annotated[tuple[VariantTemplate, ...], BeforeValidator(_require_a_list)]


class Alternative(_Words):
    """One variant in an experiment. What it leaves out is the template's."""

    weight: Annotated[float, BeforeValidator(without_percent_sign)] = Field(
        default=1, ge=0, allow_inf_nan=False
    )
    variants: Variants | None = None


class Template(Wording):
    variants: Variants = ()
    track: Annotated[tuple[Tracked, ...], BeforeValidator(_tracked)] = ()
    experiment: dict[Name, Alternative] = Field(default={}, max_length=_MOST_TRIED)

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_text(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    @field_validator("experiment", mode="before")
    @classmethod
    def _require_every_weight_or_none(cls, given: Any) -> Any:
        """Beside `20%`, a weight that is left out could mean 1 or the rest."""
        if isinstance(given, dict):
            bare = [
                name
                for name, tried in given.items()
                if isinstance(tried or {}, dict) and "weight" not in (tried or {})
            ]
            if 0 < len(bare) < len(given):
                raise ValueError(
                    f"{bare[0]} has no weight. Give every variant one, or none for an even split"
                )
        return given

    @field_validator("experiment")
    @classmethod
    def _require_clear_weights(cls, experiment: dict[str, Alternative]) -> dict[str, Alternative]:
        if experiment and not any(tried.weight for tried in experiment.values()):
            raise ValueError("at least one weight must be above 0")
        return experiment

    @model_validator(mode="after")
    def _require_distinct_cases(self) -> Self:
        for variants in (self.variants, *(tried.variants or () for tried in self.experiment.values())):
            cases = [(None, self.language), *((v.channel, v.language or self.language) for v in variants)]
            if len(set(cases)) < len(cases):
                raise ValueError("two of its wordings are for the same channel and language")
        return self

    def as_tried(self, name: str) -> Self:
        """The template as one variant of its experiment has it. A body replaces the whole body."""
        given = {field: value for field, value in self.experiment[name] if value is not None}
        del given["weight"]
        cleared = {} if given.keys().isdisjoint(_BODIES) else dict.fromkeys(_BODIES)
        return self.model_copy(update={**cleared, **given, "experiment": {}})


Templates = dict[Name, Template]
