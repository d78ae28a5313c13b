"""Reports that a mail will never arrive: those of RFC 3464, and the prose that other servers write."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message as Mail

from reach_fabric.adapters.channels.mail.contacts import addresses_in, one_line
from reach_fabric.adapters.channels.mail.parsing import children, content_of, parts_of, subject_of, text_of
from reach_fabric.adapters.channels.mail.senders import is_from_a_mail_server
from reach_fabric.adapters.channels.mail.statuses import ENHANCED_STATUS, means_gone
from reach_fabric.adapters.channels.mail.threads import MESSAGE_ID, Signer

_REPORTS = ("message/delivery-status", "message/global-delivery-status")
_COPIES = ("message/rfc822", "message/global", "message/global-headers", "text/rfc822-headers")
_COPY_BEGINS = re.compile(
    r"^(?:> ?)?(?:Return-Path|Received|Message-ID|DKIM-Signature|Subject):", re.I | re.M
)
_COPYS_ID = re.compile(rf"^(?:> ?)?Message-ID:\s{{0,9}}({MESSAGE_ID.pattern})", re.I | re.M)
_MOST_ADDRESSES = 200

_VAGUE_STATUSES = ("5.0.0", "5.1.0", "5.5.0")
_SMTP_REFUSAL = re.compile(r"(?<![\w.-])5[0-7]\d[ :-]")
_GAVE_UP = re.compile(
    r"permanent (error|failure|fatal)|failed permanently|given? up|giving up|undeliverable|failure notice"
    r"|(could not|couldn't) be delivered|unable to deliver|delivery (has )?fail|returned mail",
    re.I,
)
_STILL_TRYING = re.compile(
    r"warning (message )?only|(only|just) a warning|^warning|(has been|is|was) delayed|not yet been delivered"
    r"|\(delay\)|delayed mail|will (be retried|(keep|continue) (to )?(re)?try|retry)"
    r"|attempts will continue|not need to resend|still (being re)?tr(ied|ying)",
    re.I,
)


@dataclass(frozen=True)
class Bounce:
    delivery_id: str
    address: str
    """Where the delivery was sent."""
    reason: str
    is_hard: bool
    """The address itself does not exist. A full mailbox, a spam filter or a dead forward is not hard."""


@dataclass(frozen=True)
class _Failure:
    addresses: list[str]
    words: str


def may_be_a_bounce(head: Mail) -> bool:
    return head.get_content_type() == "multipart/report" or is_from_a_mail_server(head)


def read_bounce(mail: Mail, signer: Signer) -> Bounce | None:
    """None for a delay, for any other report, and for one that names no mail of ours."""
    parts = list(parts_of(mail))
    report, copy = _first_of(_REPORTS, parts), _first_of(_COPIES, parts)
    failures = list(_reported_failures(report))
    has_verdict = "action:" in report.lower()
    if not (has_verdict and copy):
        notice, inline_copy = _notice_and_copy(text_of(mail))
        copy = copy or inline_copy
        if not has_verdict and is_from_a_mail_server(mail):
            failures = list(_failures_in_prose(mail, notice))
    # Not References: they also name earlier mails of the thread, which did arrive.
    named = _COPYS_ID.search(copy)
    message_id = named[1] if named else mail.get("X-Original-Message-ID") or mail.get("In-Reply-To", "")
    addresses = [address for failure in failures for address in failure.addresses] + addresses_in(copy)
    ours = signer.recognize(message_id, addresses[:_MOST_ADDRESSES])
    if not (failures and ours):
        return None
    delivery_id, address = ours
    own = next((failure for failure in failures if address in failure.addresses), None)
    reason = one_line((own or failures[0]).words)
    is_hard = own is not None and means_gone(_status_in(reason), reason)
    return Bounce(delivery_id, address, _from_the_code_on(reason), is_hard)


def _notice_and_copy(text: str) -> tuple[str, str]:
    """What the server wrote, and what it returns of our mail, whose words must not be taken for its own."""
    begins = _COPY_BEGINS.search(text)
    cut = begins.start() if begins else len(text)
    return text[:cut], text[cut:]


def _first_of(kinds: tuple[str, ...], parts: list[Mail]) -> str:
    return next((_source(part) for part in parts if part.get_content_type() in kinds), "")


def _source(part: Mail) -> str:
    """The email package has already split a message/* part into blocks of headers."""
    blocks = [
        "".join(f"{name}: {value}\n" for name, value in block.items()) + "\n" + content_of(block)
        for block in children(part)
    ]
    return "\n".join(blocks) or content_of(part)


def _reported_failures(report: str) -> Iterator[_Failure]:
    for block in re.sub(r"\n[ \t]+", " ", report).split("\n\n"):
        lines = (line.partition(":") for line in block.split("\n"))
        fields = {name.strip().lower(): value.strip() for name, _, value in lines}
        if fields.get("action", "").lower().startswith("failed"):
            # An alias is the original recipient of each of its members, and outlives any of them.
            recipient = fields.get("final-recipient") or fields.get("original-recipient", "")
            diagnosis = fields.get("diagnostic-code", "").split(";", 1)[-1]
            yield _Failure(addresses_in(recipient), f"{fields.get('status', '')} {diagnosis}")


def _failures_in_prose(mail: Mail, notice: str) -> Iterator[_Failure]:
    words = one_line(notice)
    # Many servers repeat our subject in theirs, after a colon.
    told = f"{subject_of(mail).partition(':')[0]} {words}"
    has_code = _SMTP_REFUSAL.search(words) or _status_in(words).startswith("5")
    if (has_code or _GAVE_UP.search(told) or means_gone("", words)) and not _STILL_TRYING.search(told):
        yield _Failure(addresses_in(mail.get("X-Failed-Recipients") or words), words)


def _status_in(words: str) -> str:
    return next((status for status in ENHANCED_STATUS.findall(words) if status not in _VAGUE_STATUSES), "")


def _from_the_code_on(words: str) -> str:
    code = _SMTP_REFUSAL.search(words)
    return words[code.start() :] if code else words
