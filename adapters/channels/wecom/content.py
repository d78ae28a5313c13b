"""WeCom's two dialects of Markdown, and its card with buttons."""

from typing import Any

from reach_fabric.adapters.channels.workchat.markup import Unescaped, without_tags
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.markup.writing import Rows

LONGEST_TEXT = 2048
"""Bytes."""
MOST_BUTTONS = 6
_CARD_TITLE, _CARD_TEXT, _BUTTON_LABEL = 36, 160, 10
"""The characters that a card is sure to show."""


class Markdown(Unescaped):
    """The first dialect: no italics, images, tables or blocks of code."""

    italic = None
    shows_images = False

    def code_block(self, code: str, language: str) -> str:
        return "\n".join(self.code(line) if line.strip() else "" for line in code.split("\n"))

    def table(self, rows: Rows) -> str:
        return self.table_as_lines(rows)


class MarkdownV2(Unescaped):
    """Only for robots, and it cannot mention anyone."""

    def table(self, rows: Rows) -> str:
        has_pipes = any("|" in run.text for row in rows for cell in row for run in cell)
        return super().table(rows) if has_pipes else self.table_as_pipes(rows)


def is_within(content: dict[str, Any], size: int) -> bool:
    """WeCom counts the content alone, in bytes."""
    return len(content[content["msgtype"]].get("content", "").encode()) <= size


def card_of(delivery: Delivery) -> dict[str, Any] | None:
    """None unless it has buttons and all of it would show: nobody should press under half a question."""
    reply = delivery.reply
    if not (reply and reply.buttons) or any(len(button.label) > _BUTTON_LABEL for button in reply.buttons):
        return None
    # The last paragraph lists the ways to answer, for which the card has places of its own.
    words, _, ways = delivery.message.plain.rpartition("\n\n")
    if not (words and reply.code and reply.code in ways):
        words = delivery.message.plain
    title, _, rest = words.partition("\n")
    code = f"#{reply.code}" if reply.code else ""
    if not 0 < len(title) <= _CARD_TITLE:
        title, rest, code = code or "?", words, ""
    # A link in a card's text cannot be opened.
    if len(rest.strip()) > _CARD_TEXT or "://" in words:
        return None
    card = {
        "card_type": "button_interaction",
        "task_id": delivery.id,
        "main_title": {"title": without_tags(title), "desc": code},
        "sub_title_text": without_tags(rest.strip()),
        "button_list": [{"text": without_tags(button.label), "key": button.data} for button in reply.buttons],
    }
    return card | ({"card_action": {"type": 1, "url": reply.url}} if reply.url else {})
