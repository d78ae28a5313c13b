"""JPush's push and report APIs, by their documentation."""

import base64
import json
import uuid
from dataclasses import replace

from reach_fabric.adapters.channels.jpush import JPushChannel
from reach_fabric.protocols.inbound import Callback
from reach_fabric.testing.contract import Response, StandIn

APP_KEY, SECRET = "0123456789abcdef01234567", "76543210fedcba9876543210"
LOGIN = "Basic " + base64.b64encode(f"{APP_KEY}:{SECRET}".encode()).decode()
LIMITS = {"x-rate-limit-quota": "600", "x-rate-limit-remaining": "0", "x-rate-limit-reset": "7"}
KEYS = {
    "android": {"alert", "title", "builder_id", "priority", "category", "style", "extras", "intent"},
    "ios": {"alert", "sound", "badge", "content-available", "mutable-content", "category", "extras"},
}


def error(code, status=400):
    return Response({"error": {"code": code, "message": "No"}}, status, LIMITS)


def size_of(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


class JPushStandIn(StandIn):
    adapter = JPushChannel
    address = "1507bfd3a7c568d4761"
    signs_time = False

    def __init__(self):
        self.cids, self.arrivals, self.reports_work = {}, {}, True

    def settings(self):
        urls = {"base_url": self.url, "report_url": f"{self.url}/report"}
        return urls | {"app_key": APP_KEY, "master_secret": SECRET}

    def wrong_settings(self):
        return {"master_secret": SECRET[::-1]}

    def handle(self, request):
        if request.headers.get("authorization") != LOGIN:
            return error(3001 if request.path.startswith("/report") else 1004, 401)
        if request.path == "/v3/push/cid":
            count = int(request.query["count"])
            assert 1 <= count <= 1000
            issued = [f"{APP_KEY}-{uuid.uuid4()}" for _ in range(count)]
            self.cids |= dict.fromkeys(issued)
            return Response({"cidlist": issued})
        if request.path == "/report/v3/received/detail":
            ids = request.query["msg_ids"].split(",")
            assert len(ids) <= 100
            counts = {"jpush_received": None, "android_pns_sent": 1, "ios_apns_received": None}
            rows = [{"msg_id": each, **counts, **self.arrivals.get(each, {})} for each in ids]
            return Response(rows) if self.reports_work else error(10, 500)
        assert (request.method, request.path) == ("POST", "/v3/push")
        return self._push(request.json)

    def _push(self, push):
        notification, cid = push["notification"], push.get("cid")
        assert push["audience"] != "all", "a broadcast"
        [targets] = push["audience"].values()
        broken = {
            1003: (cid and cid not in self.cids) or push["options"]["time_to_live"] > 864_000,
            1009: any(notification[platform].keys() - keys for platform, keys in KEYS.items()),
            1005: size_of(notification["ios"]) + len('"ios":') > 2000
            or size_of(notification["android"]) > 4000,
            1011: any("gone" in target for target in targets),
        }
        if code := next((code for code, is_broken in broken.items() if is_broken), None):
            return error(code)
        if msg_id := self.cids.get(cid):
            return Response({"sendno": "0", "msg_id": msg_id})
        android, before = notification["android"], len(self.accepted)
        try:
            self.accept(f"{android.get('title', '')}\n{android['alert']}", key=cid)
        finally:
            msg_id = 18_100_000_000_000_000 + len(self.accepted)
            if cid and len(self.accepted) > before:
                self.cids[cid] = msg_id
        return Response({"sendno": "0", "msg_id": str(msg_id)}, headers=LIMITS)

    def throttled(self):
        return error(2002, 429)

    def errors(self):
        return [
            *((error(code), "permanent") for code in (1002, 1003, 1005, 1008, 1009, 1012)),
            *((error(code, 403), "permanent") for code in (2003, 2004, 2006, 2007)),
            (error(1001, 405), "permanent"),
            (error(1004, 401), "permanent"),
            (error(1020, 404), "permanent"),
            (error(1011), "refused"),
            (error(1000, 500), "transient"),
            (error(1030, 503), "transient"),
            (error(2005, 403), "transient"),
            (Response({}), "unknown"),
        ]

    def deliver(self, provider_id, count="jpush_received"):
        self.arrivals[provider_id] = {count: 1}

    def lose(self, provider_id):
        """JPush has no word for it: the count just stays empty."""

    def report(self, *provider_ids):
        body = json.dumps([{"msgid": each, "registration_id": self.address} for each in provider_ids])
        return Callback({"authorization": LOGIN}, body.encode(), self.callback_url)

    def receipt(self, provider_id, at):
        self.deliver(provider_id)
        return self.report(provider_id)

    def forged(self, callback):
        logins = ("", "Basic " + base64.b64encode(f"{APP_KEY}:".encode()).decode())
        return [replace(callback, headers={"authorization": login}) for login in logins]
