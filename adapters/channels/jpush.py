"""Push notifications through JPush's v3 API."""

import asyncio
import re
import time
from typing import Annotated, Any, ClassVar

from pydantic import Field
from pydantic_core import from_json

from reach_fabric.adapters.channels.phones import Notification, PhoneSettings, collapse_id
from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Codes, HttpChannel
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import BaseUrl, Credential
from reach_fabric.protocols.abilities import Abilities, Window
from reach_fabric.protocols.channel import Event, Receipt, SendFailed, Sent
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Ack, Callback, Unauthentic, require_match
from reach_fabric.protocols.policy import Span
from reach_fabric.protocols.section import Text

_IOS_PAYLOAD = 2000
"""Bytes. Android's 4,000 hold the same words, so they are never reached."""
_CIDS_AT_ONCE, _CID_LIFETIME, _CID_SHELF_LIFE = 100, 86400, 3600
_IDS_IN_A_QUERY, _MOST_REPORTS = 100, 1000
_ALIAS = "alias:"


class JPushSettings(PhoneSettings):
    app_key: Annotated[Text, Field(pattern=r"^[0-9A-Za-z]{24}$")]
    master_secret: Credential
    sandbox: bool = False
    """Whether the iOS app is a development build."""
    time_to_live: Span = Field(default=12 * 3600, le=10 * 86400)
    base_url: BaseUrl = "https://api.jpush.cn"
    report_url: BaseUrl = "https://report.jpush.cn"
    # 600 calls a minute, less those that fetch cids.
    rate: Window | None = Window(amount=590, per=60)


