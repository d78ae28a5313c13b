"""Templates are filled in at submission, in every variant, so an accepted message never needs one again."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic import ValidationError

from reach_fabric.fabric.content.blanks import Blanks
from reach_fabric.fabric.content.sandbox import Rendering, TemplateFault, compiled
from reach_fabric.protocols.content import Message, Variant
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.section import config_fault
from reach_fabric.protocols.templates import Template, Templates, Wording
from reach_fabric.protocols.wording import explain, suggest

_WORDS = ("language", "title", "text", "markdown", "html", "action")


def filled_in(message: Message, templates: Templates) -> Message:
    """The message with its template's words. Its own title and action take the place of the template's."""
    name = message.template or ""
    if name not in templates:
        nearest = suggest(name, templates)
        raise Rejected(
            f"no template is called {name!r}; define it under `templates` in the config. {nearest}"
        )
    rendering = Rendering(message.model_dump(include={"params"})["params"] or {})
    own = {field for field in ("title", "action") if getattr(message, field)}
    variants = []
    for path, wording in _wordings(templates[name]):
        try:
            variants.append(_fill(wording, rendering, skipped=own))
        except ValueError as error:
            reason = (
                explain(error).replace("Value error, ", "") if isinstance(error, ValidationError) else error
            )
            raise Rejected(f"cannot fill in the template {'.'.join((name, *path))}: {reason}") from None
    usual, *others = variants
    words = {field: getattr(usual, field) for field in _WORDS if field not in own}
    return message.model_copy(update={**words, "variants": tuple(others), "template": None, "params": None})


def check_templates(templates: Templates, channels: Collection[str], origin: str) -> None:
    """Raises `ConfigError` for a template that could never be filled in, or a variant that is never used."""
    for name, template in templates.items():
        for path, wording in _wordings(template):
            channel = getattr(wording, "channel", None)
            if channel and channel not in channels:
                rule = f"no channel is called {channel!r}. {suggest(channel, channels)}"
                raise config_fault(origin, ("templates", name, *path, "channel"), rule)
            sources = {**dict(wording), **dict(wording.action or ())}
            for field in ("title", "text", "markdown", "html", "label", "url"):
                try:
                    compiled(sources.get(field) or "")
                except TemplateFault as fault:
                    raise config_fault(origin, ("templates", name, *path, field), str(fault)) from None


def _wordings(template: Template) -> Iterator[tuple[tuple[str, ...], Wording]]:
    yield (), template
    for place, variant in enumerate(template.variants):
        yield ("variants", str(place)), variant


def _fill(wording: Wording, rendering: Rendering, skipped: Collection[str]) -> Variant:
    blanks = Blanks()
    fields: dict[str, Any] = {"channel": getattr(wording, "channel", None), "language": wording.language}
    if wording.title and "title" not in skipped:
        fields["title"] = " ".join(rendering.render(wording.title).split())
    if wording.text:
        fields["text"] = rendering.render(wording.text).rstrip("\n")
    if wording.markdown:
        fields["markdown"] = blanks.fill_markdown(rendering.render(wording.markdown, blanks))
    if wording.html:
        fields["html"] = blanks.fill_html(rendering.render(wording.html, blanks))
    if wording.action and "action" not in skipped:
        label = " ".join(rendering.render(wording.action.label).split())
        url = blanks.fill_url(rendering.render(wording.action.url, blanks))
        fields["action"] = {"label": label, "url": url}
    return Variant(**fields)
