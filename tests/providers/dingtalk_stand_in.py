"""DingTalk's documented rules."""

import base64
import hashlib
import hmac
import json
import time
from dataclasses import replace

from reach_fabric.adapters.channels.dingtalk import DingTalkNotice, DingTalkRobot
from reach_fabric.protocols.inbound import Callback
from reach_fabric.testing.contract import Response
from tests.providers.workchat import Paced, Shown

ROBOT_TOKEN, ROBOT_SECRET, APP_SECRET = "robot-access-token", "SEC-of-the-robot", "secret-of-the-app"
BAN = Response({"status": 1111, "wait": 5, "source": "x5", "punish": "deny"})


def error(code, words="error", **more):
    return Response({"errcode": code, "errmsg": words, **more})


def errors(**kinds):
    return [(error(code), kind) for kind, codes in kinds.items() for code in codes]


def sign(secret, timestamp):
    mac = hmac.new(secret.encode(), f"{timestamp}\n{secret}".encode(), hashlib.sha256)
    return base64.b64encode(mac.digest()).decode()


def shown(message):
    """None if it is malformed."""
    match message:
        case {"msgtype": "text", "text": {"content": str(text)}} if text:
            return text
        case {"msgtype": "markdown", "markdown": {"title": str(title), "text": str(text)}} if title and text:
            return Shown(text).text


class Robot(Paced):
    adapter, type = DingTalkRobot, "dingtalk_robot"
    mention = "manager4220"
    secret, keyword = ROBOT_SECRET, None

    def settings(self):
        return {"url": f"{self.url}/robot/send?access_token={ROBOT_TOKEN}", "secret": self.secret}

    def wrong_settings(self):
        return {"secret": "SEC-of-another-robot"}

    def handle(self, request):
        query = request.query
        if (request.method, request.path, query.get("access_token")) != ("POST", "/robot/send", ROBOT_TOKEN):
            return error(400101, "token is not exist")
        if self.secret and abs(int(query.get("timestamp", 0)) / 1000 - time.time()) > 3600:
            return error(310000, "invalid timestamp")
        if self.secret and query.get("sign") != sign(self.secret, query["timestamp"]):
            return error(310000, "sign not match")
        if not request.headers["content-type"].startswith("application/json"):
            return error(43004)
        if len(request.body) > 20_000:
            return error(460101, "message too long")
        if self.is_over("robot", (20, 60)):
            return self.throttled()
        at, key = request.json.get("at", {}), request.json.get("msgUuid")
        pings = [*at.get("atUserIds", ()), *at.get("atMobiles", ())]
        if (text := shown(request.json)) is None or len(pings) > 50:
            return error(40035)
        if self.keyword and self.keyword not in text:
            return error(310000, "keywords not in content")
        if not (key and any(earlier.key == key for earlier in self.accepted)):
            named = [name for name in pings if f"@{name}" in text]
            self.accept(text, pings=named + ["all"] * at.get("isAtAll", False), key=key)
        return error("0", "ok")

    def throttled(self):
        return error(410100, "send too fast")

    def errors(self):
        permanent = [310000, 40035, 43004, 400101, 400102, 400105, 400106, 460101, *range(430101, 430105)]
        documented = errors(
            transient=[-1], throttled=[410100, 130101, 90002], permanent=permanent, refused=[400013]
        )
        return [*documented, (BAN, "throttled")]


class Notice(Paced):
    adapter, type = DingTalkNotice, "dingtalk_notice"
    address = "manager4220"
    says_how_long = False

    def __init__(self):
        super().__init__()
        self.results = {}

    def settings(self):
        return {
            "base_url": self.url,
            "app_key": "ding1",
            "app_secret": APP_SECRET,
            "agent_id": 836,
            "robot": True,
        }

    def wrong_settings(self):
        return {"app_secret": "secret-of-another-app"}

    def handle(self, request):
        if (request.method, request.path) == ("GET", "/gettoken"):
            if request.query != {"appkey": "ding1", "appsecret": APP_SECRET}:
                return error(40089, "invalid appkey or appsecret")
            return error(0, "ok", access_token=self.issue_token(), expires_in=7200)
        if request.query.get("access_token") not in self.tokens:
            return error(88, "ding talk error", sub_code="40014", sub_msg="illegal access_token")
        match request.method, request.path.removeprefix("/topapi/message/corpconversation"):
            case "GET", "/auth/scopes":
                return error(0, "ok")
            case "POST", "/asyncsend_v2" if request.json["agent_id"] == 836:
                return self.queue(request.json)
            case "POST", "/getsendresult" if request.json["agent_id"] == 836:
                return error(0, "ok", send_result=self.results[request.json["task_id"]])
        return error(40056, "invalid agentid")

    def queue(self, body):
        """Whatever becomes of it, the answer is a success."""
        content = json.dumps(body["msg"], ensure_ascii=False, separators=(",", ":"))
        if len(content.encode()) > 2048 or (text := shown(body["msg"])) is None:
            return error(40035)
        user, result, task = body["userid_list"], {}, 256271667526 + len(self.results)
        if user != self.address:
            result = {"invalid_user_id_list": user.split(",")}
        elif any(earlier.key == content for earlier in self.accepted):
            result = self.forbidden("143106")
        elif self.is_over(user, (500, 86400)):
            result = self.forbidden("143105")
        else:
            self.accept(text, key=content)
        self.results[task] = {
            "read_user_id_list": [],
            "unread_user_id_list": [],
            "forbidden_list": [],
            **result,
        }
        return Response({"errcode": 0, "task_id": task, "request_id": "4jzllmte0wau"})

    def forbidden(self, code):
        return {"forbidden_list": [{"code": code, "count": 1, "userid": self.address}]}

    def deliver(self, provider_id):
        self.results[int(provider_id)]["unread_user_id_list"] = [self.address]

    def throttled(self):
        return error(90002)

    def errors(self):
        throttled = [90002, 143103, 143104, 143203, 143204]
        documented = errors(transient=[-1], throttled=throttled, permanent=[40035, 1430000, 1430002, 1430004])
        return [*documented, (BAN, "throttled"), (error(88, sub_code="60011"), "permanent")]

    def reply(self, text, at):
        timestamp = str(int(at * 1000))
        body = {
            "msgId": f"msg{hashlib.sha1(text.encode()).hexdigest()}==",
            "msgtype": "text",
            "text": {"content": f" {text}"},
            "senderStaffId": self.address,
            "senderCorpId": "ding9f50",
            "chatbotCorpId": "ding9f50",
            "conversationType": "1",
            "createAt": int(timestamp),
        }
        headers = {"timestamp": timestamp, "sign": sign(APP_SECRET, timestamp)}
        return Callback(headers, json.dumps(body).encode(), self.callback_url)

    def forged(self, callback):
        """A changed body passes the signature. The nonce stops that one."""
        timestamp = callback.headers["timestamp"]
        return [
            replace(callback, headers={**callback.headers, "timestamp": str(int(timestamp) + 1)}),
            replace(callback, headers={"timestamp": timestamp, "sign": sign("a guess", timestamp)}),
        ]
