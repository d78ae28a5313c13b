"""SMS through Alibaba Cloud's Short Message Service."""

import secrets
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from reach_fabric.adapters.channels import aliyun_sms_events
from reach_fabric.adapters.channels.aliyun_sms_events import CHINA
from reach_fabric.adapters.channels.aliyun_sms_signing import EMPTY_BODY_HASH, authorization, canonical_query
from reach_fabric.adapters.channels.aliyun_sms_templates import Approved, by_specificity, on_one_line
from reach_fabric.adapters.channels.phones import (
    Number,
    PhoneSettings,
    check_number,
    require_settled,
)
from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Codes, HttpChannel
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import BaseUrl, Credential
from reach_fabric.protocols.abilities import Abilities, Bucket, Window
from reach_fabric.protocols.channel import Event, Receipt, SendFailed, Sent
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Ack, Callback, Unauthentic, require_match
from reach_fabric.protocols.people import spell_timezone
from reach_fabric.protocols.policy import Several
from reach_fabric.protocols.section import Text

_LONGEST_MESSAGE = 500
"""Characters, with the sign name in its brackets."""
_PAGE, _MOST_PAGES = 20, 10
_LONGEST_SEND = timedelta(minutes=5)
_FAILED, _DELIVERED = 2, 3


class AliyunSmsSettings(PhoneSettings):
    access_key_id: Annotated[Text, Field(pattern=r"^[A-Za-z0-9._-]+$")]
    access_key_secret: Credential
    security_token: Credential | None = None
    sign_name: Text
    templates: dict[Text, Text] = Field(min_length=1)
    """Each approved template's words, by its code."""
    free_text: Text | None = None
    """The code of a template whose one variable takes any text that no template spells."""
    longest_value: int = Field(default=35, ge=1, le=_LONGEST_MESSAGE)
    international: bool = False
    callback_token: Credential | None = None
    """Aliyun signs nothing, so its callbacks go to a URL that ends in `?token=` and this."""
    to: Number | None = None
    base_url: BaseUrl = "https://dysmsapi.aliyuncs.com"
    bucket: Bucket | None = Bucket(amount=5000)
    per_recipient: Several[Window] = (Window(amount=50, per=86400),)
    quota_timezone: Annotated[str, AfterValidator(spell_timezone)] = "Asia/Shanghai"

    @field_validator("callback_token")
    @classmethod
    def _check_token(cls, token: SecretStr | None) -> SecretStr | None:
        text = token.get_secret_value() if token else None
        if text is not None and (len(text) < 16 or not text.replace("-", "").replace("_", "").isalnum()):
            raise ValueError("must be at least 16 random letters, digits, - and _")
        return token

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        variables = {template.code: set(template.variables) for template in by_specificity(self.templates)}
        if self.free_text and len(variables.get(self.free_text, ())) != 1:
            raise ValueError("`free_text` must be the code of one of `templates` that has a single variable")
        return self


