"""A document as a flat list of blocks: all that text and Markdown can show of it, with no recursion."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from typing import Literal

from reach_fabric.protocols.markup.text import NO_BREAK_SPACE, beginning

_EMPHASIS = {"del": "~~", "s": "~~", "strike": "~~", "b": "**", "strong": "**", "i": "*", "em": "*"}
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_PARAGRAPHS = frozenset({"p", "pre", "blockquote", "table", "hr", *_HEADINGS})
_LINES = frozenset(
    {"div", "section", "article", "header", "footer", "main", "nav", "aside", "address", "center"}
    | {"ul", "ol", "li", "dt", "dd", "tr", "caption", "figure", "figcaption", "details", "summary"}
)
_WHITE_SPACE = re.compile(r"[ \t\r\n\f]+")
_DEEPEST_INDENT = 10


@dataclass(frozen=True, slots=True)
class Run:
    text: str
    kind: Literal["words", "code", "link", "image", "cell", "row"] = "words"
    """`cell` and `row` begin those parts of a table."""
    url: str = ""
    emphasis: str = ""
    """The Markdown that opens it."""


@dataclass(eq=False, slots=True)
class Indent:
    """A quotation or a list's item. Blocks in the same one share the object."""

    first: str
    rest: str


@dataclass(slots=True)
class Block:
    runs: list[Run] = field(default_factory=list)
    kind: str = "p"
    """`p`, `pre`, `hr`, `table`, or `h1` to `h6`."""
    indents: tuple[Indent, ...] = ()
    apart: bool = True
    """Whether a blank line comes before it."""
    language: str = ""


Outline = list[Block]


def beginning_of_outline(outline: Outline, length: int) -> Outline:
    kept: Outline = []
    for block in outline:
        kept.append(replace(block, runs=[]))
        for run in block.runs:
            kept[-1].runs.append(replace(run, text=beginning(run.text, length)))
            length -= len(run.text)
            if length <= 0:
                if not kept[-1].runs[-1].text:
                    kept[-1].runs.pop()
                return kept if kept[-1].runs else kept[:-1]
    return kept


def read(html: str, *, every_image: bool = False) -> Outline:
    """Of well-formed HTML. An image with no description is decoration, unless `every_image`."""
    reader = _Reader(every_image)
    reader.feed(html)
    reader.close()
    reader.end_block()
    return reader.blocks


