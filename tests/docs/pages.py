"""The manual's pages, and the code in them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    source: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def inline(page, *types):
    return [child for token in tokens(page) for child in token.children or () if child.type in types]


def blocks(*languages, pages=PAGES):
    return [
        Block(page, token.map[0] + 1, token.content)
        for page in pages
        for token in tokens(page)
        if token.type == "fence" and token.info in languages
    ]