class AliyunSmsChannel(HttpChannel[AliyunSmsSettings]):
    Settings = AliyunSmsSettings
    abilities = Abilities(size=_LONGEST_MESSAGE, receipts=("delivered",), address="phone")
    codes: ClassVar[Codes] = {
        "ok": ["OK"],
        # BUSINESS_LIMIT_CONTROL is about one number, so it must not pause the channel.
        "transient": [
            *("isp.SYSTEM_ERROR", "isv.BUSINESS_LIMIT_CONTROL", "SignatureNonceUsed"),
            *("InternalError", "ServiceUnavailable"),
        ],
        "throttled": [
            *("isv.DAY_LIMIT_CONTROL", "isv.MONTH_LIMIT_CONTROL"),
            *("Throttling", "Throttling.User", "Throttling.Api"),
        ],
        # Not isv.BLACK_KEY_CONTROL_LIMIT, which a word in a variable can cause as well as a listed number.
        "refused": ["isv.MOBILE_NUMBER_ILLEGAL"],
    }

    def __init__(self, name: str, settings: AliyunSmsSettings) -> None:
        super().__init__(name, settings)
        self._templates = by_specificity(settings.templates)
        self._free_text = next((each for each in self._templates if each.code == settings.free_text), None)

    @classmethod
    def abilities_for(cls, settings: AliyunSmsSettings) -> Abilities:
        size = _room_beside(settings.sign_name)
        replies = settings.callback_token is not None and not settings.international
        return cls.abilities.changed_by(Abilities(size=size, replies=replies))

    @classmethod
    def check_address(cls, address: str) -> None:
        check_number(address)

    def code_of(self, answer: HttpAnswer) -> object:
        return answer.data.get("Code")

    def fits(self, delivery: Delivery) -> bool:
        # Without `free_text`, cutting cannot help, and `send` says what would.
        return self._free_text is None or self._filled(delivery) is not None

    async def send(self, delivery: Delivery) -> str | None:
        number = self._number(self.recipient(delivery))
        if (filled := self._filled(delivery)) is None:
            raise SendFailed(
                "permanent",
                "none of the channel's `templates` spells this text, within `longest_value` "
                "characters in a variable. Word the message as one does, or set `free_text`",
            )
        template, values = filled
        parameters = {"SignName": self.settings.sign_name, "TemplateCode": template.code}
        if values:
            parameters["TemplateParam"] = json_bytes(values).decode()
        answer = await self._call("SendSms", PhoneNumbers=number, OutId=delivery.id, **parameters)
        return str(answer.data.get("BizId") or "") or None

    async def look_up(self, delivery: Delivery) -> bool:
        now = datetime.now(UTC)
        began = now - timedelta(seconds=delivery.tried_ago or 0)
        address = self.recipient(delivery)
        if await self._record(delivery.id, address, began):
            return True
        require_settled(delivery)
        return False

    async def status(self, sent: Sent) -> Receipt | None:
        if not (address := sent.address or self.settings.to):
            return None
        record = await self._record(sent.delivery_id, address, sent.at, sent.provider_id)
        if record is None or (state := int(record["SendStatus"])) not in (_FAILED, _DELIVERED):
            return None
        code = str(record.get("ErrCode") or "")
        return aliyun_sms_events.receipt(sent.delivery_id, sent.provider_id, state == _DELIVERED, code)

    async def probe(self) -> None:
        answer = await self._call("GetSmsSign", SignName=self.settings.sign_name)
        if answer.data.get("SignStatus") != 1:
            raise SendFailed("permanent", f"the sign name {self.settings.sign_name!r} is not approved")

    async def quota_used(self, day: date) -> int:
        if self.settings.quota_timezone != "Asia/Shanghai":
            raise NotImplementedError("Aliyun counts by the days of China")
        answer = await self._call(
            "QuerySendStatistics",
            IsGlobe=2 if self.settings.international else 1,
            SignName=self.settings.sign_name,
            StartDate=f"{day:%Y%m%d}",
            EndDate=f"{day:%Y%m%d}",
            PageIndex=1,
            PageSize=50,
        )
        return sum(int(row["TotalCount"]) for row in answer.at("Data", "TargetList") or ())

    async def verify(self, callback: Callback) -> Ack:
        if (token := self.settings.callback_token) is None:
            raise Unauthentic("the channel has no `callback_token`")
        require_match(callback.query.get("token", ""), token.get_secret_value())
        aliyun_sms_events.require_recent(callback.body)
        return Ack.json({"code": 0, "msg": "ok"})

    async def parse(self, callback: Callback) -> list[Event]:
        return aliyun_sms_events.read(callback.body, self.settings.sign_name)

    def _filled(self, delivery: Delivery) -> tuple[Approved, dict[str, str]] | None:
        text, longest = _text_of(delivery), self.settings.longest_value
        for template in self._templates:
            if (values := template.values_for(text, longest)) is not None:
                return template, values
        whole = on_one_line(f"{delivery.message.title or ''} {text}")
        if self._free_text is None:
            return None
        room = _room_beside(self.settings.sign_name) - sum(map(len, self._free_text.words))
        fits = 0 < len(whole) <= min(longest, room)
        return (self._free_text, {self._free_text.variables[0]: whole}) if fits else None

    def _number(self, address: str) -> str:
        # Without its plus, a North American number reads as a mobile in China, and would reach a stranger.
        number = check_number(address)
        if number.startswith("+86") == self.settings.international:
            side = "outside" if self.settings.international else "in"
            raise SendFailed("permanent", f"this channel reaches only numbers {side} mainland China")
        return number.removeprefix("+86").removeprefix("+")

    async def _record(
        self, delivery_id: str, address: str, around: datetime, biz_id: str | None = None
    ) -> dict[str, Any] | None:
        """Records are filed by the day in China, and a send near midnight may fall on either."""
        days = {f"{(around + side * _LONGEST_SEND).astimezone(CHINA):%Y%m%d}" for side in (-1, 1)}
        today = f"{max(around, datetime.now(UTC)).astimezone(CHINA):%Y%m%d}"
        query = {"PhoneNumber": self._number(address), "PageSize": _PAGE} | (
            {"BizId": biz_id} if biz_id else {}
        )
        for day in sorted(day for day in days if day <= today):
            for page in range(1, _MOST_PAGES + 1):
                answer = await self._call("QuerySendDetails", SendDate=day, CurrentPage=page, **query)
                rows: list[dict[str, Any]] = answer.at("SmsSendDetailDTOs", "SmsSendDetailDTO") or []
                if found := next((row for row in rows if biz_id or row.get("OutId") == delivery_id), None):
                    return found
                if len(rows) < _PAGE:
                    break
            else:
                raise SendFailed("transient", "that number has too many records to search")
        return None

    async def _call(self, action: str, **parameters: object) -> HttpAnswer:
        settings, query = self.settings, canonical_query(parameters)
        headers = {
            "host": urlsplit(settings.base_url).netloc,
            "x-acs-action": action,
            "x-acs-version": "2017-05-25",
            "x-acs-date": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "x-acs-signature-nonce": secrets.token_hex(16),
            "x-acs-content-sha256": EMPTY_BODY_HASH,
        }
        if settings.security_token:
            headers["x-acs-security-token"] = settings.security_token.get_secret_value()
        secret = settings.access_key_secret.get_secret_value()
        headers["authorization"] = authorization(settings.access_key_id, secret, query, headers)
        # It can be used once, within minutes, if this request never arrives.
        settings.keep_secret(headers["authorization"].rpartition("=")[2])
        return await self.call("POST", f"/?{query}", headers=headers | {"accept": "application/json"})


def _text_of(delivery: Delivery) -> str:
    """Aliyun takes no link in a variable, so a question that can be answered by SMS goes without its own."""
    lines, reply = delivery.message.plain.splitlines(), delivery.reply
    if reply and reply.code and reply.url:
        lines = [line for line in lines if reply.url not in line]
    return on_one_line(" ".join(lines))


def _room_beside(sign_name: str) -> int:
    return _LONGEST_MESSAGE - len(f"【{sign_name}】")