class JPushChannel(HttpChannel[JPushSettings]):
    Settings = JPushSettings
    abilities = Abilities(
        size=1700,
        unit="bytes",
        interrupts=True,
        receipts=("delivered",),
        dedup_window=_CID_LIFETIME - _CID_SHELF_LIFE,
    )
    codes: ClassVar[Codes] = {
        # 2005 is about one device, so it must not pause the channel.
        "transient": [10, 1000, 1030, 2005],
        "throttled": [2002],
        "refused": [1011],
    }

    def __init__(self, name: str, settings: JPushSettings) -> None:
        super().__init__(name, settings)
        self._login = self.basic_auth(settings.app_key, settings.master_secret.get_secret_value())
        self._cids: list[str] = []
        self._cids_end, self._fetching_cids = 0.0, asyncio.Lock()

    @classmethod
    def abilities_for(cls, settings: JPushSettings) -> Abilities:
        return cls.abilities.changed_by(Abilities(receipt_timeout=settings.time_to_live + 3600))

    @classmethod
    def check_address(cls, address: str) -> None:
        _audience(address)

    def code_of(self, answer: HttpAnswer) -> object:
        return answer.at("error", "code")

    def retry_after(self, answer: HttpAnswer) -> float | None:
        # Every answer has this header, whether or not the limit was reached.
        reset = answer.headers.get("x-rate-limit-reset", "")
        return float(reset) if answer.status == 429 and reset.isdecimal() else super().retry_after(answer)

    def fits(self, delivery: Delivery) -> bool:
        return len(json_bytes({"ios": _notification(delivery)["ios"]})) <= _IOS_PAYLOAD

    async def issue_key(self) -> str:
        async with self._fetching_cids:
            if not self._cids or time.time() > self._cids_end:
                self._cids, self._cids_end = await self._fetch_cids(), time.time() + _CID_SHELF_LIFE
            return self._cids.pop()

    async def send(self, delivery: Delivery) -> str:
        address = self.recipient(delivery)
        push = {
            "platform": ["android", "ios"],
            "audience": _audience(address),
            "notification": _notification(delivery),
            "options": {
                "time_to_live": int(self.settings.time_to_live),
                "apns_production": not self.settings.sandbox,
                "apns_collapse_id": collapse_id(delivery),
            },
        } | ({"cid": delivery.provider_key} if delivery.provider_key else {})
        try:
            answer = await self._call("POST", "/v3/push", json=push)
        except SendFailed as failure:
            # An alias with no device has one again when its person next logs in.
            if failure.kind == "refused" and address.startswith(_ALIAS):
                raise SendFailed("permanent", failure.message) from None
            raise
        if not (msg_id := str(answer.data.get("msg_id"))).isdecimal():
            raise self.failure("unknown", answer)
        return msg_id

    async def status(self, sent: Sent) -> Receipt | None:
        has_arrived = sent.provider_id and await self._arrived([sent.provider_id])
        return Receipt(sent.delivery_id, "delivered", sent.provider_id) if has_arrived else None

    async def probe(self) -> None:
        await self._fetch_cids()

    async def verify(self, callback: Callback) -> Ack:
        if callback.method == "GET":
            # The console's check of the URL. An echo changes nothing, so it needs no login.
            if not re.fullmatch(r"[A-Za-z0-9]{1,64}", echo := callback.query.get("echostr", "")):
                raise Unauthentic("a GET needs an echostr of letters and digits")
            return Ack(echo)
        require_match(callback.headers.get("authorization", ""), self._login)
        return Ack("")

    async def parse(self, callback: Callback) -> list[Event]:
        """JPush signs neither body nor time, so a callback only says which messages to ask about."""
        if callback.method == "GET":
            return []
        ids = _named_in(callback.body)
        pages = [ids[start : start + _IDS_IN_A_QUERY] for start in range(0, len(ids), _IDS_IN_A_QUERY)]
        try:
            return [
                Receipt(None, "delivered", msg_id) for page in pages for msg_id in await self._arrived(page)
            ]
        except SendFailed:
            # The regular query will find them.
            return []

    async def _arrived(self, msg_ids: list[str]) -> list[str]:
        url = f"{self.settings.report_url}/v3/received/detail"
        answer = await self._call("GET", url, query={"msg_ids": ",".join(msg_ids)})
        try:
            # There is a count for each route: JPush's own, Apple's and the phone makers'.
            return [
                str(row["msg_id"])
                for row in from_json(answer.body)
                if any(count for name, count in row.items() if name.endswith("_received"))
            ]
        except (ValueError, TypeError, KeyError, AttributeError):
            raise self.failure("transient", answer) from None

    async def _fetch_cids(self) -> list[str]:
        try:
            answer = await self._call("GET", "/v3/push/cid", query={"count": _CIDS_AT_ONCE})
        except SendFailed as failure:
            # Nothing was pushed, whatever became of this request.
            raise SendFailed("transient", failure.message) if failure.kind == "unknown" else failure from None
        if not (isinstance(cids := answer.data.get("cidlist"), list) and cids):
            raise self.failure("transient", answer)
        return cids

    async def _call(self, method: str, path: str, **request: Any) -> HttpAnswer:
        return await self.call(method, path, headers={"authorization": self._login}, **request)


def _notification(delivery: Delivery) -> dict[str, object]:
    shown = Notification.of(delivery)
    android = {"alert" if part == "body" else part: words for part, words in shown.alert.items()}
    return {
        "android": {**android, "extras": shown.data},
        # With mutable-content, the app's service extension runs, and reports the arrival.
        "ios": {"alert": shown.alert, "sound": "default", "mutable-content": True, "extras": shown.data},
    }


def _audience(address: str) -> dict[str, list[str]]:
    """Always a list, since the bare word `all` is a broadcast."""
    alias = address.removeprefix(_ALIAS)
    if alias != address and re.fullmatch(r"[\w@!#$&*+=.|¥-]+", alias) and len(alias.encode()) <= 40:
        return {"alias": [alias]}
    if re.fullmatch(r"[0-9A-Za-z]{8,64}", address):
        return {"registration_id": [address]}
    raise ValueError("must be a registration id, or `alias:` and an alias of up to 40 bytes")


def _named_in(body: bytes) -> list[str]:
    posted = from_json(body)
    reports = posted if isinstance(posted, list) else [posted]
    named = (str(each.get("msgid") or each.get("msg_id")) for each in reports if isinstance(each, dict))
    ids = list(dict.fromkeys(msg_id for msg_id in named if re.fullmatch(r"[0-9]{1,30}", msg_id)))
    if reports and not ids:
        raise ValueError("it names no message, as msgid or msg_id")
    return ids[:_MOST_REPORTS]
