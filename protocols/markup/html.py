"""HTML that is safe to show, bounded in what it costs to parse, and can be cut."""

import re
from collections import Counter
from collections.abc import Callable
from html import escape, unescape

from reach_fabric.protocols.markup.recent import remembered
from reach_fabric.protocols.markup.text import LOOK_AHEAD, beginning, linked

LONGEST = 2_000_000
MOST_TAGS = 40_000
DEEPEST = 100
SCHEMES = frozenset({"http", "https", "mailto", "tel", "sms", "cid"})
EMBEDDED_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/=\s]*", re.I)
URL_ATTRIBUTES = ("href", "src", "cite")

VOID = frozenset(
    {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
)
_END_IS_OPTIONAL = frozenset({"p", "li", "dt", "dd", "tr", "td", "th", "thead", "tbody", "tfoot", "option"})
_DRAWN = frozenset({"path", "circle", "ellipse", "line", "polygon", "polyline", "rect", "stop", "use"})
_REOPENED = ("a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")
_MOST_REOPENINGS = 5 * MOST_TAGS
_LONGEST_TAG = 2000
"""Characters, not counting quoted values."""

_LOOKS = {"style", "class", "dir", "lang", "title", "align", "valign", "width", "height", "bgcolor"}
_MORE_ATTRIBUTES = {
    "*": _LOOKS,
    "table": {"border", "cellpadding", "cellspacing", "role"},
    "font": {"color", "face", "size"},
}

_QUOTED = r"""=\s*+(?:"[^"]*+"|'[^']*+')"""
_ANY_TAG = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|title|textarea)\b.*?(?:</\1|\Z)"
    rf"|<(?P<closes>/?)(?P<name>[a-z][^\s/>]*+)(?P<rest>(?:{_QUOTED}|[^>])*+)",
    re.I | re.S,
)
CLEAN_TAG = re.compile(r'(<style\b.*?</style>|<(?:[^>"]|"[^"]*+")*+>)', re.S)
"""Splits what `clean` gives into text and tags in turn. A style sheet counts as one tag."""


@remembered
def check(html: str) -> str:
    """Raises `ValueError` for HTML whose parsing would take far more than its length suggests."""
    if len(html) > LONGEST:
        raise ValueError(f"the html has more than {LONGEST:,} characters. Send it as an attachment")
    opened, depth, reopenings = Counter[str](), 0, 0
    for count, tag in enumerate(_ANY_TAG.finditer(html)):
        name, rest = (tag["name"] or "br").lower(), tag["rest"] or ""
        if name not in VOID and name not in _END_IS_OPTIONAL:
            closes_itself = rest.endswith("/") and name in _DRAWN and opened["svg"]
            step = -bool(opened[name]) if tag["closes"] else int(not closes_itself)
            opened[name] += step
            depth += step
        # A parser opens formatting that was left unclosed again in each new paragraph.
        reopenings += sum(map(opened.__getitem__, _REOPENED)) if name in _END_IS_OPTIONAL else 0
        if count >= MOST_TAGS:
            raise ValueError(f"the html has more than {MOST_TAGS:,} tags. Send it as an attachment")
        if depth > DEEPEST or reopenings > _MOST_REOPENINGS:
            raise ValueError(
                f"the html nests more than {DEEPEST} levels deep, or leaves too many tags unclosed"
            )
        if len(rest) > _LONGEST_TAG and len(re.sub(_QUOTED, "", rest)) > _LONGEST_TAG:
            raise ValueError(f"a tag in the html has more than {_LONGEST_TAG:,} characters outside quotes")
    return html


def clean(html: str, rewrite: Callable[[str, str], str | None] | None = None) -> str:
    """Repaired as a browser would, with its looks but no script, form, frame or unsafe link.

    `rewrite` is given each attribute's name and value.
    """
    import nh3

    def filter_attribute(tag: str, name: str, value: str) -> str | None:
        # A browser skips white space and control characters in a scheme.
        if name in URL_ATTRIBUTES and re.sub(r"[\x00-\x20]", "", value).lower().startswith("data:"):
            return value if tag == "img" and EMBEDDED_IMAGE.fullmatch(value) else None
        return rewrite(name, value) if rewrite else value

    allowed = nh3.ALLOWED_ATTRIBUTES
    return nh3.clean(
        html,
        tags=nh3.ALLOWED_TAGS | {"style", "font", "section", "main", "tfoot", "address"},
        clean_content_tags={"script", "title"},
        attributes={
            tag: allowed.get(tag, set()) | _MORE_ATTRIBUTES.get(tag, set())
            for tag in (*allowed, *_MORE_ATTRIBUTES)
        },
        attribute_filter=filter_attribute,
        url_schemes={*SCHEMES, "data"},
        link_rel=None,
    )


def link_addresses(html: str) -> str:
    """Clean HTML in which each bare web address, outside links and code, is a link to itself."""
    pieces, within = CLEAN_TAG.split(html) if "://" in html else [html], 0
    for place, piece in enumerate(pieces):
        if tag := re.match(r"<(/?)(?:a|code)[ >]", piece):
            within += -1 if tag[1] else 1
        elif place % 2 == 0 and not within and "://" in piece:
            pieces[place] = linked(unescape(piece))
    return "".join(pieces)


def beginning_of_html(pieces: list[str], length: int) -> str:
    """Clean HTML, as `CLEAN_TAG` splits it, up to `length` characters of text. Nothing if no text is left."""
    kept, open_tags, has_words = list[str](), list[str](), False
    for place, piece in enumerate(pieces):
        if place % 2 == 0:
            words = unescape(piece[: len("&quot;") * (length + LOOK_AHEAD)])
            shown = beginning(words, length)
            kept.append(escape(shown, quote=False))
            has_words = has_words or bool(shown.strip())
            length -= len(words)
            if length <= 0:
                break
        elif piece.startswith("</"):
            kept.append(open_tags.pop())
        elif (name := piece[1:-1].split()[0]) != "style":
            kept.append(piece)
            open_tags += [] if name in VOID else [f"</{name}>"]
    return "".join([*kept, *reversed(open_tags)]) if has_words else ""
