"""HTML reduced to text."""

import re
from html.parser import HTMLParser


class TextOfHtml(HTMLParser):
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
