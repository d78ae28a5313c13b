"""The `templates` of a config, as they are typed. Each text is a Jinja2 template."""

from typing import Any, Self

from pydantic import field_validator, model_validator

from reach_fabric.protocols.language import Language
from reach_fabric.protocols.section import Name, Section, Text


class ActionTemplate(Section):
    label: Text
    url: Text


class Wording(Section):
    language: Language | None = None
    title: Text | None = None
    text: Text | None = None
    markdown: Text | None = None
    html: Text | None = None
    action: ActionTemplate | None = None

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


class Template(Wording):
    variants: tuple[VariantTemplate, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_text(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    @field_validator("variants", mode="before")
    @classmethod
    def _require_a_list(cls, variants: Any) -> Any:
        if not isinstance(variants, list | tuple):
            raise ValueError("must be a list, with entries such as `- {language: de, text: Hallo}`")
        return variants

    @model_validator(mode="after")
    def _require_distinct_cases(self) -> Self:
        wordings = [(None, self.language), *((v.channel, v.language or self.language) for v in self.variants)]
        if len(set(wordings)) < len(wordings):
            raise ValueError("two of its wordings are for the same channel and language")
        return self


Templates = dict[Name, Template]
