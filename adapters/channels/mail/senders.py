"""Who wrote a mail: whether a person did, and whether the receiving server vouches for its From."""

import re
from email.message import Message as Mail

from reach_fabric.adapters.channels.mail.contacts import ADDRESS, domain_of
from reach_fabric.adapters.channels.mail.parsing import subject_of

_TOKEN = re.compile(r'\\.|[()"]|[^\\()"]+', re.S)
_MAILBOX = re.compile(r"(?:[^<>@]*|[^<>,;]*)<([^<>]*)>|([^<>]*)")
_LONGEST_FROM = 1000
_DAEMON = re.compile(r"\bmailer[ -]?daemon\b|\bpost_?master@|^<>$", re.I)
_RESPONDERS_HEADERS = ("X-Autoreply", "X-Autorespond", "X-Autoresponder", "X-QQ-AUTO-REPLY")
_RESPONDERS_SUBJECT = re.compile(
    r"\[?(auto|auto(matic|mated)?[ -]?(reply|response)|out of (the )?office( auto-?reply| reply)?"
    r"|automatische antwort|abwesenheitsnotiz|réponse automatique|respuesta automática|risposta automatica"
    r"|automatisch antwoord|resposta automática|自动回复|自動回覆|自動応答) ?[:：\]]",  # noqa: RUF001
    re.I,
)


def author_of(mail: Mail) -> str | None:
    """The address in From, in lower case. None unless there is exactly one, since readers then disagree."""
    given = mail.get_all("From", [])
    bare = _bare(given[0]) if len(given) == 1 and len(given[0]) <= _LONGEST_FROM else ""
    found = _MAILBOX.fullmatch(bare)
    address = (found[1] or found[2] or "").strip().lower() if found else ""
    return address if ADDRESS.fullmatch(address) else None


def is_from_a_mail_server(mail: Mail) -> bool:
    return _DAEMON.search(mail.get("From", "")) is not None or "X-Failed-Recipients" in mail


def is_automatic(mail: Mail) -> bool:
    """By RFC 3834, and by what responders do that ignore it."""
    return (
        _bare(mail.get("Auto-Submitted", "no")).lower() != "no"
        or mail.get("Precedence", "").lower() in ("auto_reply", "bulk", "junk")
        or mail.get("Return-Path") == "<>"
        or mail.get_content_type() == "multipart/report"
        or any(name in mail for name in _RESPONDERS_HEADERS)
        or _RESPONDERS_SUBJECT.match(subject_of(mail)) is not None
    )


def is_authenticated(mail: Mail, author: str, authserv_id: str) -> bool:
    """By RFC 8601. Only the topmost header counts: the sender may have written any below it."""
    server, *results = (
        part.split() for part in _bare(mail.get("Authentication-Results", "")).lower().split(";")
    )
    if server[:1] != [authserv_id]:
        return False
    domain = domain_of(author)
    dmarc = [
        words for words in results if words and words[0].startswith("dmarc=") and words[0] != "dmarc=none"
    ]
    if dmarc:
        return all(words[0] == "dmarc=pass" and f"header.from={domain}" in words for words in dmarc)
    signed_by_domain = {f"header.d={domain}", f"header.i=@{domain}"}
    return any(words[:1] == ["dkim=pass"] and signed_by_domain.intersection(words) for words in results)


def _bare(header: str) -> str:
    """Without comments, and with each quoted string emptied. Nothing, if either is left open."""
    kept, depth, in_quotes = list[str](), 0, False
    for token in _TOKEN.findall(header):
        if token == '"' and not depth:
            in_quotes = not in_quotes
            kept.append(token)
        elif in_quotes:
            continue
        elif token in "()":
            depth += 1 if token == "(" else -1
            kept.append(" ")
            if depth < 0:
                break
        elif not depth:
            kept.append(token)
    return "" if depth or in_quotes else "".join(kept).strip()
