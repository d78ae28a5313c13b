"""A delivery as the bytes of an email."""

import email.utils
import re

from reach_fabric.adapters.channels.mail.contacts import Contact, header_text, one_line
from reach_fabric.adapters.channels.mail.mime import mail_body
from reach_fabric.adapters.channels.mail.threads import Thread
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.wording import clip

_LINK = re.compile(r"https?://[!-;=?-~]{1,900}")


def compose(delivery: Delivery, sender: Contact, recipient: Contact, message_id: str) -> bytes:
    thread = Thread.parse(delivery.thread)
    # Not set through the email package: it decodes a title such as "=?utf-8?q?=0D=0ABcc:...?=", and
    # some of its versions then write out the line break.
    headers = {
        "From": sender.as_header(),
        "To": recipient.as_header(),
        "Subject": header_text(_subject(delivery.message, thread)),
        "Date": email.utils.formatdate(localtime=True),
        "Message-ID": message_id,
        "Auto-Submitted": "auto-replied" if thread.references else "auto-generated",
        "X-Auto-Response-Suppress": "OOF, AutoReply",
        "MIME-Version": "1.0",
        **_unsubscribe_headers(delivery.unsubscribe),
    }
    if thread.references:
        headers["In-Reply-To"] = thread.references[-1]
        headers["References"] = "\r\n ".join(thread.references)
    elif delivery.conversation:
        # Mail clients group the mails that name one ancestor, although it was never sent.
        root = derived_id("thread", delivery.conversation, recipient.address.lower())
        headers["References"] = f"<{root}@{message_id.rpartition('@')[2]}"
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return head.encode() + mail_body(delivery.message)


def _subject(message: Message, thread: Thread) -> str:
    if title := one_line(message.title or ""):
        return clip(title, 500)
    if theirs := clip(one_line(thread.subject), 500):
        return theirs if theirs.lower().startswith("re:") else f"Re: {theirs}"
    return clip(one_line(message.plain.lstrip().split("\n")[0]), 78)


def _unsubscribe_headers(url: str | None) -> dict[str, str]:
    if not (url and _LINK.fullmatch(url)):
        return {}
    # RFC 8058 allows one click only over HTTPS.
    one_click = {"List-Unsubscribe-Post": "List-Unsubscribe=One-Click"} if url.startswith("https:") else {}
    return {"List-Unsubscribe": f"<{url}>", **one_click}
