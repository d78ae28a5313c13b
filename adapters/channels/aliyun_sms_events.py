"""What Aliyun pushes, in batches: delivery reports (SmsReport) and people's replies (SmsUp)."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from pydantic import Field, ValidationError
from pydantic_core import from_json

from reach_fabric.adapters.channels.phones import OLDEST_REPLY
from reach_fabric.adapters.http.posted import Posted
from reach_fabric.protocols.channel import Event, Receipt
from reach_fabric.protocols.inbound import Inbound, Unreadable, require_fresh
from reach_fabric.protocols.wording import clip, explain

CHINA = timezone(timedelta(hours=8))

_OPT_OUTS = frozenset({"R", "T", "TD", "退订", "拒收"})
# Not INVALID_NUMBER or MOBILE_NOT_ON_SERVICE, which a phone that is switched off causes too.
_REFUSALS = frozenset({"MOBILE_IN_BLACK", "USER_REJECT", "isv.MOBILE_NUMBER_ILLEGAL"})


class _Report(Posted):
    success: bool
    biz_id: str = Field(min_length=1)
    out_id: str | None = None
    err_code: str | None = None


class _Reply(Posted):
    phone_number: str = Field(min_length=1)
    content: str
    sequence_id: str = Field(min_length=1)
    sign_name: str | None = None


def receipt(delivery_id: str | None, biz_id: str | None, success: bool, code: str) -> Receipt:
    if success:
        return Receipt(delivery_id, "delivered", biz_id)
    return Receipt(delivery_id, "refused" if code in _REFUSALS else "failed", biz_id, reason=clip(code, 100))


def require_recent(body: bytes) -> None:
    """A batch whose latest entry is old is a replay. One that cannot be dated is left for `read` to judge."""
    with suppress(ValueError):
        if times := [at for entry in _batch(body) if (at := _time_of(entry))]:
            require_fresh(max(times), OLDEST_REPLY)


def read(body: bytes, sign_name: str) -> list[Event]:
    events: list[Event] = []
    for entry in _batch(body):
        try:
            events += _read_entry(entry, sign_name)
        except ValidationError as error:
            events.append(Unreadable(explain(error)))
    return events


def _batch(body: bytes) -> list[object]:
    if not isinstance(batch := from_json(body), list):
        raise ValueError("it must be a JSON array")
    return batch


def _time_of(entry: object) -> float | None:
    if not isinstance(entry, dict):
        return None
    digits = re.sub(r"\D", "", str(entry.get("report_time") or entry.get("send_time")))
    try:
        return datetime.strptime(digits, "%Y%m%d%H%M%S").replace(tzinfo=CHINA).timestamp()
    except ValueError:
        return None


def _read_entry(entry: object, sign_name: str) -> list[Event]:
    if isinstance(entry, dict) and "success" in entry:
        report = _Report.model_validate(entry)
        return [receipt(report.out_id or None, report.biz_id, report.success, report.err_code or "")]
    reply = _Reply.model_validate(entry)
    # An account has one URL for all its sign names.
    if reply.sign_name and reply.sign_name != sign_name:
        return []
    word = unicodedata.normalize("NFKC", reply.content).strip().rstrip(".。!").upper()
    address = "+86" + re.sub(r"^(\+|00)?86(?=\d{11}$)", "", reply.phone_number)
    text = "STOP" if word in _OPT_OUTS else reply.content
    return [Inbound(id=f"{address}:{reply.sequence_id}", address=address, text=text)]
