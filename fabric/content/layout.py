"""A body in one format, between a title and a footer: whole, or only its beginning."""

from functools import cached_property

from reach_fabric.protocols.abilities import Format
from reach_fabric.protocols.markup.html import CLEAN_TAG, beginning_of_html
from reach_fabric.protocols.markup.outline import Block, Outline, Run, beginning_of_outline
from reach_fabric.protocols.markup.text import beginning
from reach_fabric.protocols.markup.versions import Versions
from reach_fabric.protocols.markup.writing import write_markdown, write_text


def heading(title: str | None) -> Outline:
    return [Block([Run(" ".join(title.split()), emphasis="**")])] if title else []


class TextLayout:
    """`before` and `after` can be cut, like the body. A footer cannot."""

    def __init__(self, before: Outline, body: Versions, after: Outline) -> None:
        self._before, self._body, self._after = before, body, after

    def whole(self, footer: Outline) -> str:
        if footer or self._before or self._after:
            return self._with_footer(footer)
        return self._body_alone()

    def beginning(self, length: int) -> str:
        return beginning(self._joined.lstrip(), length)

    def write(self, outline: Outline) -> str:
        return write_text(outline)

    def join(self, *parts: str) -> str:
        return "\n\n".join(filter(None, parts))

    def _body_alone(self) -> str:
        return self._body.as_text()

    def _with_footer(self, footer: Outline) -> str:
        return self.join(self._joined, self.write(footer))

    @cached_property
    def _joined(self) -> str:
        return self.join(self.write(self._before), self._body_alone().rstrip("\r\n"), self.write(self._after))


class MarkdownLayout(TextLayout):
    """Markdown is written anew when anything joins it: an open fence in the source would swallow the rest."""

    def beginning(self, length: int) -> str:
        return write_markdown(beginning_of_outline(self._outline, length))

    def write(self, outline: Outline) -> str:
        return write_markdown(outline)

    def _body_alone(self) -> str:
        return self._body.as_markdown()

    def _with_footer(self, footer: Outline) -> str:
        return write_markdown([*self._outline, *footer])

    @cached_property
    def _outline(self) -> Outline:
        return [*self._before, *self._body.as_outline(), *self._after]


class HtmlLayout(TextLayout):
    def beginning(self, length: int) -> str:
        return beginning_of_html(self._pieces, length)

    def write(self, outline: Outline) -> str:
        return Versions(markdown=write_markdown(outline)).as_html() if outline else ""

    def join(self, *parts: str) -> str:
        return "".join(parts)

    def _body_alone(self) -> str:
        return self._body.as_html()

    @cached_property
    def _pieces(self) -> list[str]:
        return CLEAN_TAG.split(self._joined)


LAYOUTS: dict[Format, type[TextLayout]] = {"text": TextLayout, "markdown": MarkdownLayout, "html": HtmlLayout}
