"""What is said to a person, what an adapter is given to send it, and the record of the send."""

import re
from datetime import datetime
from html.parser import HTMLParser
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Message(BaseModel):
    """Content for a person or a channel. Each channel takes the richest form that it can show."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    text: str | None = None
    markdown: str | None = None
    html: str | None = None
    title: str | None = None
    channels: list[str] | None = Field(default=None, min_length=1)
    """The channels that may carry it. The default is any."""

    def __init__(
        self,
        /,
        text: str | None = None,
        *,
        markdown: str | None = None,
        html: str | None = None,
        title: str | None = None,
        channels: list[str] | None = None,
    ) -> None:
        given = {"text": text, "markdown": markdown, "html": html, "title": title, "channels": channels}
        super().__init__(**{name: value for name, value in given.items() if value is not None})

    # Without this mark pydantic validates through `__init__`, and an unknown field becomes a TypeError.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_text(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _require_a_body(self) -> Self:
        if self.text is None and self.markdown is None and self.html is None:
            raise ValueError("a message needs text, markdown or html")
        return self

    @property
    def plain(self) -> str:
        """The text, or else the markdown source, or else the html reduced to text."""
        return self.text or self.markdown or (_TextOfHtml.read(self.html) if self.html else "")


class Delivery(BaseModel):
    """One message on its way out through one channel."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str
    """Hex digits, the same on every retry: the key by which a provider can drop duplicates."""
    message: Message
    person: str | None = None
    address: str | None = None
    """The person's address on this channel. None when the message went straight to `channel:NAME`."""
    sender: str | None = None
    conversation: str | None = None


class DeliveryRecord(BaseModel):
    """The result of a message's task."""

    model_config = ConfigDict(frozen=True)

    id: str
    channel: str
    person: str | None = None
    status: Literal["sent"] = "sent"
    sent_at: datetime
    provider_id: str | None = None


class _TextOfHtml(HTMLParser):
    """Keeps the words, the line breaks and the targets of links."""

    _PARAGRAPHS = frozenset({"p", "pre", "blockquote", "table", "hr", "h1", "h2", "h3", "h4", "h5", "h6"})
    _LINES = frozenset({"div", "section", "article", "header", "footer", "ul", "ol", "li", "dt", "dd", "tr"})
    _INLINE = frozenset({"a", "br", "img", "td", "th"})

    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[str] = []
        self._gap = ""  # White space that is written only if more text follows.
        self._open_pres = 0
        self._link = ""
        self._link_start = 0

    @classmethod
    def read(cls, html: str) -> str:
        import nh3

        # nh3 repairs broken markup as a browser would; HTMLParser alone raises on some of it.
        tags = set(cls._PARAGRAPHS | cls._LINES | cls._INLINE)
        reader = cls()
        reader.feed(nh3.clean(html, tags=tags, clean_content_tags={"script", "style", "title"}))
        reader.close()
        return "".join(reader._pieces).strip("\n")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._separate(tag)
        match tag:
            case "br":
                self._gap = self._gap.strip(" ") + "\n"
            case "li":
                self.handle_data("- ")
            case "img":
                self.handle_data(dict(attrs).get("alt") or "")
            case "pre":
                self._open_pres += 1
            case "a":
                self._link, self._link_start = dict(attrs).get("href") or "", len(self._pieces)

    def handle_endtag(self, tag: str) -> None:
        self._separate(tag)
        if tag == "pre":
            self._open_pres -= 1
        elif tag == "a" and self._link and self._link not in "".join(self._pieces[self._link_start :]):
            self.handle_data(f" ({self._link})")

    def handle_data(self, data: str) -> None:
        for piece in [data] if self._open_pres else re.split(r"([ \t\r\n]+)", data):
            if piece.isspace() and not self._open_pres:
                self._gap = self._gap or " "
            elif piece:
                self._pieces.append(self._gap + piece if self._pieces else piece)
                self._gap = ""

    def _separate(self, tag: str) -> None:
        if tag in self._PARAGRAPHS:
            self._gap = "\n\n"
        elif tag in self._LINES:
            self._gap = self._gap.strip(" ") or "\n"
        elif tag in ("td", "th"):
            self._gap = self._gap or " "
