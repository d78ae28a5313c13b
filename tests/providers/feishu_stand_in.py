"""Feishu's documented rules."""

import base64
import hashlib
import hmac
import json
import os
import re
import time

from reach_fabric.adapters.channels.feishu import FeishuApp, FeishuBot
from reach_fabric.protocols.inbound import Callback
from reach_fabric.testing.contract import Response
from tests.providers.workchat import Paced, Shown, encrypt

HOOK, BOT_SECRET = "/open-apis/bot/v2/hook/9b2f1c7e-hook", "secret-of-the-bot"
APP, APP_SECRET, TOKEN, ENCRYPT_KEY = (
    "cli_a5fb",
    "secret-of-the-app",
    "verification-token",
    "key-of-the-events",
)
IDS = {"open_id": "ou_7d8a", "union_id": "on_8ed6", "user_id": "e33ggbyz"}
KNOWN = {**IDS, "email": "ann@example.com", "chat_id": "oc_5ad1"}
_TEXT_PING, _CARD_PING = (
    re.compile(r'<at\s+user_id\s*=\s*"([^"]*)"'),
    re.compile(r"<at\s+ids?\s*=\s*([^\s>]+)"),
)
_TEXT_MARKUP = re.compile(r"</?(?:[bius]|at\b[^>]*)>|\[[^\]]*\]\([^)]*\)")


def error(code, status=400, **more):
    return Response({"code": code, "msg": "error" if code else "success", **more}, status)


def errors(status, **kinds):
    return [(error(code, status), kind) for kind, codes in kinds.items() for code in codes]


def read(kind, content):
    """The arguments of `accept`, or None for a card that cannot be made."""
    if kind == "text":
        return {"text": _TEXT_MARKUP.sub("", content["text"]), "pings": _TEXT_PING.findall(content["text"])}
    elements = content["body"]["elements"]
    markdown = [element["content"] for element in elements if element["tag"] == "markdown"]
    parts = [Shown(each) for each in markdown]
    if content["schema"] != "2.0" or any(
        "img" in part.tags or part.tags.count("table") > 4 for part in parts
    ):
        return None
    title = content["header"]["title"]["content"] if "header" in content else ""
    return {
        "text": "\n".join([title, *(part.text for part in parts)]),
        "pings": _CARD_PING.findall("\n".join([title, *markdown])),
        "buttons": [each["behaviors"][0]["value"]["data"] for each in elements if each["tag"] == "button"],
    }


class Bot(Paced):
    adapter, type = FeishuBot, "feishu_bot"
    mention = "ou_7d8a"
    says_how_long = False
    secret, keyword = BOT_SECRET, None

    def settings(self):
        return {"url": self.url + HOOK, "secret": self.secret}

    def wrong_settings(self):
        return {"secret": "secret-of-another-bot"}

    def handle(self, request):
        if (request.method, request.path) != ("POST", HOOK):
            return error(19001, 200)
        body = request.json
        if len(request.body) > 20 * 1024:
            return error(9499)
        if self.secret:
            mac = hmac.new(f"{body.get('timestamp')}\n{self.secret}".encode(), digestmod=hashlib.sha256)
            if (
                body.get("sign") != base64.b64encode(mac.digest()).decode()
                or abs(int(body["timestamp"]) - time.time()) > 3600
            ):
                return error(19021, 200)
        if self.is_over("bot", (100, 60), (5, 1)):
            return self.throttled()
        if not (seen := read(body["msg_type"], body["content" if body["msg_type"] == "text" else "card"])):
            return error(11246, 200)
        if self.keyword and self.keyword not in seen["text"]:
            return error(19024, 200)
        self.accept(**seen)
        return error(0, 200, StatusCode=0, data={})

    def throttled(self):
        return error(11232, 200)

    def errors(self):
        return errors(200, throttled=[11232], permanent=[9499, 19021, 19022, 19024])


