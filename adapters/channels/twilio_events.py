"""What Twilio posts back: how it is signed, and what it says."""

import base64
import hmac
import re
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl, quote, urlsplit

from pydantic import SecretStr

from reach_fabric.protocols.channel import Event, Receipt
from reach_fabric.protocols.inbound import Callback, Inbound, Unauthentic

_MOST_FIELDS = 1000
_DIGESTS = {"HMAC_SHA1": "sha1", "HMAC_SHA256": "sha256"}
# Twilio itself blocks the number on any of these.
_OPT_OUTS = frozenset({"STOP", "STOPALL", "UNSUBSCRIBE", "CANCEL", "END", "QUIT", "REVOKE", "OPTOUT"})
_REFUSALS = {
    "21211": "not a valid number",
    "21610": "they have opted out",
    "21614": "not a mobile number",
    "30004": "the number blocks these messages",
    "30005": "no such handset",
    "30006": "a landline",
}
_FAILURES = {
    "30001": "the queue overflowed",
    "30002": "the account is suspended",
    "30003": "the handset is unreachable",
    "30007": "the carrier filtered it",
    "30008": "the carrier gave no reason",
    "30034": "the sender is not registered",
}


def is_sid(sid: object) -> bool:
    return isinstance(sid, str) and bool(re.fullmatch(r"(SM|MM)[0-9a-fA-F]{32}", sid))


def status_url(callback_url: str, delivery_id: str) -> str:
    """The URL is signed, so a receipt names its delivery even if the answer to the send was lost."""
    return f"{callback_url}?delivery={quote(delivery_id, safe='')}"


def sign(key: str, url: str, fields: Iterable[tuple[str, str]], digest: str = "sha1") -> str:
    text = url + "".join(name + value for name, value in sorted(set(fields)))
    return base64.b64encode(hmac.digest(key.encode(), text.encode(), digest)).decode()


def check_signature(callback: Callback, auth_token: SecretStr, shared_key: SecretStr | None) -> None:
    how = callback.headers.get("x-twilio-webhooks-signature-settings")
    algorithm = re.search(r"algorithm=\s*(\w+)", how or "")
    key, digest = shared_key if how else auth_token, _DIGESTS.get(algorithm[1] if algorithm else "HMAC_SHA1")
    if key is None or digest is None:
        raise Unauthentic("it is signed with a shared key, which needs `webhook_key`, and SHA-1 or SHA-256")
    try:
        fields = parse_qsl(
            callback.body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS
        )
    except ValueError:
        raise Unauthentic("it is not a form in UTF-8") from None
    given = callback.headers.get("x-twilio-signature", "").encode(errors="replace")
    expected = (sign(key.get_secret_value(), url, fields, digest) for url in _spellings(callback.url))
    if not any(hmac.compare_digest(given, signature.encode()) for signature in expected):
        raise Unauthentic("its signature does not match")


def _spellings(url: str) -> list[str]:
    """Twilio signs the URL now with its port, and now without."""
    parts = urlsplit(url)
    host = re.sub(r":\d+$", "", parts.netloc)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return [parts._replace(netloc=netloc).geturl() for netloc in (host, f"{host}:{port}")]


def is_reply(form: Mapping[str, str]) -> bool:
    status = form.get("MessageStatus") or form.get("SmsStatus")
    return status in (None, "receiving", "received")


def read(callback: Callback) -> list[Event]:
    form = callback.form
    if not is_sid(sid := form.get("MessageSid", "")):
        raise ValueError("it has no MessageSid")
    if not is_reply(form):
        status = form.get("MessageStatus") or form["SmsStatus"]
        found = receipt(callback.query.get("delivery"), sid, status, form.get("ErrorCode"))
        return [found] if found else []
    if not form.get("From"):
        raise ValueError("a reply needs From")
    text = _meaning(form.get("Body", ""), form.get("OptOutType"))
    return [Inbound(id=sid, address=form["From"], text=text)] if text else []


def _meaning(body: str, opt_out_type: str | None) -> str | None:
    """Twilio's keywords, in any language, become the two that the fabric knows."""
    word = body.strip().upper()
    if opt_out_type == "STOP" or word in _OPT_OUTS:
        return "STOP"
    # "Yes" opts in at Twilio, but is far more often the answer to a question.
    if opt_out_type == "START" and word != "YES":
        return "START"
    return None if opt_out_type == "HELP" else body


def receipt(delivery_id: str | None, sid: str, status: str, error_code: object) -> Receipt | None:
    """None while it is under way, so a late `sent` cannot undo a `delivered`."""
    if status in ("delivered", "read"):
        return Receipt(delivery_id, "read" if status == "read" else "delivered", sid)
    if status not in ("undelivered", "failed", "canceled"):
        return None
    code = str(error_code or "")
    reason = ": ".join(filter(None, (f"{status} {code}".strip(), (_REFUSALS | _FAILURES).get(code))))
    return Receipt(delivery_id, "refused" if code in _REFUSALS else "failed", sid, reason=reason)
