"""Templates are filled in at submission, in every variant, so an accepted message never needs one again."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic import ValidationError

from reach_fabric.fabric.content.blanks import Blanks
from reach_fabric.fabric.content.origin import for_person, worded
from reach_fabric.fabric.content.sandbox import Rendering, TemplateFault, compiled
from reach_fabric.protocols.content import Candidate, Message, Origin, Variant
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.section import config_fault
from reach_fabric.protocols.templates import ActionTemplate, Template, Templates, Wording
from reach_fabric.protocols.wording import clip, explain, suggest

_LONGEST_ID = 255


def filled_in(message: Message, templates: Templates, person: str | None = None) -> Message:
    """The message with its template's words. Its own title and action take the place of the template's.

    All of an experiment is filled in, so that a fault shows whoever the reader is.
    """
    name = message.template or ""
    if name not in templates:
        nearest = suggest(name, templates)
        raise Rejected(
            f"no template is called {name!r}; define it under `templates` in the config. {nearest}"
        )
    template, rendering = templates[name], Rendering(message.model_dump(include={"params"})["params"] or {})
    if not template.experiment:
        return worded(message, _filled((name,), template, rendering, message), Origin(template=name))
    candidates = {
        variant: Candidate(
            weight=tried.weight,
            wordings=_filled((name, "experiment", variant), template.as_tried(variant), rendering, message),
        )
        for variant, tried in template.experiment.items()
        if tried.weight
    }
    first = next(iter(candidates.values()))
    undecided = worded(message, first.wordings, Origin(template=name, candidates=candidates))
    return undecided if person is None else for_person(undecided, person)


def _filled(
    place: tuple[str, ...], template: Template, rendering: Rendering, message: Message
) -> tuple[Variant, ...]:
    variants = []
    for path, wording in _wordings(template):
        try:
            variants.append(_fill(wording, rendering, message, is_usual=not path))
        except ValueError as error:
            reason = (
                explain(error).replace("Value error, ", "") if isinstance(error, ValidationError) else error
            )
            raise Rejected(f"cannot fill in the template {'.'.join((*place, *path))}: {reason}") from None
    return tuple(variants)


def check_templates(templates: Templates, channels: Collection[str], origin: str) -> None:
    """Raises `ConfigError` for a template that could never be filled in, or a variant that is never used."""
    for name, template in templates.items():
        for path, wording in all_wordings(template):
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


def all_wordings(template: Template) -> Iterator[tuple[tuple[str, ...], Wording]]:
    yield from _wordings(template)
    for variant in template.experiment:
        for path, wording in _wordings(template.as_tried(variant)):
            yield ("experiment", variant, *path), wording


def _wordings(template: Template) -> Iterator[tuple[tuple[str, ...], Wording]]:
    yield (), template
    for place, variant in enumerate(template.variants):
        yield ("variants", str(place)), variant


def _fill(wording: Wording, rendering: Rendering, message: Message, is_usual: bool) -> Variant:
    blanks = Blanks()
    fields: dict[str, Any] = {"channel": getattr(wording, "channel", None), "language": wording.language}
    if is_usual:
        fields |= {"title": message.title, "action": message.action}
    if wording.title and not message.title:
        fields["title"] = " ".join(rendering.render(wording.title).split())
    if wording.text:
        fields["text"] = rendering.render(wording.text).rstrip("\n")
    if wording.markdown:
        fields["markdown"] = blanks.fill_markdown(rendering.render(wording.markdown, blanks))
    if wording.html:
        fields["html"] = blanks.fill_html(rendering.render(wording.html, blanks))
    if wording.action and not message.action:
        label = " ".join(rendering.render(wording.action.label).split())
        url = blanks.fill_url(rendering.render(wording.action.url, blanks))
        fields["action"] = {"label": label, "url": url, "id": _id_of(wording.action)}
    return Variant(**fields)


def _id_of(action: ActionTemplate) -> str:
    """A label that is not filled in is the same for every reader."""
    return clip(action.id or " ".join(action.label.split()), _LONGEST_ID)