class Application(Paced):
    adapter, type = FeishuApp, "feishu_app"
    address, mention = IDS["open_id"], "ou_9c3b"

    def __init__(self):
        super().__init__()
        self.read, self.withdrawn = set(), set()

    def settings(self):
        keys = {"app_secret": APP_SECRET, "verification_token": TOKEN, "encrypt_key": ENCRYPT_KEY}
        return {"base_url": self.url, "app_id": APP, **keys}

    def wrong_settings(self):
        return {"app_secret": "secret-of-another-app"}

    def handle(self, request):
        if request.path == "/open-apis/auth/v3/tenant_access_token/internal":
            if request.json != {"app_id": APP, "app_secret": APP_SECRET}:
                return error(10014, 200)
            return error(0, 200, tenant_access_token=self.issue_token(), expire=7200)
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return error(99991663)
        match request.method, *request.path.split("/")[2:]:
            case "GET", "bot", "v3", "info":
                return error(0, 200, bot={"activate_status": 2})
            case "POST", "im", "v1", "messages":
                if KNOWN.get(request.query["receive_id_type"]) != request.json["receive_id"]:
                    return error(230034)
                return self.create(request, request.json["msg_type"])
            case "POST", "im", "v1", "messages", parent, "reply":
                if parent in self.withdrawn:
                    return error(230011)
                return self.create(request, request.json["msg_type"], thread=parent)
            case "PUT" | "PATCH", "im", "v1", "messages", message_id:
                return self.change(request, message_id.removeprefix("om_"))
            case "GET", "im", "v1", "messages", message_id, "read_users" if "user_id_type" in request.query:
                items = [{"user_id": self.address}] * (message_id in self.read)
                return error(0, 200, data={"items": items, "has_more": False})
        return Response("404 page not found", 404)

    def create(self, request, kind, **more):
        key = request.json.get("uuid")
        if len(key or "") > 50 or not isinstance(request.json["content"], str):
            return error(230001)
        if len(request.body) > (150 if kind == "text" else 30) * 1024:
            return error(230025)
        if self.is_over(request.json.get("receive_id"), (5, 1)):
            return error(230020)
        if not (seen := read(kind, json.loads(request.json["content"]))):
            return error(230099)
        first = next((earlier.id for earlier in self.accepted if key and earlier.key == key), None)
        return error(0, 200, data={"message_id": f"om_{first or self.accept(**seen, key=key, **more)}"})

    def change(self, request, number):
        sent = self.accepted[int(number) - 1].request.json
        if sent["msg_type"] != {"PUT": "text", "PATCH": "interactive"}[request.method]:
            return error(230054)
        if request.method == "PUT" and sum(each.replaces == number for each in self.accepted) >= 20:
            return error(230072)
        if request.method == "PATCH" and not all(
            json.loads(card["content"]).get("config", {}).get("update_multi") for card in (sent, request.json)
        ):
            return error(230001)
        return self.create(request, sent["msg_type"], replaces=number)

    def deliver(self, provider_id):
        self.read.add(provider_id)

    def throttled(self):
        return Response(
            {"code": 99991400, "msg": "request trigger frequency limit"}, 429, {"x-ogw-ratelimit-reset": "7"}
        )

    def errors(self):
        return errors(
            400,
            unknown=[230049],
            throttled=[230020, 99991400],
            permanent=[230001, 230006, 230018, 230022, 230025, 230027, 230028, 230035, 230038, 230099],
            refused=[230053, 230013, 230029, 230034, 230002, 232009],
        )

    def sealed(self, fields):
        iv, key = os.urandom(16), hashlib.sha256(ENCRYPT_KEY.encode()).digest()
        encrypted = base64.b64encode(iv + encrypt(key, iv, json.dumps(fields).encode(), 16))
        return json.dumps({"encrypt": encrypted.decode()}).encode()

    def challenge(self, word, token=TOKEN):
        return Callback(
            {},
            self.sealed({"challenge": word, "token": token, "type": "url_verification"}),
            self.callback_url,
        )

    def event(self, kind, event, at, per_second=1000, app=APP):
        header = {"event_id": os.urandom(16).hex(), "event_type": kind, "token": TOKEN, "app_id": app}
        body = self.sealed(
            {"schema": "2.0", "header": header | {"create_time": str(int(at * per_second))}, "event": event}
        )
        timestamp, nonce = str(int(at)), "1402716"
        signature = hashlib.sha256((timestamp + nonce + ENCRYPT_KEY).encode() + body).hexdigest()
        headers = {
            "x-lark-request-timestamp": timestamp,
            "x-lark-request-nonce": nonce,
            "x-lark-signature": signature,
        }
        return Callback(headers, body, self.callback_url)

    def reply(self, text, at, sender_type="user", app=APP, **changes):
        message = {
            "message_id": f"om_{hashlib.sha1(text.encode()).hexdigest()}",
            "chat_type": "p2p",
            "message_type": "text",
            "content": json.dumps({"text": text}),
        }
        event = {"sender": {"sender_id": IDS, "sender_type": sender_type}, "message": message | changes}
        return self.event("im.message.receive_v1", event, at, app=app)

    def press(self, data, at):
        event = {"operator": IDS, "token": "c-295e", "action": {"tag": "button", "value": {"data": data}}}
        return self.event("card.action.trigger", event, at, per_second=1_000_000)

    def receipt(self, provider_id, at):
        event = {"reader": {"reader_id": IDS}, "message_id_list": [provider_id]}
        return self.event("im.message.message_read_v1", event, at)
