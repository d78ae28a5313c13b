"""Blocked words, matched as a reader would see them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from reach_fabric.fabric.content.aside import aside_if_long
from reach_fabric.fabric.content.inspect import readable_text
from reach_fabric.fabric.delivery.alerts import raise_alert
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import session_of
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.outcomes import Ended
from reach_fabric.protocols.policy import Policy

_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff"
    "\U000e0000-\U000e01ef]|(?<=i)\u0307"
)
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff]"
)
"""Scripts in which a word may touch the next: Thai to Burmese, Khmer, Chinese, Japanese and Korean."""


def _as_read(text: str) -> str:
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(_INVISIBLE.sub("", folded).replace("\u2019", "'").split())


def _joins(character: str) -> bool:
    """Whether it makes one word with another such character."""
    return bool(character) and unicodedata.category(character)[0] in "LNM" and not _UNSPACED.match(character)


class WordList:
    def __init__(self, words: Iterable[str]) -> None:
        import ahocorasick  # type: ignore[import-not-found]

        self._automaton: Any = ahocorasick.Automaton()
        for word in words:
            pattern = _as_read(word)
            if core := pattern.strip("* "):
                starts = pattern[0] != "*" and _joins(core[0])
                ends = pattern[-1] != "*" and _joins(core[-1])
                entries = self._automaton.get(core, [])
                self._automaton.add_word(core, [*entries, (word, len(core), starts, ends)])
        self._automaton.make_automaton()

    def find(self, text: str) -> str | None:
        """The first listed word that stands in `text` as a word of its own."""
        text = _as_read(text)
        for last, entries in self._automaton.iter(text) if len(self._automaton) else ():
            for word, length, starts, ends in entries:
                before, after = text[max(last - length, 0) : last - length + 1], text[last + 1 : last + 2]
                if not (starts and _joins(before)) and not (ends and _joins(after)):
                    return str(word)
        return None


_latest: tuple[tuple[str, ...], WordList] | None = None


def blocked_word(policy: Policy, message: Message) -> str | None:
    global _latest
    if not policy.blocked_words:
        return None
    # By identity first: comparing a long list for each message would cost more than the search.
    known, words = _latest, policy.blocked_words
    if known is None or known[0] is not words:
        known = _latest = words, known[1] if known and known[0] == words else WordList(words)
    return known[1].find(readable_text(message))


async def stop_blocked_words(ctx: Context, message: Message) -> None:
    """End the task, with an alert, if its message has one."""
    policy = session_of(ctx).settings.policy
    if policy.blocked_words and (word := await aside_if_long(message, blocked_word, policy, message)):
        # The alert does not quote the word, or it would be stopped too.
        await raise_alert(ctx, "blocked_words", ctx.sender or "a caller", f"task {ctx.task_id} was stopped")
        raise Ended("blocked", f"it has the blocked word {word!r}")
