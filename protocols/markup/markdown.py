"""Markdown to HTML, within a fixed amount of work."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from reach_fabric.protocols.markup.html import EMBEDDED_IMAGE, SCHEMES

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

LONGEST = 500_000
"""Characters."""
_DEEPEST = 40
_MOST_STEPS = 100_000
_MOST_LINK_CHARACTERS = 4 * LONGEST
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*):", re.I)


class _TooIntricate(Exception):
    pass


def render(markdown: str) -> str | None:
    """CommonMark with tables and strikethrough, where HTML is text and each line break counts.

    None if it is too long or too intricate to parse quickly.
    """
    return _render(markdown) if len(markdown) <= LONGEST else None


@lru_cache(maxsize=16)
def _render(markdown: str) -> str | None:
    parser, work = _parser(), {"steps": 0}
    try:
        tokens = parser.parse(markdown, work)
    except _TooIntricate:
        return None
    # One long reference can be used many times.
    inline = (child for token in tokens for child in token.children or ())
    if sum(len(str(value)) for child in inline for value in child.attrs.values()) > _MOST_LINK_CHARACTERS:
        return None
    html: str = parser.renderer.render(tokens, parser.options, work)
    return html


def _count_step(state: Any, *_: object) -> bool:
    """A rule that matches nothing. Past its own limit of nesting, the parser would silently drop text."""
    state.env["steps"] += 1
    if state.env["steps"] + len(state.tokens) > _MOST_STEPS or state.level >= _DEEPEST:
        raise _TooIntricate
    return False


def _is_safe_link(url: str) -> bool:
    scheme = _SCHEME.match(url.strip())
    return not scheme or scheme[1].lower() in SCHEMES or bool(EMBEDDED_IMAGE.fullmatch(url))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    class Parser(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return _is_safe_link(url)

        def normalizeLinkText(self, link: str) -> str:
            return link

    options = {"html": False, "breaks": True, "xhtmlOut": False, "maxNesting": _DEEPEST + 10}
    parser = Parser("commonmark", options).enable(["table", "strikethrough"])
    everywhere = ["paragraph", "reference", "blockquote", "list"]
    parser.block.ruler.before("table", "count", _count_step, {"alt": everywhere})
    parser.inline.ruler.before("text", "count", _count_step)
    return parser
