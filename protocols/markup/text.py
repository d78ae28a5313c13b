"""Plain text: the web addresses in it, where it may be cut, and how HTML shows it."""

import re
import unicodedata
from collections.abc import Iterator
from html import escape
from itertools import pairwise

NO_BREAK_SPACE = "\xa0"
LOOK_AHEAD = 8192
"""Characters past a cut that can bear on where it falls."""

# It has no login, which can disguise its host, and ends at what no address holds or at CJK punctuation.
_ADDRESS = re.compile(
    r"https?://\w[\w.-]*(?::\d+)?"
    r"(?:[/?#][^\s<>\"`\\|\x00-\x1f\x7f-\x9f\u200b-\u202e\u2060-\u206f\u3000-\u303f\uff00-\uffef]*)?",
    re.I,
)
_OPENERS = {")": "(", "]": "[", "}": "{"}
_SPACES_THAT_COLLAPSE = re.compile(r"^ +| {2,}", re.M)
_LONGEST_WORD = 40
_JOINER = "\u200d"
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))


def addresses_in(text: str) -> Iterator[tuple[int, int]]:
    """Where each web address starts and ends, without the punctuation of the sentence around it."""
    for found in _ADDRESS.finditer(text):
        address, end = found[0], len(found[0])
        unopened = {closer: address.count(closer) - address.count(_OPENERS[closer]) for closer in _OPENERS}
        while (last := address[end - 1]) in ".,;:!?'*" or unopened.get(last, 0) > 0:
            unopened[last] = unopened.get(last, 0) - 1
            end -= 1
        yield found.start(), found.start() + end


def split_addresses(text: str) -> list[str]:
    """Words and web addresses in turn, beginning and ending with words."""
    if "://" not in text:
        return [text]
    edges = [0, *(edge for span in addresses_in(text) for edge in span), len(text)]
    return [text[start:end] for start, end in pairwise(edges)]


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def as_html(text: str, *, links: bool = True) -> str:
    """Inline HTML that shows exactly this text. An address becomes a link to itself."""
    text = _SPACES_THAT_COLLAPSE.sub(
        lambda spaces: NO_BREAK_SPACE * len(spaces[0]), unix_lines(text).replace("\t", "    ")
    )
    return (linked(text) if links else escape(text)).replace("\n", "<br>")


def linked(text: str) -> str:
    pieces = list(map(escape, split_addresses(text)))
    pieces[1::2] = [f'<a href="{address}">{address}</a>' for address in pieces[1::2]]
    return "".join(pieces)


def beginning(text: str, length: int) -> str:
    """At most `length` characters, which end in no web address, word, accented letter or emoji."""
    if len(text) <= length:
        return text
    end = length
    # Half an address would lead somewhere else.
    for start, stop in addresses_in(text[: length + LOOK_AHEAD]):
        if start < end < stop:
            return text[:start].rstrip()
    if _is_in_word(text[end]):
        start = end
        while start and end - start < _LONGEST_WORD and _is_in_word(text[start - 1]):
            start -= 1
        end = start if end - start < _LONGEST_WORD else end
    while end and (_leans_back(text[end]) or text[end - 1] == _JOINER):
        end -= 1
    kept = text[:end]
    if text[end] in _FLAG_LETTERS and (end - len(kept.rstrip(_FLAG_LETTERS))) % 2:
        kept = kept[:-1]
    return kept.rstrip()


def _is_in_word(character: str) -> bool:
    """Wide scripts put no spaces between words, and break anywhere."""
    return not character.isspace() and unicodedata.east_asian_width(character) not in "WF"


def _leans_back(character: str) -> bool:
    """Whether it is drawn as one with what comes before it: an accent, a skin tone, a flag's tag."""
    return (
        unicodedata.category(character).startswith("M")
        or character == _JOINER
        or "\U0001f3fb" <= character <= "\U0001f3ff"
        or "\U000e0020" <= character <= "\U000e007f"
    )
