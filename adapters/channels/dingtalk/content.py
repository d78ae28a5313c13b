"""A message as DingTalk's `text` or `markdown`."""

from typing import Any

from reach_fabric.adapters.channels.workchat.endings import keyword_missing_from, paragraphs
from reach_fabric.adapters.channels.workchat.markup import Unescaped
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.markup.writing import Rows
from reach_fabric.protocols.wording import clip

_PREVIEW = 30
"""Characters."""


class _Markdown(Unescaped):
    """It has no code and no tables."""

    line_break = "  \n"

    def code(self, text: str) -> str:
        return self.escape(text)

    def code_block(self, code: str, language: str) -> str:
        return "\n".join(self.line(self.escape(line)) for line in code.split("\n"))

    def table(self, rows: Rows) -> str:
        return self.table_as_lines(rows)


def content_of(message: Message, ending: str, keyword: str | None = None) -> dict[str, Any]:
    markdown = _Markdown().exactly(message)
    body = markdown or message.plain
    body = paragraphs(body, keyword_missing_from(body, keyword), ending)
    if not markdown:
        return {"msgtype": "text", "text": {"content": body}}
    # The title is required, and shows only in the list of chats.
    preview = clip(message.plain.strip().partition("\n")[0], _PREVIEW) or "…"
    return {"msgtype": "markdown", "markdown": {"title": preview, "text": body}}
