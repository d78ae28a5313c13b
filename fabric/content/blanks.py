"""Parameters in markup. A template is parsed with blanks in their places, so none of them can shape it."""

import re
import secrets
from urllib.parse import quote

from reach_fabric.fabric.content.sandbox import TemplateFault, UrlEncoded
from reach_fabric.protocols.markup import html as safe_html
from reach_fabric.protocols.markup import markdown, outline
from reach_fabric.protocols.markup.text import as_html
from reach_fabric.protocols.markup.writing import write_markdown

# Letters and digits mean nothing to a parser, and no parameter can guess these.
_MARK = f"q{secrets.token_hex(6)}"
_BLANK = re.compile(rf"{_MARK}n(\d+)x")
_WHOLE_URL = re.compile(r"(https?://[^/?#\s]|mailto:|tel:|sms:)[^\x00-\x1f\x7f]*", re.I)
_PAST_THE_HOST = re.compile(r"https?://[^/?#]+[/?#]|(mailto|tel|sms|cid):|[?#]|/[^/\\]", re.I)
_HOST = re.compile(r"[\w.-]+(:\d+)?")
_BEFORE_A_SUBDOMAIN = re.compile(r"https?://[\w.-]*", re.I)
_AFTER_A_SUBDOMAIN = re.compile(r"[\w-]*\.[\w-]+\.\w")
_STYLE_VALUE = re.compile(r"[\w#%., -]*")


class Blanks:
    """The values of one rendering. Called with a value, it gives the blank that stands for it."""

    def __init__(self) -> None:
        self._values: list[str] = []

    def __call__(self, value: str) -> str:
        self._values.append(value)
        return f"{_MARK}n{len(self._values) - 1}x"

    def fill_markdown(self, source: str) -> str:
        if _MARK not in source:
            return source
        html = markdown.render(source)
        if html is None:
            raise TemplateFault("its Markdown is too long or too intricate")
        return write_markdown(outline.read(self.fill_html(html), every_image=True))

    def fill_html(self, source: str) -> str:
        faults: list[TemplateFault] = []

        def fill_attribute(name: str, value: str) -> str | None:
            # nh3 would swallow the exception.
            try:
                return self._fill_attribute(name, value)
            except TemplateFault as fault:
                faults.append(fault)
                return None

        pieces = safe_html.CLEAN_TAG.split(safe_html.clean(safe_html.check(source), fill_attribute))
        if faults:
            raise faults[0]
        pieces[::2] = [_BLANK.sub(self._as_html, text) for text in pieces[::2]]
        pieces[1::2] = [self._fill_style(tag) if tag.startswith("<style") else tag for tag in pieces[1::2]]
        return "".join(pieces)

    def fill_url(self, source: str) -> str:
        """A value is the URL's beginning, its host or a subdomain, or one encoded part of what follows."""
        url, *rest = _BLANK.split(source.strip())
        for number, after in zip(rest[::2], rest[1::2], strict=True):
            url += self._part_of_url(url, self._values[int(number)], after) + after
        return url

    @staticmethod
    def _part_of_url(before: str, value: str, after: str) -> str:
        if not before:
            if not _WHOLE_URL.fullmatch(value.strip()):
                raise TemplateFault("a link's parameter must start with https://, http://, mailto: or tel:")
            return value.strip().replace(" ", "%20")
        if _PAST_THE_HOST.match(before):
            if value in (".", "..") and not {"?", "#"} & set(before):
                raise TemplateFault("a parameter in a link's path cannot be . or ..")
            is_recipient = not {"/", "?"} & set(before)
            return value if isinstance(value, UrlEncoded) else quote(value, safe="@+" * is_recipient)
        if before.lower() in ("http://", "https://") and after[:1] in ("", "/") and _HOST.fullmatch(value):
            return value
        is_subdomain = _BEFORE_A_SUBDOMAIN.fullmatch(before) and _AFTER_A_SUBDOMAIN.match(after)
        if not (is_subdomain and re.fullmatch(r"[A-Za-z0-9-]+", value)):
            raise TemplateFault("a parameter would change the host of a link. Put a / before it")
        return value

    def _fill_attribute(self, name: str, value: str) -> str:
        if _MARK not in value:
            return value
        if name in safe_html.URL_ATTRIBUTES:
            return self.fill_url(value)
        return self._fill_style(value) if name == "style" else _BLANK.sub(self._value, value)

    def _as_html(self, blank: re.Match[str]) -> str:
        return as_html(self._value(blank), links=False)

    def _fill_style(self, style: str) -> str:
        if not all(_STYLE_VALUE.fullmatch(self._value(blank)) for blank in _BLANK.finditer(style)):
            raise TemplateFault("a parameter in a style holds only letters, digits, spaces and # % . , -")
        return _BLANK.sub(self._value, style)

    def _value(self, blank: re.Match[str]) -> str:
        return self._values[int(blank[1])]
