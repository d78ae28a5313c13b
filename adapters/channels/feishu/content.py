"""A message as Feishu's text, or as a card of schema 2.0."""

import re
from collections.abc import Sequence
from typing import Any

from reach_fabric.adapters.channels.workchat.endings import keyword_missing_from, paragraphs
from reach_fabric.adapters.channels.workchat.markup import without_links, without_tags
from reach_fabric.adapters.channels.workchat.people import mentions_in
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Button
from reach_fabric.protocols.markup.dialect import Dialect
from reach_fabric.protocols.markup.writing import Rows

_MOST_TABLES = 4
# Beside CommonMark's own, `:DONE:` is an emoji and `${name}` a variable.
_SPECIAL = re.compile(r"[\\`*\[\]<>~|&$]|(?<![^\W_])_|_(?![^\W_])|:(?=\w{1,40}:)|!\Z")
_STARTS_A_BLOCK = re.compile(r"\A([0-9]{1,9}(?=[.)](?:\s|\Z))|(?=[-+=#:\s]))(.)")


def _entity(character: str) -> str:
    return f"&#{ord(character)};"


class _Markdown(Dialect):
    """CommonMark with tables, and with entities for escapes. One object writes one message."""

    def __init__(self) -> None:
        self._tables = 0

    def escape(self, words: str) -> str:
        return _SPECIAL.sub(lambda found: _entity(found[0]), words)

    def line(self, written: str) -> str:
        return _STARTS_A_BLOCK.sub(lambda found: found[1] + _entity(found[2]), written)

    def link(self, label: str, url: str) -> str:
        if url.lower().startswith(("http://", "https://")):
            return super().link(label, url)
        return self.escape(label if url.endswith(label) else f"{label} ({url})")

    def code(self, text: str) -> str:
        return super().code(without_tags(text))

    def code_block(self, code: str, language: str) -> str:
        return super().code_block(without_tags(code), language)

    def table(self, rows: Rows) -> str:
        self._tables += 1
        return self.table_as_pipes(rows) if self._tables <= _MOST_TABLES else super().table(rows)


def needs_a_card(message: Message) -> bool:
    return bool(message.markdown or message.title)


def text_of(message: Message, keyword: str | None = None) -> dict[str, Any]:
    text = without_links(without_tags(paragraphs(message.title, message.plain)))
    return {"text": paragraphs(text, keyword_missing_from(text, keyword), _pings(message, 'user_id="{}"'))}


def card_of(message: Message, buttons: Sequence[Button] = (), keyword: str | None = None) -> dict[str, Any]:
    markdown = _Markdown().render(message.versions)
    markdown = paragraphs(markdown, keyword_missing_from(markdown, keyword), _pings(message, "id={}"))
    elements = [{"tag": "markdown", "content": markdown}, *map(_button, buttons)]
    # Only a card that all its readers share can be edited.
    card = {"schema": "2.0", "config": {"update_multi": True}, "body": {"elements": elements}}
    return card | ({"header": {"title": _plain(message.title)}} if message.title else {})


def _pings(message: Message, attribute: str) -> str:
    mentions = mentions_in(message, by_mobile=False)
    return " ".join(
        f"<at {attribute.format(name)}></at>" for name in mentions.users + ["all"] * mentions.everyone
    )


def _plain(words: str) -> dict[str, str]:
    return {"tag": "plain_text", "content": without_tags(words)}


def _button(button: Button) -> dict[str, Any]:
    behavior = {"type": "callback", "value": {"data": button.data}}
    return {"tag": "button", "text": _plain(button.label), "behaviors": [behavior]}
