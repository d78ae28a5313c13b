"""Keeping text as text where the provider documents no escape."""

import re

from reach_fabric.protocols.content import Message
from reach_fabric.protocols.markup.dialect import ZERO_WIDTH_SPACE, Dialect

# Only those that a provider reads in text or code, so that other code can be copied and run.
_OPENS_A_TAG = re.compile(r"<(?=\s*(?:@|/?(?:at?|[bius]|font|person)(?:[\s/>]|\Z)))", re.I)
_OPENS_A_TARGET = re.compile(r"\](?=\()")
# Each means something only together with the character that follows it.
_FIRST_OF_A_PAIR = re.compile(
    r"<(?! *[0-9=])|\\(?![^\W_])|\](?=[(\[:]|\Z)|&(?=#?\w{0,40}(?:;|\Z))|~(?=~|\Z)|!\Z"
)
_ACTS_ALONE = re.compile(r"`|(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])")
_STARTS_A_BLOCK = re.compile(r"[-+=#>|:\s]|[0-9]{1,9}[.)](?:\s|\Z)")


def without_tags(text: str) -> str:
    """Plain text in which `<@ann>`, `<at ...>` and `<a href=...>` do nothing."""
    return _OPENS_A_TAG.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)


def without_links(text: str) -> str:
    return _OPENS_A_TARGET.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)


class Inexpressible(Exception):
    """Words that the dialect would read as markup, however they were written."""


class Unescaped(Dialect):
    """A zero-width space parts most markup, but nothing stops `*`, `_` or a backtick."""

    strike = None
    shows_images = True

    def exactly(self, message: Message) -> str | None:
        """None if the message must go as plain text, which loses its styles rather than its characters."""
        try:
            return self.render(message.versions) if message.markdown else None
        except Inexpressible:
            return None

    def escape(self, words: str) -> str:
        if _ACTS_ALONE.search(words):
            raise Inexpressible
        return _FIRST_OF_A_PAIR.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", words)

    def line(self, written: str) -> str:
        return ZERO_WIDTH_SPACE + written if _STARTS_A_BLOCK.match(written) else written

    def link(self, label: str, url: str) -> str:
        if "[" in label or "]" in label:
            raise Inexpressible
        return super().link(label, url)

    def image(self, label: str, url: str) -> str:
        return "!" * self.shows_images + self.link(label or url, url)

    def code(self, text: str) -> str:
        return super().code(self._verbatim(text))

    def code_block(self, code: str, language: str) -> str:
        return super().code_block(self._verbatim(code), "")

    def _verbatim(self, code: str) -> str:
        if "`" in code:
            raise Inexpressible
        return without_tags(code)
