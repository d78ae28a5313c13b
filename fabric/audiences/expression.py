"""The expression of an `audience:` address, as a test of one person. No I/O."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import Any, NamedTuple

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from rich.cells import cell_len

from reach_fabric.fabric.people.dates import read_instant
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.people import fold_tag
from reach_fabric.protocols.wording import inert, suggest

_GRAMMAR = r"""
?start: any
?any: all (_OR all)*
?all: term (_AND term)*
?term: _NOT term -> negation
     | "(" any ")"
     | "everyone"i -> everyone
     | (WORD | QUOTED | ACTIVE | ADDED | LAST | THE) [OPTIONAL] -> tag
     | [ACTIVE | ADDED] range -> timed
range: IN [THE] LAST WORD [WORD] -> last
     | SINCE WORD -> since
     | BEFORE WORD -> before
     | BETWEEN WORD _AND WORD -> between

_OR: "or"i
_AND: "and"i
_NOT: "not"i
ACTIVE: "active"i
ADDED: "added"i
IN: "in"i
THE: "the"i
LAST: "last"i
SINCE: "since"i
BEFORE: "before"i
BETWEEN: "between"i
OPTIONAL: "?"
QUOTED: /"[^"]*"|'[^']*'/
WORD: /[^\s()"'?!&|,;]+/i
%ignore /\s+/
"""
_LONGEST, _DEEPEST = 4096, 50
_SHOWN_AROUND = 50
_MINUTES = {"minute": 1, "hour": 60, "day": 1440, "week": 7 * 1440, "month": 30 * 1440, "year": 365 * 1440}
_UNITS = {
    **{spelling: unit for unit in _MINUTES for spelling in (unit, unit + "s")},
    "min": "minute",
    "h": "hour",
    "d": "day",
    "w": "week",
}
_SPAN = re.compile(r"(\d{1,6}(?:\.\d+)?)? ?([a-z]*)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(T.+)?", re.IGNORECASE)
_SIGNS = {"&": "write `and`", "|": "write `or`", "!": "write `not`", '"': "this quote is never closed"}
_SIGNS |= {"'": _SIGNS['"'], ",": "write `and` or `or`", ";": "write `and` or `or`"}


class Facts(NamedTuple):
    tags: Collection[str]
    active: int
    added: int
    """Milliseconds since the epoch, or 0 if that is not known."""


Test = Callable[[Facts, int], bool]
"""Of a person, at a time."""


@dataclass(frozen=True)
class Expression:
    text: str
    stored: str
    """With each tag folded and in quotes, which is how the store finds them."""
    matches: Test
    tags: dict[str, int]
    """Those that someone must have, each with its place in the text."""

    def unknown_tag(self, tag: str, known: Iterable[str]) -> Rejected:
        nearest = suggest(tag, [*known, "everyone"])
        advice = f"If that is as it should be, write {_quoted(tag)}?"
        return _fault(self.text, self.tags[tag], f"nobody has the tag {tag!r}. {nearest} {advice}")


def _fault(text: str, place: int, cause: str) -> Rejected:
    line = re.sub(r"\s", " ", text)
    before, after = inert(line[:place][-_SHOWN_AROUND:]), inert(line[place:][:_SHOWN_AROUND])
    return Rejected(
        f"audience, at column {place + 1}: {cause}\n  {before}{after}\n  {' ' * cell_len(before)}^"
    )


def _quoted(tag: str) -> str:
    return f"'{tag}'" if '"' in tag else f'"{tag}"'


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic")


def _expected(error: UnexpectedToken) -> str:
    wanted = error.accepts or error.expected
    if "_NOT" in wanted:
        return "a tag, a time range, `not` or `(`"
    if "LAST" in wanted:
        return "`the last`"
    if wanted == {"WORD"}:
        return "a number or a date"
    return "`and`, `or` or `)`" if error.token.type == "$END" else "`and` or `or`"


@lru_cache(maxsize=256)
def parse(text: str) -> Expression:
    """Raises `Rejected`, pointing at the place."""
    if len(text) > _LONGEST:
        raise Rejected(f"an audience has at most {_LONGEST:,} characters")
    try:
        tree = _parser().parse(text)
    except UnexpectedCharacters as error:
        raise _fault(text, error.pos_in_stream or 0, _SIGNS[error.char]) from None
    except UnexpectedToken as error:
        token, cause = error.token, f"expected {_expected(error)}"
        if token.type == "$END":
            raise _fault(text, len(text.rstrip()), f"{cause}, but it ends here") from None
        if token.type not in ("LPAR", "RPAR", "OPTIONAL") and cause.endswith(("`(`", "`or`")):
            cause += ". A tag that has a space in it, or is a word such as `in`, needs quotes"
        raise _fault(text, token.start_pos or 0, cause) from None
    return _Reading(text).expression(tree)


class _Reading:
    """From left to right, since a range may leave out what the one before it said."""

    def __init__(self, text: str) -> None:
        self._text, self._stored, self._copied = text, "", 0
        self._tags: dict[str, int] = {}
        self._subject: str | None = None
        self._unit: str | None = None

    def expression(self, tree: Tree[Token]) -> Expression:
        matches = self._test(tree, 0)
        return Expression(
            self._text, (self._stored + self._text[self._copied :]).strip(), matches, self._tags
        )

    def _fault(self, token: Token, cause: str) -> Rejected:
        return _fault(self._text, token.start_pos or 0, cause)

    def _test(self, tree: Tree[Token], depth: int) -> Test:
        if depth > _DEEPEST:
            raise Rejected(f"an audience is nested at most {_DEEPEST} deep")
        parts: list[Any] = tree.children
        if tree.data == "everyone":
            return lambda facts, now: True
        if tree.data == "tag":
            return self._tag(*parts)
        if tree.data == "timed":
            return self._timed(*parts)
        tests = [self._test(part, depth + 1) for part in parts]
        if tree.data == "negation":
            return lambda facts, now: not tests[0](facts, now)
        joined = all if tree.data == "all" else any
        return lambda facts, now: joined(test(facts, now) for test in tests)

    def _tag(self, word: Token, optional: Token | None) -> Test:
        tag = fold_tag(word[1:-1] if word.type == "QUOTED" else word)
        if not tag or ('"' in tag and "'" in tag):
            raise self._fault(word, "this cannot be a tag")
        self._stored += self._text[self._copied : word.start_pos] + _quoted(tag) + (optional or "")
        self._copied = (optional or word).end_pos or 0
        if not optional:
            self._tags.setdefault(tag, word.start_pos or 0)
        return lambda facts, now: tag in facts.tags

    def _timed(self, subject: Token | None, span: Tree[Token]) -> Test:
        words: list[Any] = span.children
        self._subject = subject.lower() if subject else self._subject
        if self._subject is None:
            raise self._fault(words[0], "say `active` or `added` before a time range")
        field = Facts._fields.index(self._subject)
        if span.data == "last":
            length = self._length(*words[-2:])
            return lambda facts, now: _is_within(facts[field], now - length, _NEVER)
        start = 0 if span.data == "before" else self._instant(words[1])
        end = _NEVER if span.data == "since" else self._instant(words[-1], whole_day=span.data == "between")
        if start >= end:
            raise self._fault(words[-1], "this range ends before it starts")
        return lambda facts, now: _is_within(facts[field], start, end)

    def _length(self, first: Token, second: Token | None) -> int:
        span = _SPAN.fullmatch(f"{first} {second or ''}".strip().lower())
        if not span or (span[1] and not float(span[1])):
            raise self._fault(first, "expected a length of time, such as `30 days`")
        self._unit = _UNITS.get(span[2]) if span[2] else self._unit
        if self._unit is None:
            raise self._fault(second or first, "expected minutes, hours, days, weeks, months or years")
        return round(float(span[1] or 1) * _MINUTES[self._unit] * 60_000)

    def _instant(self, word: Token, whole_day: bool = False) -> int:
        if not (shape := _ISO_DATE.fullmatch(word)):
            raise self._fault(word, "expected a date, such as 2026-03-31 or 2026-03-31T14:30+02:00")
        try:
            at: datetime = read_instant(word)
        except ValueError as error:
            raise self._fault(word, str(error)) from None
        return round((at.timestamp() + timedelta(days=whole_day and not shape[1]).total_seconds()) * 1000)


_NEVER = 2**62


def _is_within(at: Any, start: int, end: int) -> bool:
    return bool(at and start <= at < end)
