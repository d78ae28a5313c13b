"""An outline as plain text or as Markdown. Its words never become markup."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import dropwhile
from urllib.parse import quote, unquote

from reach_fabric.protocols.markup.outline import Block, Outline, Run
from reach_fabric.protocols.markup.text import NO_BREAK_SPACE, split_addresses, unix_lines

# An underscore or an at sign within a word means nothing, so names and email addresses stay as they are.
_SPECIAL = re.compile(r"[\\`*\[\]<>~|]|(?<![^\W_])[_@]|_(?![^\W_])|&(?=#?\w{0,40}(?:;|\Z))|!\Z")
_STARTS_A_BLOCK = re.compile(r"[-+=#:]|[0-9]{1,9}[.)]")
_BACKTICKS = re.compile(r"`+")

Rows = list[list[list[Run]]]


def write_text(outline: Outline) -> str:
    return write_blocks(outline, _text_lines, lambda block, previous: block.apart)


def write_markdown(outline: Outline) -> str:
    return write_blocks(outline, _markdown_lines, _is_apart_in_markdown)


def text_as_markdown(text: str) -> str:
    return "\n".join(_paragraph_lines(_escape(unix_lines(text))))


def write_blocks(
    outline: Outline, lines_of: Callable[[Block], list[str]], is_apart: Callable[[Block, Block], bool]
) -> str:
    lines: list[str] = []
    previous = Block()
    for block in outline:
        shared = [indent for indent in block.indents if indent in previous.indents]
        if lines and is_apart(block, previous):
            lines.append("".join(indent.rest for indent in shared).rstrip())
        margin = "".join(indent.rest if indent in shared else indent.first for indent in block.indents)
        rest = "".join(indent.rest for indent in block.indents)
        for line in lines_of(block):
            lines.append(margin + line if line else margin.rstrip())
            margin = rest
        previous = block
    return "\n".join(lines)


def _is_apart_in_markdown(block: Block, previous: Block) -> bool:
    """Only a list's item can follow directly, and only from within a list."""
    begun = [indent for indent in block.indents if indent not in previous.indents]
    if block.apart or not begun or not previous.indents or begun[0].first == "> ":
        return True
    return len(block.indents) > len(previous.indents) and begun[0].first not in ("- ", "1. ")


def rows_of(runs: list[Run]) -> Rows:
    rows: Rows = [[]]
    for run in runs:
        if run.kind == "row":
            rows.append([])
        elif run.kind == "cell":
            rows[-1].append([])
        elif rows[-1]:
            rows[-1][-1].append(run)
        else:
            rows[-1].append([run])
    return [row for row in rows if row]


def _text_lines(block: Block) -> list[str]:
    if block.kind == "hr":
        return ["---"]
    if block.kind == "table":
        return [" | ".join(one_line(text_of(cell)) for cell in row) for row in rows_of(block.runs)]
    return _lines(text_of(block.runs))


def _lines(text: str) -> list[str]:
    """From the first that is not blank, since an empty first line would leave a list's item empty."""
    return list(dropwhile(lambda line: not line.strip(), text.rstrip().split("\n")))


def text_of(runs: list[Run]) -> str:
    pieces = []
    for run in runs:
        if run.url and not _shows_its_target(run):
            pieces.append(f"{run.text} ({run.url})" if run.text else run.url)
        else:
            # Plain text has no other way to show that words were struck out.
            pieces.append(f"~{run.text}~" if "~~" in run.emphasis else run.text)
    return "".join(pieces)


def _shows_its_target(link: Run) -> bool:
    shown = unquote(link.text)
    return unquote(link.url) in (shown, f"mailto:{shown}", f"tel:{shown}")


