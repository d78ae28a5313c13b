# ruff: noqa: RUF001
"""Aliyun's Short Message Service, by its documentation. Signatures are checked by Alibaba's own SDK."""

import hashlib
import json
import re
import time
import zlib
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

from alibabacloud_openapi_util.client import Client

from reach_fabric.adapters.channels.aliyun_sms import AliyunSmsChannel
from reach_fabric.protocols.inbound import Callback
from reach_fabric.testing.contract import Response, StandIn

KEY_ID, SECRET, CALLBACK_TOKEN = "LTAIexample", "an-access-key-secret", "c2VjcmV0LWNhbGxiYWNr"
SIGN_NAME = "新闻编辑部"
APPROVED = {
    "SMS_1": "您的验证码是${code}，5分钟内有效。",
    "SMS_2": "通知：${content}",
    "SMS_3": "${name}，订单${order}已发货。",
    "SMS_4": "系统已恢复。",
}


def error(code, status=200):
    return Response({"Code": code, "Message": "No", "RequestId": "F655A8D5"}, status)


def ok(**fields):
    return Response({"Code": "OK", "Message": "OK", "RequestId": "F655A8D5", **fields})


def in_china(at, layout="%Y-%m-%d %H:%M:%S"):
    return datetime.fromtimestamp(at, ZoneInfo("Asia/Shanghai")).strftime(layout)


