"""The body of an email: its text, its HTML and its attachments."""

import email.policy
import re
from email.message import MIMEPart

from reach_fabric.protocols.content import Attachment, Message

# Bodies in seven bits pass through any server.
_POLICY = email.policy.SMTP.clone(cte_type="7bit")
_CONTENT_ID = re.compile(r"[\w.@-]{1,60}", re.ASCII)


def mail_body(message: Message) -> bytes:
    """With the headers that describe it. An attachment that the HTML shows as `cid:NAME` goes inline."""
    body = MIMEPart(_POLICY)
    # SMTP forbids NUL, which the email package would pass through.
    body.set_content(message.plain.replace("\0", ""))
    files = [file for file in message.attachments if not file.url]
    if html := message.html:
        body.add_alternative(html.replace("\0", ""), subtype="html")
        *_, page = body.iter_parts()
        assert isinstance(page, MIMEPart)
        shown = [file for file in files if _CONTENT_ID.fullmatch(file.name) and f'"cid:{file.name}"' in html]
        for file in shown:
            page.add_related(*_content(file), cid=f"<{file.name}>", filename=file.name, disposition="inline")
        files = [file for file in files if file not in shown]
    for file in files:
        # The email package, and mail clients, would decode a name that looks like an encoded word.
        body.add_attachment(*_content(file), filename=file.name.replace("=?", "=_"))
    return body.as_bytes()


def _content(file: Attachment) -> tuple[bytes | None, str, str]:
    main, _, sub = file.media_type.lower().partition("/")
    # MIME does not let these be in base64.
    return (
        (file.content, "application", "octet-stream")
        if main in ("message", "multipart")
        else (file.content, main, sub)
    )
