"""Mail as it arrives: its headers and its text, at a cost that anyone's mail cannot blow up."""

import codecs
import email
import email.errors
import email.header
import re
from collections.abc import Iterator
from email.message import Message as Mail
from email.policy import Compat32

from reach_fabric.adapters.channels.mail.contacts import one_line
from reach_fabric.protocols.markup import html as safe_html
from reach_fabric.protocols.markup.versions import Versions

_NO_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")
"""Python's codecs that no mail uses. Some take quadratic time."""
_MOST_MULTIPARTS = 50
_LONGEST_HEADER = 2000
"""Of those whose parsing takes the email package quadratic time."""


class _PlainHeaders(Compat32):
    """Each header is one unfolded string. The newer policies parse each, at a cost that the sender sets."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        text = re.sub(r"[\r\n]", "", value.encode(errors="surrogateescape").decode(errors="replace")).strip()
        return text[:_LONGEST_HEADER] if name.lower().startswith(("content-", "subject")) else text


def parse(raw: bytes) -> Mail:
    if raw.lower().count(b"multipart/") > _MOST_MULTIPARTS:
        raise ValueError(f"it has more than {_MOST_MULTIPARTS} multiparts")
    return email.message_from_bytes(raw, policy=_PlainHeaders())


def subject_of(mail: Mail) -> str:
    """Empty if it is garbled, which is no reason to lose the mail."""
    subject = mail.get("Subject", "")
    try:
        pieces = email.header.decode_header(subject) if subject.isascii() else [(subject, None)]
        return one_line("".join(p if isinstance(p, str) else _decode(p, charset) for p, charset in pieces))
    except (LookupError, ValueError, email.errors.MessageError):
        return ""


def children(part: Mail) -> list[Mail]:
    payload = part.get_payload() if part.is_multipart() else []
    return [child for child in payload if isinstance(child, Mail)]


def parts_of(mail: Mail) -> Iterator[Mail]:
    """Its own parts in order. An enclosed mail is one part."""
    if mail.get_content_maintype() == "multipart":
        for child in children(mail):
            yield from parts_of(child)
    else:
        yield mail


def content_of(part: Mail) -> str:
    payload = part.get_payload(decode=True)
    text = _decode(payload, part.get_content_charset()) if isinstance(payload, bytes) else ""
    return text.replace("\r\n", "\n")


def text_of(part: Mail) -> str:
    """The body with its quotes marked by ">", and without attachments."""
    kind = part.get_content_type()
    if part.get_content_disposition() == "attachment":
        return ""
    if kind == "multipart/alternative":
        plain_first = sorted(children(part), key=lambda child: child.get_content_type() != "text/plain")
        return next(filter(None, map(text_of, plain_first)), "")
    if kind.startswith("multipart/"):
        # Apple Mail cuts the text into parts around each picture.
        return "\n".join(filter(None, map(text_of, children(part))))
    if kind == "text/html":
        return Versions(html=safe_html.check(content_of(part))).as_text().strip()
    if kind != "text/plain":
        return ""
    text = content_of(part)
    if str(part.get_param("format")).lower() == "flowed":
        text = _unflow(text, drops_space=str(part.get_param("delsp")).lower() == "yes")
    return text.strip()


def _decode(content: bytes, charset: str | None) -> str:
    if charset and codecs.lookup(charset).name in _NO_CHARSETS:
        raise LookupError(f"unknown encoding: {charset}")
    # UTF-7, in which Exchange writes its bounces, can hold half a surrogate pair.
    return re.sub("[\ud800-\udfff]", "\ufffd", content.decode(charset or "utf-8", errors="replace"))


def _unflow(text: str, drops_space: bool) -> str:
    """RFC 3676: a line that ends in a space goes on in the next one of the same quote depth."""
    pieces: list[str] = []
    open_depth = None
    for line in text.split("\n"):
        depth = len(line) - len(line.lstrip(">"))
        words = line[depth:].removeprefix(" ")
        if depth != open_depth or words == "-- ":
            pieces.append(f"\n{'>' * depth} " if depth else "\n")
        flows = words.endswith(" ") and words != "-- "
        pieces.append(words[:-1] if flows and drops_space else words)
        open_depth = depth if flows else None
    return "".join(pieces)