def _markdown_lines(block: Block) -> list[str]:
    match block.kind:
        case "p":
            return _paragraph_lines(_inline(block.runs))
        case "hr":
            return ["___"]
        case "pre":
            code = unix_lines(text_of(block.runs)).strip("\n")
            fence = fence_for(code, 3)
            return [fence + block.language, *code.split("\n"), fence]
        case "table":
            rows = [[_inline(_flat(cell), in_table=True) for cell in row] for row in rows_of(block.runs)]
            width = max(map(len, rows), default=0)
            rows[:1] = [
                row for head in rows[:1] for row in (head + [""] * (width - len(head)), ["-"] * width)
            ]
            return [f"| {' | '.join(row)} |" for row in rows]
    heading = _inline(_flat(block.runs)).strip()
    return ["#" * int(block.kind[1]) + " " + re.sub(r"#\Z", r"\\#", heading)]


def _paragraph_lines(inline: str) -> list[str]:
    """Each line is kept from starting a block of its own, and ends in a hard break if another follows."""
    lines = [line.rstrip() for line in _lines(inline)]
    for place, line in enumerate(lines):
        line = escape_block_start(line)
        lines[place] = f"{line}  " if line and place + 1 < len(lines) and lines[place + 1] else line
    return lines


def escape_block_start(line: str) -> str:
    words = line.lstrip(" \t")
    if indent := line[: len(line) - len(words)]:
        return NO_BREAK_SPACE * len(indent.expandtabs(4)) + words
    marker = _STARTS_A_BLOCK.match(line)
    return f"{line[: marker.end() - 1]}\\{line[marker.end() - 1 :]}" if marker else line


def escape_words(words: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", words)


def one_line(text: str) -> str:
    return unix_lines(text).replace("\n", " ")


def _flat(runs: list[Run]) -> list[Run]:
    return [replace(run, text=one_line(run.text)) for run in runs]


def _escape(text: str, *, links: bool = True) -> str:
    """An address is written as a link to itself, since a backslash in a bare one would change its target."""
    pieces = split_addresses(text) if links else [text]
    pieces[::2] = map(escape_words, pieces[::2])
    pieces[1::2] = [f"<{address}>" for address in pieces[1::2]]
    return "".join(pieces)


def fence_for(code: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(ticks) + 1 for ticks in _BACKTICKS.findall(code))])


def _inline(runs: list[Run], *, in_table: bool = False) -> str:
    pieces = [piece for run in runs for piece in _pieces(run, in_table) if piece[0]]
    written = [" "]
    for place, (markdown, marks) in enumerate(pieces):
        after = pieces[place + 1][0][0] if place + 1 < len(pieces) else " "
        if marks and _holds(marks, written[-1][-1], markdown[0]) and _holds(marks, after, markdown[-1]):
            markdown = marks + markdown + marks[::-1]
        written.append(markdown)
    return "".join(written[1:])


def _pieces(run: Run, in_table: bool) -> Iterator[tuple[str, str]]:
    """Markdown, and the emphasis to put around it, which spans no line break and has no space inside it."""
    if run.kind == "code":
        code = one_line(run.text).replace("|", "\\|" if in_table else "|")
        fence, pad = fence_for(code, 1), " " if code.strip("` ") != code and code.strip(" ") else ""
        yield f"{fence}{pad}{code}{pad}{fence}" if code else "", ""
    elif run.url:
        yield _link(run), run.emphasis
    elif not run.emphasis:
        yield _escape(unix_lines(run.text)), ""
    else:
        for place, line in enumerate(unix_lines(run.text).split("\n")):
            lead, words, trail = line.partition(line.strip()) if line.strip() else (line, "", "")
            yield from [("\n" * bool(place) + lead, ""), (_escape(words), run.emphasis), (trail, "")]


def _link(run: Run) -> str:
    if run.kind == "link" and split_addresses(run.text) == ["", run.url, ""]:
        return f"<{run.url}>"
    url = quote(run.url, safe="%/:?#[]@!$&'*+,;=~", errors="replace")
    url = re.sub(r"&(?=#?\w{1,40};)", "&amp;", url)
    return f"{'!' * (run.kind == 'image')}[{_escape(one_line(run.text), links=False)}]({url})"


def _holds(marks: str, outer: str, inner: str) -> bool:
    """Whether emphasis takes effect between these characters. Where it would not, it is left out."""
    if outer in "*~":
        return False
    if outer in " \t\n" or unicodedata.category(outer).startswith("P"):
        return True
    return inner.isalnum() and len(set(marks)) == 1
