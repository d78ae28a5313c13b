"""The three versions of a body, with those that are missing derived from the richest that is given."""

from dataclasses import dataclass, replace

from reach_fabric.protocols.markup import html as safe_html
from reach_fabric.protocols.markup import outline
from reach_fabric.protocols.markup.markdown import LONGEST, render
from reach_fabric.protocols.markup.outline import Block, Outline, Run
from reach_fabric.protocols.markup.recent import remembered
from reach_fabric.protocols.markup.text import as_html
from reach_fabric.protocols.markup.writing import text_as_markdown, write_markdown, write_text


@dataclass(frozen=True, slots=True)
class Versions:
    """Markdown that is too intricate to parse is shown as the text that it is."""

    text: str | None = None
    markdown: str | None = None
    html: str | None = None

    def __len__(self) -> int:
        return len(self.text or "") + len(self.markdown or "") + len(self.html or "")

    def as_text(self) -> str:
        return self.text or self._derived_text()

    @remembered
    def _derived_text(self) -> str:
        marked_up = self._marked_up()
        return self._source if marked_up is None else write_text(marked_up)

    @remembered
    def as_markdown(self) -> str:
        return self.markdown or (
            write_markdown(self.as_outline()) if self.html else text_as_markdown(self._source)
        )

    @remembered
    def as_html(self) -> str:
        if self.html:
            return safe_html.clean(self.html)
        if self.markdown and (rendered := render(self.markdown)):
            return safe_html.link_addresses(rendered)
        return self._source and f"<p>{as_html(self._source)}</p>"

    def as_outline(self) -> Outline:
        marked_up = self._marked_up()
        if marked_up is None:
            return [Block([Run(self._source)])] if self._source else []
        return [replace(block, runs=list(block.runs)) for block in marked_up]

    @property
    def is_huge_text(self) -> bool:
        """Whether it is only text, and so long that the other versions are not worth deriving."""
        return not self.html and len(self.markdown or self._source) > LONGEST

    @property
    def _source(self) -> str:
        return self.text or self.markdown or ""

    @remembered
    def _marked_up(self) -> Outline | None:
        if self.markdown and (rendered := render(self.markdown)):
            return outline.read(rendered, every_image=True)
        return outline.read(safe_html.clean(self.html)) if self.html else None
