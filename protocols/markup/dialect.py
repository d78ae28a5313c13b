"""An outline in a provider's own markup. A dialect says how each part is spelt, and parses nothing."""

import re
import unicodedata
from dataclasses import replace
from itertools import groupby
from urllib.parse import quote

from reach_fabric.protocols.markup.outline import Block, Indent, Outline, Run
from reach_fabric.protocols.markup.text import split_addresses, unix_lines
from reach_fabric.protocols.markup.versions import Versions
from reach_fabric.protocols.markup.writing import (
    Rows,
    escape_block_start,
    escape_words,
    fence_for,
    one_line,
    rows_of,
    text_of,
    write_blocks,
)

ZERO_WIDTH_SPACE = "\u200b"

Marks = tuple[str, str] | None
"""What opens and closes a style. None if the dialect lacks it."""

_WIDEST_COLUMN = 40


def defuse(text: str, characters: str) -> str:
    """A zero-width space after each of these characters, for a dialect that has no escape for them."""
    return text.translate({ord(character): character + ZERO_WIDTH_SPACE for character in characters})


class Dialect:
    """The defaults write Markdown. Each method is given raw text, unless its argument is `written`."""

    bold: Marks = ("**", "**")
    italic: Marks = ("*", "*")
    strike: Marks = ("~~", "~~")
    line_break = "\n"
    paragraph_break = "\n\n"
    rule = "---"

    def render(self, body: Versions) -> str:
        return self.write(body.as_outline())

    def write(self, outline: Outline) -> str:
        written = ""
        for quotation, group in groupby(outline, _outer_quotation):
            blocks = [replace(block, indents=block.indents[1:]) if quotation else block for block in group]
            part = write_blocks(blocks, self._lines, lambda block, previous: block.apart)
            written += ("\n\n" if written else "") + (self.quotation(part) if quotation else part)
        return self.paragraph_break.join(
            part.replace("\n", self.line_break) for part in written.split("\n\n")
        )

    def escape(self, words: str) -> str:
        """So that the reader sees exactly these words, and nobody is mentioned."""
        return escape_words(words)

    def line(self, written: str) -> str:
        """Keeps a line of a paragraph from starting a heading, a list or code."""
        return escape_block_start(written.rstrip())

    def address(self, url: str) -> str:
        return self.link(url, url)

    def link(self, label: str, url: str) -> str:
        return f"[{self.escape(label)}]({self.target(url)})"

    def target(self, url: str) -> str:
        """A URL with none of the characters that could end a link in any dialect."""
        return quote(url, safe="%/:?#@!$&+,;=~", errors="replace")

    def image(self, label: str, url: str) -> str:
        return self.link(label or url, url)

    def code(self, text: str) -> str:
        fence, pad = fence_for(text, 1), " " if "`" in text else ""
        return f"{fence}{pad}{text}{pad}{fence}"

    def code_block(self, code: str, language: str) -> str:
        fence = fence_for(code, 3)
        return f"{fence}{language}\n{code}\n{fence}"

    def heading(self, level: int, written: str) -> str:
        return f"{'#' * level} {written}"

    def quotation(self, written: str) -> str:
        return "\n".join(f"> {line}" for line in written.split("\n"))

    def table(self, rows: Rows) -> str:
        columns = aligned(rows)
        return self.code_block(columns, "") if columns else self.table_as_lines(rows)

    def table_as_lines(self, rows: Rows) -> str:
        return "\n".join(self.line(self.escape(" | ").join(map(self._flat, row))) for row in rows)

    def table_as_pipes(self, rows: Rows) -> str:
        cells = [[re.sub(r"(?<!\\)\|", r"\\|", self._flat(cell)) for cell in row] for row in rows]
        width = max(map(len, cells))
        cells[:1] = [cells[0] + [""] * (width - len(cells[0])), ["---"] * width]
        return "\n".join(f"| {' | '.join(row)} |" for row in cells)

    def inline(self, runs: list[Run]) -> str:
        return "".join(map(self._run, runs))

    def _lines(self, block: Block) -> list[str]:
        match block.kind:
            case "p":
                return [self.line(line) for line in self.inline(block.runs).strip("\n").split("\n")]
            case "hr":
                return [self.rule]
            case "pre":
                return self.code_block(unix_lines(text_of(block.runs)).strip("\n"), block.language).split(
                    "\n"
                )
            case "table":
                return self.table(rows).split("\n") if (rows := rows_of(block.runs)) else []
        # Many dialects show a heading as bold, which cannot hold more of the same.
        plain = [replace(run, emphasis="") for run in block.runs]
        return [self.heading(int(block.kind[1]), self._flat(plain).strip())]

    def _flat(self, runs: list[Run]) -> str:
        return self.inline([replace(run, text=one_line(run.text)) for run in runs])

    def _run(self, run: Run) -> str:
        if run.kind == "code":
            return self.code(one_line(run.text)) if run.text else ""
        if not is_followed(run.url):
            text = text_of([replace(run, emphasis="")])
            return "\n".join(self._styled(line, run.emphasis) for line in unix_lines(text).split("\n"))
        if run.kind == "image":
            return self.image(one_line(run.text), run.url)
        link = self.address(run.url) if run.text == run.url else self.link(one_line(run.text), run.url)
        return self._marked(link, run.emphasis)

    def _styled(self, line: str, emphasis: str) -> str:
        """White space stays outside the marks, where it would undo them."""
        if not (words := line.strip()):
            return line
        lead, _, trail = line.partition(words)
        pieces = split_addresses(words)
        pieces[::2] = map(self.escape, pieces[::2])
        pieces[1::2] = map(self.address, pieces[1::2])
        return lead + self._marked("".join(pieces), emphasis) + trail

    def _marked(self, written: str, emphasis: str) -> str:
        for style, applies in styles_in(emphasis).items():
            if applies and (marks := getattr(self, style)):
                written = marks[0] + written + marks[1]
        if "~" in emphasis and not self.strike:
            # Words that were struck out must not read as if they stood.
            written = self.escape("~") + written + self.escape("~")
        return written


def aligned(rows: Rows) -> str | None:
    """A table's columns in a fixed-width font. None if it is ragged or wide, or has links to lose."""
    if any(run.url for row in rows for cell in row for run in cell) or len(set(map(len, rows))) != 1:
        return None
    cells = [[one_line(text_of(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    if max(widths) > _WIDEST_COLUMN:
        return None
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def is_followed(url: str) -> bool:
    """Whether it may be a link's target. Any other could be a provider's own command, as `<!here>` is."""
    return url.lower().startswith(("http://", "https://", "mailto:"))


def styles_in(emphasis: str) -> dict[str, bool]:
    stars = emphasis.count("*")
    return {"italic": stars % 2 == 1, "bold": stars > 1, "strike": "~" in emphasis}


def _outer_quotation(block: Block) -> Indent | None:
    return block.indents[0] if block.indents and block.indents[0].first == "> " else None


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )
