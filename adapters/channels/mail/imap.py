"""Reads the mail that is new in an IMAP folder, and changes nothing there. It blocks."""

import base64
import contextlib
import imaplib
import re
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

from pydantic import BaseModel

from reach_fabric.adapters.channels.mail.settings import ImapSettings, SmtpSettings
from reach_fabric.protocols.channel import Event, FailureKind, Polled, SendFailed, excerpt
from reach_fabric.protocols.identity import derived_id

BATCH = 50
SECONDS_FOR_A_BATCH = 10
"""A poll that outlasted the engine's patience would start over, and never get past large mail."""
_LONGEST_HEAD = 128 * 1024
_LOOK_BACK = timedelta(days=2)
"""With the rest of that day and any time zone, this is less than the 4 days for which ids are remembered."""
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


class _Cursor(BaseModel):
    folder: str
    """A digest of the host, the login and the folder's name."""
    validity: int
    uid: int = 0
    """The last one that was read."""
    backlog: int = 0
    """The last one that was there before the first reading."""
    since: date
    """Older mail is not new, although moving or renumbering it gives it a new UID."""


@dataclass(frozen=True)
class Arrival:
    uid: int
    head: bytes
    is_backlog: bool
    fetch: Callable[[int], bytes]
    """Gives that many bytes of the whole mail."""


_Take = Callable[[Arrival], Event | None]


class Folder:
    def __init__(self, settings: SmtpSettings, imap: ImapSettings) -> None:
        self._settings, self._imap = settings, imap
        self._tls_context = ssl.create_default_context(cafile=imap.ca_file or settings.ca_file)
        self._digest = derived_id(imap.host, settings.imap_login[0], imap.folder)

    def read(self, cursor: str | None, take: _Take) -> Polled:
        """Raises `SendFailed`."""
        try:
            return self._read(cursor, take)
        except (OSError, imaplib.IMAP4.error) as error:
            is_passing = isinstance(error, OSError | imaplib.IMAP4.abort) or "[UNAVAILABLE]" in str(error)
            kind: FailureKind = "transient" if is_passing else "permanent"
            words = error.args[-1] if error.args else type(error).__name__
            reason = excerpt(
                words.decode(errors="replace") if isinstance(words, bytes) else str(words), self._settings
            )
        # Raised out here so that it has no `__context__`: the library's error is not redacted.
        imap = self._imap
        raise SendFailed(kind, f"cannot read {imap.folder} at {imap.host}:{imap.server_port}: {reason}")

    def _read(self, cursor: str | None, take: _Take) -> Polled:
        look_back = (datetime.now(UTC) - _LOOK_BACK).date()
        with self._connect() as client:
            (count, *_) = _ok(client.select(_quoted(_modified_utf7(self._imap.folder)), readonly=True))
            validity = int(client.response("UIDVALIDITY")[1][0] or 0)
            last = max(_search(client, "UID *"), default=0) if int(count or 0) else 0
            place = _Cursor.model_validate_json(cursor) if cursor else None
            if place is None or place.folder != self._digest:
                place = _Cursor(folder=self._digest, validity=validity, backlog=last, since=look_back)
            elif place.validity != validity:
                place = _Cursor(folder=self._digest, validity=validity, since=place.since)
            uids, read_up_to = _next_uids(client, place, last)
            items, enough = [], time.monotonic() + SECONDS_FOR_A_BATCH
            for uid in uids:
                head = _fetch(client, uid, "HEADER", _LONGEST_HEAD)
                item = take(Arrival(uid, head, uid <= place.backlog, partial(_fetch, client, uid, "")))
                items += [] if item is None else [item]
                if time.monotonic() > enough:
                    read_up_to = uid
                    break
        place.uid = max(place.uid, read_up_to)
        if place.uid >= last:
            place.since = max(place.since, look_back)
        return Polled(items, place.model_dump_json(), place.uid < last)

    @contextlib.contextmanager
    def _connect(self) -> Iterator[imaplib.IMAP4]:
        imap = self._imap
        connect = partial(imaplib.IMAP4_SSL, ssl_context=self._tls_context)
        client = (connect if imap.security == "implicit" else imaplib.IMAP4)(
            imap.host, imap.server_port, timeout=self._settings.timeout
        )
        try:
            if imap.security == "starttls":
                client.starttls(self._tls_context)
            self._log_in(client)
            yield client
            with contextlib.suppress(OSError, imaplib.IMAP4.error):
                client.logout()
        finally:
            with contextlib.suppress(OSError):
                client.shutdown()

    def _log_in(self, client: imaplib.IMAP4) -> None:
        name, password = self._settings.imap_login
        if "AUTH=PLAIN" in client.capabilities:
            client.authenticate("PLAIN", lambda _: f"\0{name}\0{password}".encode())
        elif password.isprintable() and (name + password).isascii():
            client.login(_quoted(name), password)
        else:
            raise imaplib.IMAP4.error("it lacks AUTH=PLAIN, so the login must be printable ASCII")
        # NetEase opens no folder for a client that has not named itself.
        if "ID" in client.capabilities:
            client.xatom("ID", '("name" "reach-fabric")')


def _next_uids(client: imaplib.IMAP4, place: _Cursor, last: int) -> tuple[list[int], int]:
    """A batch, and the UID up to which nothing else is new."""
    since = f"SINCE {place.since.day}-{_MONTHS[place.since.month - 1]}-{place.since.year}"
    # The near range first, or a long backlog would be listed again for each batch.
    for end in sorted({min(place.uid + BATCH, last), last}):
        if end > place.uid and (uids := _search(client, f"UID {place.uid + 1}:{end} {since}")):
            return uids[:BATCH], uids[BATCH - 1] if len(uids) > BATCH else end
    return [], last


def _search(client: imaplib.IMAP4, criteria: str) -> list[int]:
    return sorted(int(uid) for line in _ok(client.uid("SEARCH", criteria)) for uid in (line or b"").split())


def _fetch(client: imaplib.IMAP4, uid: int, section: str, size: int) -> bytes:
    """Empty if the mail was deleted meanwhile."""
    answer = _ok(client.uid("FETCH", str(uid), f"(BODY.PEEK[{section}]<0.{size}>)"))
    return next((bytes(piece[1]) for piece in answer if isinstance(piece, tuple)), b"")


def _ok(answer: tuple[str, list[Any]]) -> list[Any]:
    status, lines = answer
    if status != "OK":
        raise imaplib.IMAP4.error(lines[-1])
    return lines


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _modified_utf7(name: str) -> str:
    """RFC 3501, 5.1.3."""

    def shift(run: re.Match[str]) -> str:
        return f"&{base64.b64encode(run[0].encode('utf-16-be'), b'+,').decode().rstrip('=')}-"

    return re.sub(r"[^ -~]+", shift, name.replace("&", "&-"))
