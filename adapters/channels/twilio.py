"""SMS through Twilio's Messages API."""

import asyncio
import re
import time
from collections.abc import Mapping
from datetime import date
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator

from reach_fabric.adapters.channels import twilio_events
from reach_fabric.adapters.channels.phones import (
    OLDEST_REPLY,
    Digits,
    Number,
    PhoneSettings,
    check_number,
    require_settled,
)
from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Codes, HttpChannel
from reach_fabric.adapters.http.settings import BaseUrl, Credential
from reach_fabric.protocols.abilities import Abilities, Bucket
from reach_fabric.protocols.channel import Event, Receipt, SendFailed, Sent
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Ack, Callback, require_fresh
from reach_fabric.protocols.measure import length_of
from reach_fabric.protocols.section import Text

_LONGEST_BODY = 1600
_PAGE = 10
_ROUNDING = 2
"""Seconds. Twilio's times are whole ones."""
_PATIENCE_FOR_A_DATE = 3


def _account_sid(sid: str) -> str:
    if not re.fullmatch(r"AC[0-9a-fA-F]{32}", sid):
        raise ValueError("must be the account's SID: AC and 32 hex digits")
    return sid


def _sender(sender: str) -> str:
    if re.fullmatch(r"MG[0-9a-fA-F]{32}|[0-9]{3,8}|(?=.*[A-Za-z])[A-Za-z0-9 &_+-]{1,11}", sender):
        return sender
    try:
        return check_number(sender)
    except ValueError as error:
        raise ValueError(f"{error}; or a short code, a sender name or a Messaging Service's SID") from None


class TwilioSettings(PhoneSettings):
    account_sid: Annotated[Text, AfterValidator(_account_sid)]
    auth_token: Credential
    sender: Annotated[Digits, AfterValidator(_sender)]
    webhook_key: Credential | None = None
    """The secret of a shared key, if Twilio signs its requests with one in place of the auth token."""
    to: Number | None = None
    base_url: BaseUrl = "https://api.twilio.com"
    bucket: Bucket | None = Bucket(amount=1, burst=10)

    @property
    def is_service(self) -> bool:
        return len(self.sender) == 34


class TwilioChannel(HttpChannel[TwilioSettings]):
    Settings = TwilioSettings
    abilities = Abilities(
        size=10,
        unit="sms",
        title=False,
        replies=True,
        receipts=("delivered",),
        address="phone",
        # Twilio gives up on a queued message after 10 hours.
        receipt_timeout=12 * 3600,
    )
    codes: ClassVar[Codes] = {
        "throttled": [20429, 21611, 30001],
        "permanent": [20003, 21408, 21602, 21612, 21617],
        "refused": [21211, 21610, 21614],
    }

    @classmethod
    def abilities_for(cls, settings: TwilioSettings) -> Abilities:
        # Nobody can write back to a name.
        is_a_name = not (settings.is_service or settings.sender.lstrip("+").isdecimal())
        return cls.abilities.changed_by(Abilities(replies=not is_a_name))

    @classmethod
    def check_address(cls, address: str) -> None:
        check_number(address)

    def code_of(self, answer: HttpAnswer) -> object:
        return answer.data.get("code")

    def fits(self, delivery: Delivery) -> bool:
        return length_of(delivery.message.plain, "utf16") <= _LONGEST_BODY

    async def send(self, delivery: Delivery) -> str:
        settings = self.settings
        form = {
            "To": self.recipient(delivery),
            "MessagingServiceSid" if settings.is_service else "From": settings.sender,
            "Body": delivery.message.plain,
        }
        if delivery.callback_url:
            form["StatusCallback"] = twilio_events.status_url(delivery.callback_url, delivery.id)
        answer = await self._call("POST", "/Messages.json", form=form)
        if not twilio_events.is_sid(sid := answer.data.get("sid")):
            raise self.failure("unknown", answer)
        return str(sid)

    async def look_up(self, delivery: Delivery) -> str | bool:
        """A message carries no reference of ours, so it is known by its number, text and time."""
        if delivery.tried_ago is None:
            raise SendFailed("transient", "the time of the try is not known")
        asked = time.monotonic()
        query = {"To": self.recipient(delivery), "PageSize": _PAGE}
        answer = await self._call("GET", "/Messages.json", query=query)
        # By Twilio's own clock, which ours may differ from.
        began = _seconds(answer.headers["date"]) - (time.monotonic() - asked) - delivery.tried_ago - _ROUNDING
        since = [found for found in answer.data["messages"] if _seconds(found["date_created"]) >= began]
        for found in since:
            if _has_words_of(delivery, found["body"] or ""):
                return str(found["sid"])
        if since:
            # Twilio can shorten links, replace characters and redact a body.
            raise SendFailed("transient", "a message with other words went to that number since")
        require_settled(delivery)
        return False

    async def status(self, sent: Sent) -> Receipt | None:
        if not twilio_events.is_sid(sent.provider_id):
            return None
        found = (await self._call("GET", f"/Messages/{sent.provider_id}.json")).data
        return twilio_events.receipt(sent.delivery_id, found["sid"], found["status"], found.get("error_code"))

    async def probe(self) -> None:
        answer = await self._call("GET", ".json")
        if answer.data.get("status") != "active":
            # The answer holds the auth token.
            raise SendFailed("permanent", "the account is not active")

    async def quota_used(self, day: date) -> int:
        if self.settings.quota_timezone != "UTC":
            raise NotImplementedError("Twilio counts by the days of UTC")
        query = {"Category": "sms-outbound", "StartDate": day.isoformat(), "EndDate": day.isoformat()}
        answer = await self._call("GET", "/Usage/Records.json", query=query)
        return sum(int(record["count"]) for record in answer.data["usage_records"])

    async def verify(self, callback: Callback) -> Ack:
        twilio_events.check_signature(callback, self.settings.auth_token, self.settings.webhook_key)
        if twilio_events.is_reply(callback.form) and (written := await self._written_at(callback.form)):
            require_fresh(written, OLDEST_REPLY)
        return Ack("<Response></Response>", "text/xml")

    async def parse(self, callback: Callback) -> list[Event]:
        return twilio_events.read(callback)

    async def _written_at(self, form: Mapping[str, str]) -> float | None:
        """Twilio signs no time, so it is asked. It does not repeat a reply, so one it cannot date gets in."""
        if not twilio_events.is_sid(sid := form.get("MessageSid")):
            return None
        try:
            async with asyncio.timeout(_PATIENCE_FOR_A_DATE):
                return _seconds((await self._call("GET", f"/Messages/{sid}.json")).data["date_created"])
        except (SendFailed, TimeoutError, KeyError, ValueError):
            return None

    async def _call(self, method: str, path: str, **request: Any) -> HttpAnswer:
        sid = self.settings.account_sid
        headers = {"authorization": self.basic_auth(sid, self.settings.auth_token.get_secret_value())}
        return await self.call(method, f"/2010-04-01/Accounts/{sid}{path}", headers=headers, **request)


def _has_words_of(delivery: Delivery, body: str) -> bool:
    # A tracked link is signed anew by each process.
    text, body = (re.sub(r"/t/[\w-]{128,}", "/t/", words) for words in (delivery.message.plain, body))
    if not (delivery.reply and delivery.reply.url):
        return body == text
    # A question's link ends in a new token on each try.
    link = re.compile(re.escape(delivery.reply.url.rpartition("/")[0]) + r"/\w+")
    return link.sub("", body) == link.sub("", text)


def _seconds(rfc_2822: str) -> float:
    return parsedate_to_datetime(rfc_2822).timestamp()