class AliyunSmsStandIn(StandIn):
    adapter = AliyunSmsChannel
    address = "+8613800138000"
    says_how_long = False

    def __init__(self, longest_value=480):
        # The contract's texts need an account that is allowed long variables.
        self.longest_value, self.records, self.nonces, self.sign_status = longest_value, {}, set(), 1

    def settings(self):
        return {
            "base_url": self.url,
            "access_key_id": KEY_ID,
            "access_key_secret": SECRET,
            "callback_token": CALLBACK_TOKEN,
            "sign_name": SIGN_NAME,
            "templates": {code: words.replace("$", "") for code, words in APPROVED.items()},
            "free_text": "SMS_2",
            "longest_value": self.longest_value,
        }

    def wrong_settings(self):
        return {"access_key_secret": SECRET[::-1]}

    def handle(self, request):
        headers, digest = request.headers, hashlib.sha256(request.body).hexdigest()
        # The SDK signs host, content-type and each x-acs header, of those that it is given.
        covered = {
            k: v for k, v in headers.items() if k in ("host", "content-type") or k.startswith("x-acs-")
        }
        signed = SimpleNamespace(
            pathname=request.path, method=request.method, query=request.query, headers=covered
        )
        expected = Client.get_authorization(signed, "ACS3-HMAC-SHA256", digest, KEY_ID, SECRET)
        if headers.get("authorization") != expected or headers["x-acs-content-sha256"] != digest:
            return error("SignatureDoesNotMatch", 400)
        if abs(datetime.fromisoformat(headers["x-acs-date"]).timestamp() - time.time()) > 900:
            return error("InvalidTimeStamp.Expired", 400)
        if (nonce := headers["x-acs-signature-nonce"]) in self.nonces:
            return error("SignatureNonceUsed", 400)
        self.nonces.add(nonce)
        if headers["x-acs-version"] != "2017-05-25":
            return error("InvalidVersion", 400)
        return getattr(self, f"_{headers['x-acs-action']}")(request.query)

    def _SendSms(self, query):
        words, values = APPROVED.get(query["TemplateCode"], ""), json.loads(query.get("TemplateParam", "{}"))
        shown = f"【{query['SignName']}】" + re.sub(
            r"\$\{(\w+)\}", lambda found: values.get(found[1], ""), words
        )
        broken = {
            "isv.MOBILE_NUMBER_ILLEGAL": not re.fullmatch(r"\d{8,15}", query["PhoneNumbers"]),
            "isv.SMS_SIGNATURE_ILLEGAL": query["SignName"] != SIGN_NAME,
            "isv.SMS_TEMPLATE_ILLEGAL": not words,
            "isv.TEMPLATE_MISSING_PARAMETERS": not all(map(values.get, re.findall(r"\$\{(\w+)\}", words))),
            "isv.PARAM_LENGTH_LIMIT": len(shown) > 500
            or any(len(value) > self.longest_value for value in values.values()),
            "isv.PARAM_NOT_SUPPORT_URL": any("://" in value for value in values.values()),
        }
        if code := next((code for code, is_broken in broken.items() if is_broken), None):
            return error(code)
        before = len(self.accepted)
        try:
            self.accept(shown)
        finally:
            if len(self.accepted) > before:
                biz_id = f"{900_000 + len(self.accepted)}^0"
                self.records[biz_id] = {
                    "PhoneNum": query["PhoneNumbers"],
                    "OutId": query.get("OutId"),
                    "Content": shown,
                    "SendDate": in_china(time.time()),
                    "SendStatus": 1,
                }
        return ok(BizId=biz_id)

    def _QuerySendDetails(self, query):
        size, page = int(query["PageSize"]), int(query["CurrentPage"])
        if not 1 <= size <= 50:
            return error("isv.INVALID_PARAMETERS")
        rows = [
            row
            for biz_id, row in self.records.items()
            if (row["PhoneNum"], row["SendDate"][:10].replace("-", ""), biz_id)
            == (query["PhoneNumber"], query["SendDate"], query.get("BizId", biz_id))
        ]
        listed = {"SmsSendDetailDTO": rows[(page - 1) * size : page * size]}
        return ok(TotalCount=len(rows), SmsSendDetailDTOs=listed)

    def _QuerySendStatistics(self, query):
        today = in_china(time.time(), "%Y%m%d")
        counts = query["IsGlobe"] == "1" and query["StartDate"] <= today <= query["EndDate"]
        rows = [{"SendDate": today, "TotalCount": len(self.accepted)}] if counts else []
        return ok(Data={"TotalSize": len(rows), "TargetList": rows})

    def _GetSmsSign(self, query):
        return ok(SignName=query["SignName"], SignStatus=self.sign_status)

    def throttled(self):
        return error("Throttling.User", 400)

    def errors(self):
        permanent = """isv.SMS_TEMPLATE_ILLEGAL isv.SMS_SIGNATURE_ILLEGAL isv.TEMPLATE_MISSING_PARAMETERS
            isv.INVALID_JSON_PARAM isv.INVALID_PARAMETERS isv.PARAM_LENGTH_LIMIT isv.PARAM_NOT_SUPPORT_URL
            isv.SMS_CONTENT_ILLEGAL isv.MOBILE_COUNT_OVER_LIMIT isp.RAM_PERMISSION_DENY isv.AMOUNT_NOT_ENOUGH
            isv.OUT_OF_SERVICE isv.PRODUCT_UNSUBSCRIBE isv.BLACK_KEY_CONTROL_LIMIT"""
        return [
            *((error(code), "permanent") for code in permanent.split()),
            (error("isp.SYSTEM_ERROR"), "transient"),
            (error("isv.BUSINESS_LIMIT_CONTROL"), "transient"),
            (error("SignatureNonceUsed", 400), "transient"),
            (error("ServiceUnavailable", 503), "transient"),
            (error("isv.DAY_LIMIT_CONTROL"), "throttled"),
            (error("isv.MONTH_LIMIT_CONTROL"), "throttled"),
            (error("isv.MOBILE_NUMBER_ILLEGAL"), "refused"),
            (error("isv.MOBILE_NUMBER_ILLEGAL", 400), "refused"),
        ]

    def deliver(self, provider_id):
        self.records[provider_id].update(SendStatus=3, ErrCode="DELIVERED")

    def lose(self, provider_id, code="MOBILE_NOT_ON_SERVICE"):
        self.records[provider_id].update(SendStatus=2, ErrCode=code)

    def push(self, *entries):
        url = f"{self.callback_url}?token={CALLBACK_TOKEN}"
        return Callback({"content-type": "application/json"}, json.dumps(entries).encode(), url)

    def report(self, provider_id, at=None):
        row, when = self.records[provider_id], in_china(at or time.time())
        return self.push(
            {"phone_number": row["PhoneNum"], "send_time": when, "report_time": when, "sms_size": "1"}
            | {"success": row["SendStatus"] == 3, "err_code": row["ErrCode"], "err_msg": ""}
            | {"biz_id": provider_id, "out_id": row["OutId"]}
        )

    def receipt(self, provider_id, at):
        self.deliver(provider_id)
        return self.report(provider_id, at)

    def written(self, text, at):
        entry = {"phone_number": self.address.removeprefix("+86"), "content": text, "dest_code": "1234"}
        return entry | {"send_time": in_china(at), "sequence_id": zlib.crc32(text.encode())}

    def reply(self, text, at):
        return self.push(self.written(text, at))

    def forged(self, callback):
        tails = ("", "?token=", f"?token={CALLBACK_TOKEN[:-1]}", f"?token={SECRET}")
        return [replace(callback, url=self.callback_url + tail) for tail in tails]
