"""Twilio's Messages API, by its documentation. Callbacks are signed by Twilio's own SDK."""

import base64
import hashlib
import re
import time
from dataclasses import replace
from email.utils import formatdate
from urllib.parse import urlencode

from twilio.request_validator import RequestValidator

from reach_fabric.adapters.channels.twilio import TwilioChannel
from reach_fabric.protocols.inbound import Callback
from reach_fabric.testing.contract import Response, StandIn

SID, TOKEN, SENDER = "AC" + "0123456789abcdef" * 2, "9f86d081884c7d659a2feaa0c55ad015", "+14155550100"
ROOT = f"/2010-04-01/Accounts/{SID}"


def error(code, status=400):
    more_info = f"https://www.twilio.com/docs/errors/{code}"
    return Response({"code": code, "message": "No", "more_info": more_info, "status": status}, status)


def signed(url, fields, key=TOKEN, algorithm=None):
    headers = {
        "content-type": "application/x-www-form-urlencoded",
        "x-twilio-signature": RequestValidator(key).compute_signature(url, fields, algorithm),
    }
    if algorithm:
        headers["x-twilio-webhooks-signature-settings"] = f"key=webhooks_sharedkey_1,algorithm={algorithm}"
    return Callback(headers, urlencode(fields).encode(), url)


class TwilioStandIn(StandIn):
    adapter = TwilioChannel
    address = "+14155550123"
    says_how_long = signs_time = False

    def __init__(self):
        self.messages, self.status_urls, self.account_status = {}, {}, "active"

    def settings(self):
        return {"base_url": self.url, "account_sid": SID, "auth_token": TOKEN, "sender": SENDER}

    def wrong_settings(self):
        return {"auth_token": TOKEN[::-1]}

    def handle(self, request):
        if (
            request.headers.get("authorization")
            != "Basic " + base64.b64encode(f"{SID}:{TOKEN}".encode()).decode()
        ):
            return error(20003, 401)
        path, query = request.path.removeprefix(ROOT), request.query
        if (request.method, path) == ("POST", "/Messages.json"):
            return self._create(request)
        if path == "/Messages.json":
            found = [each for each in reversed(self.messages.values()) if each["to"] == query["To"]]
            page = {"messages": found[: int(query.get("PageSize", 50))]}
            return Response(page, headers={"date": formatdate(usegmt=True)})
        if found := self.messages.get(path.removeprefix("/Messages/").removesuffix(".json")):
            return Response(found)
        if path == ".json":
            return Response({"sid": SID, "auth_token": TOKEN, "status": self.account_status})
        if path == "/Usage/Records.json" and query["Category"] == "sms-outbound":
            is_today = query["StartDate"] <= time.strftime("%Y-%m-%d", time.gmtime()) <= query["EndDate"]
            return Response({"usage_records": [{"count": str(len(self.accepted) * is_today)}]})
        return error(20404, 404)

    def _create(self, request):
        is_form = request.headers["content-type"].startswith("application/x-www-form-urlencoded")
        form = request.form if is_form else {}
        broken = {
            21211: not re.fullmatch(r"\+[1-9]\d{6,14}", form.get("To", "")),
            21603: not (form.get("From") or form.get("MessagingServiceSid")),
            21212: form.get("From", "").startswith("MG"),
            21602: not form.get("Body"),
            21617: len(form.get("Body", "").encode("utf-16-le")) > 2 * 1600,
            21609: not re.match(r"https?://[^/_]+/", form.get("StatusCallback", "https://none/")),
        }
        if code := next((code for code, is_broken in broken.items() if is_broken), None):
            return error(code)
        before = len(self.accepted)
        try:
            self.accept(form["Body"])
        finally:
            # It is on record even if the answer is lost.
            if len(self.accepted) > before:
                sid = f"SM{len(self.accepted):032x}"
                self._keep(sid, form["To"], form["Body"], "queued", time.time())
                self.status_urls[sid] = form.get("StatusCallback")
        return Response(self.messages[sid], 201)

    def _keep(self, sid, to, body, status, at):
        fields = {"sid": sid, "to": to, "body": body, "status": status, "error_code": None}
        self.messages.setdefault(sid, fields | {"date_created": formatdate(at).replace("-0000", "+0000")})

    def throttled(self):
        return error(20429, 429)

    def errors(self):
        return [
            *((error(code), "refused") for code in (21610, 21211, 21614)),
            *((error(code), "permanent") for code in (21602, 21617, 21408, 21612, 21606, 21608)),
            (error(20003, 401), "permanent"),
            (error(21611), "throttled"),
            (error(20500, 500), "transient"),
            (error(20503, 503), "transient"),
            (Response({"type": "about:blank", "title": "No", "status": 400, "code": 21610}, 400), "refused"),
            (Response({}, 201), "unknown"),
        ]

    def deliver(self, provider_id):
        self.messages[provider_id]["status"] = "delivered"

    def lose(self, provider_id, code=30003):
        self.messages[provider_id].update(status="undelivered", error_code=code)

    def report(self, provider_id):
        """The status callback for the state that the message is in."""
        message = self.messages[provider_id]
        fields = {"AccountSid": SID, "MessageSid": provider_id, "From": SENDER, "To": message["to"]}
        fields |= {"MessageStatus": message["status"], "SmsStatus": message["status"]}
        if message["error_code"]:
            fields["ErrorCode"] = str(message["error_code"])
        return signed(self.status_urls[provider_id], fields)

    def receipt(self, provider_id, at):
        self.deliver(provider_id)
        return self.report(provider_id)

    def reply(self, text, at, **more):
        sid = "SM" + hashlib.sha256(text.encode()).hexdigest()[:32]
        self._keep(sid, SENDER, text, "received", at)
        fields = {
            "AccountSid": SID,
            "MessageSid": sid,
            "SmsStatus": "received",
            "NumMedia": "0",
            "ToCity": "",
        }
        return signed(self.callback_url, fields | {"From": self.address, "To": SENDER, "Body": text, **more})

    def forged(self, callback):
        return [
            *super().forged(callback),
            replace(callback, url=f"{self.callback_url}?delivery=another"),
            signed(callback.url, callback.form, key="a guess"),
            signed(callback.url, callback.form, key="", algorithm="HMAC_SHA256"),
        ]