class _Reader(HTMLParser):
    def __init__(self, every_image: bool) -> None:
        super().__init__()
        self.blocks: Outline = []
        self._every_image = every_image
        self._open = Counter[str]()
        self._indents: list[Indent] = []
        self._next_numbers: list[int | None] = []
        self._runs: list[tuple[Run, list[str]]] = []
        self._gap = ""  # White space that is written only if more text follows.
        self._apart = True
        self._link = self._language = ""
        self._link_is_bare = False
        self._table_has_cells = False
        self._grid = 0  # The depth of the open table that has headers. Other tables are only layout.

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "th" and not self._table_has_cells and not self._grid:
            self.end_block()
            self._grid = self._open["table"]
        self._separate(tag)
        self._open[tag] += 1
        match tag:
            case "br":
                self._gap = self._gap.strip(" ") + "\n"
            case "hr" if not self._grid:
                self.blocks.append(Block(kind="hr", indents=self._indented()))
            case "a":
                self._link, self._link_is_bare = attributes.get("href", ""), True
            case "img":
                self._add_image(attributes.get("alt", ""), attributes.get("src", ""))
            case "code" if self._open["pre"]:
                named = re.fullmatch(r"language-([\w+#.-]{1,30})", attributes.get("class", ""))
                self._language = named[1] if named else ""
            case "blockquote":
                self._indents.append(Indent("> ", "> "))
            case "ul" | "ol":
                start = attributes.get("start", "")
                first = int(start) if re.fullmatch(r"[0-9]{1,8}", start) else 1
                self._next_numbers.append(first if tag == "ol" else None)
            case "li":
                self._begin_item()
            case "table":
                self._table_has_cells = False
            case "tr" if self._grid == self._open["table"] > 0:
                self._divide("row")
            case "td" | "th":
                self._table_has_cells = True
                if self._grid == self._open["table"] > 0:
                    self._divide("cell")
                else:
                    self._gap = self._gap or " "

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            if self._link_is_bare and self._link:
                self._add(self._link)
            self._link = ""
        if tag == "table" and self._grid == self._open["table"]:
            self.end_block()
            self._grid = 0
        self._separate(tag)
        self._open[tag] -= 1
        if tag in ("blockquote", "li"):
            self._indents.pop()
        elif tag in ("ul", "ol"):
            self._next_numbers.pop()
            self._apart = self._apart or not self._next_numbers

    def handle_data(self, data: str) -> None:
        if self._open["style"]:
            return
        if self._open["pre"] and not self._grid:
            self._add(data)
            return
        words = _WHITE_SPACE.sub(" ", data)
        if words.startswith(" "):
            self._gap = self._gap or " "
        if words.strip(" "):
            self._add(words.strip(" "))
            self._gap = " " if words.endswith(" ") else ""

    def end_block(self) -> None:
        runs = [replace(run, text="".join(pieces).replace(NO_BREAK_SPACE, " ")) for run, pieces in self._runs]
        if any(run.text.strip() or run.url for run in runs):
            kind = (
                "table" if self._grid else next((tag for tag in ("pre", *_HEADINGS) if self._open[tag]), "p")
            )
            self.blocks.append(Block(runs, kind, self._indented(), self._apart, self._language))
            self._apart = False
        self._runs, self._gap, self._language = [], "", ""

    def _indented(self) -> tuple[Indent, ...]:
        return tuple(self._indents[-_DEEPEST_INDENT:])

    def _separate(self, tag: str) -> None:
        if tag not in _PARAGRAPHS and tag not in _LINES:
            return
        if self._grid:
            self._gap = " "
        else:
            self.end_block()
            self._apart = self._apart or tag in _PARAGRAPHS

    def _begin_item(self) -> None:
        number = self._next_numbers[-1] if self._next_numbers else None
        marker = "- " if number is None else f"{number}. "
        if number is not None:
            self._next_numbers[-1] = number + 1
        self._indents.append(Indent(marker, " " * len(marker)))

    def _divide(self, kind: Literal["cell", "row"]) -> None:
        self._runs.append((Run("", kind), []))

    def _add_image(self, description: str, source: str) -> None:
        description = " ".join(description.split())
        if self._link or not source.lower().startswith(("http://", "https://")):
            self.handle_data(description)
        elif description or self._every_image:
            self._append(Run("", "image", source), description)

    def _add(self, text: str) -> None:
        marks = () if self._open["pre"] else (marks for tag, marks in _EMPHASIS.items() if self._open[tag])
        emphasis = "".join(dict.fromkeys(marks))
        if self._link:
            # A link is one run, whatever changes of style it holds.
            continues = self._runs and not self._link_is_bare and self._runs[-1][0].url == self._link
            self._append(self._runs[-1][0] if continues else Run("", "link", self._link, emphasis), text)
            self._link_is_bare = False
        else:
            self._append(Run("", "code") if self._open["code"] else Run("", emphasis=emphasis), text)

    def _append(self, style: Run, text: str) -> None:
        gap, self._gap = self._gap, ""
        last = self._runs[-1][0] if self._runs else None
        if last == style and style.kind != "image" and not (style.kind == "link" and self._link_is_bare):
            self._runs[-1][1].append(gap + text)
            return
        if gap and last == Run(""):
            self._runs[-1][1].append(gap)
        elif gap and last and last.kind not in ("cell", "row"):
            if style == Run(""):
                text = gap + text
            else:
                self._runs.append((Run(""), [gap]))
        self._runs.append((style, [text]))
