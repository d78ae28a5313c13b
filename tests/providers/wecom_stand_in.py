"""WeCom's documented rules."""

import base64
import hashlib
import os
import re
import struct
import time
import zlib
from dataclasses import replace
from urllib.parse import urlencode

from reach_fabric.adapters.channels.wecom import WeComApp, WeComRobot
from reach_fabric.protocols.inbound import Callback
from reach_fabric.testing.contract import Response
from tests.providers.workchat import Paced, Shown, encrypt

KEY, SECRET = "693a91f6-7aoc-4bc4-97a0", "secret-of-the-app"
# Those of the published vector.
CORP, AGENT, TOKEN, AES_KEY = (
    "wx5823bf96d3bd56c7",
    218,
    "QDG6eK",
    "jWmYm7qr5nMoAUwZRjGtBxmz3KA1tkAj3ykkR6q2B2C",
)
_PING, _ANCHOR = re.compile(r"<@([^>]+)>"), re.compile(r"<a\s+href=[^>]*>(.*?)</a>")


def error(code, words="error", **more):
    return Response({"errcode": code, "errmsg": words, **more})


def errors(**kinds):
    return [(error(code), kind) for kind, codes in kinds.items() for code in codes]


class Robot(Paced):
    adapter, type = WeComRobot, "wecom_robot"
    mention = "wangqing"

    def settings(self):
        return {"url": f"{self.url}/cgi-bin/webhook/send?key={KEY}"}

    def wrong_settings(self):
        return {"url": f"{self.url}/cgi-bin/webhook/send?key=another-robot"}

    def handle(self, request):
        if (request.method, request.path, request.query) != ("POST", "/cgi-bin/webhook/send", {"key": KEY}):
            return error(93000, "invalid webhook url")
        kind = request.json["msgtype"]
        content = (part := request.json[kind])["content"]
        if not content:
            return error(44004, "empty content")
        if len(content.encode()) > {"text": 2048, "markdown": 4096, "markdown_v2": 4096}[kind]:
            return error(40058, "content exceed max length")
        if self.is_over("robot", (20, 60)):
            return self.throttled()
        pings = [] if kind == "markdown_v2" else _PING.findall(content)
        if kind == "text":
            pings += part.get("mentioned_list", []) + part.get("mentioned_mobile_list", [])
        shown = content if kind == "text" else Shown(content).text
        self.accept(shown, pings=[name.removeprefix("@") for name in pings])
        return error(0, "ok")

    def throttled(self):
        return error(45009, "api freq out of limit")

    def errors(self):
        return errors(transient=[-1], throttled=[45009, 45033], permanent=[40008, 40058, 44004, 93000, 93004])


class Application(Paced):
    adapter, type = WeComApp, "wecom_app"
    address = "ZhangSan"

    def settings(self):
        keys = {"secret": SECRET, "token": TOKEN, "aes_key": AES_KEY}
        return {"base_url": self.url, "corp_id": CORP, "agent_id": AGENT, **keys}

    def wrong_settings(self):
        return {"secret": "secret-of-another-app"}

    def handle(self, request):
        if (request.method, request.path) == ("GET", "/cgi-bin/gettoken"):
            if request.query != {"corpid": CORP, "corpsecret": SECRET}:
                return error(40001, "invalid credential")
            return error(0, "ok", access_token=self.issue_token(), expires_in=7200)
        if request.query.get("access_token") not in self.tokens:
            return error(42001, "access_token expired")
        match request.method, request.path:
            case "GET", "/cgi-bin/agent/get" if request.query["agentid"] == str(AGENT):
                return error(0, "ok", agentid=AGENT)
            case "POST", "/cgi-bin/message/send" if request.json["agentid"] == AGENT:
                return self.send_message(request.json, request.body.decode())
        return error(40056, "invalid agentid")

    def send_message(self, body, raw):
        user, kind, buttons = body["touser"], body["msgtype"], []
        if user not in (self.address, "@all"):
            return error(81013, "user & party & tag all invalid", invaliduser=user.lower())
        if body.get("duplicate_check_interval", 1800) > 4 * 3600:
            return error(40058)
        if kind == "template_card":
            card = body[kind]
            buttons, tasks = (
                card["button_list"],
                [earlier.request.json.get(kind, {}).get("task_id") for earlier in self.accepted],
            )
            if card["task_id"] in tasks or not re.fullmatch(r"[\w@-]{1,128}", card["task_id"]):
                return error(42014, "taskid has existed or empty or exceed max len")
            if (
                card["card_type"] != "button_interaction"
                or not card["main_title"]["title"]
                or len(buttons) > 6
            ):
                return error(40058)
            lines = [
                card["main_title"]["title"][:36],
                card["main_title"]["desc"][:44],
                card["sub_title_text"][:160],
            ]
            text = "\n".join([*lines, *(button["text"][:10] for button in buttons)])
        else:
            # What is too long is cut, with no error.
            content = body[kind]["content"].encode()[:2048].decode(errors="ignore")
            text = _ANCHOR.sub(r"\1", content) if kind == "text" else Shown(content).text
        key = raw if body.get("enable_duplicate_check") else None
        is_repeat = key and any(earlier.key == key for earlier in self.accepted)
        if not (is_repeat or self.is_over(user, (30, 60), (1000, 3600))):
            self.accept(
                text, pings=["all"] * (user == "@all"), buttons=[each["key"] for each in buttons], key=key
            )
        return error(0, "ok", invaliduser="", unlicenseduser="", msgid=f"msg{len(self.requests)}")

    def throttled(self):
        return error(45009, "api freq out of limit")

    def errors(self):
        permanent = [40001, 40013, 40056, 41001, 48002, 301002, 60020, 40008, 40058, 44004, 45002]
        return [
            *errors(transient=[-1], throttled=[45009, 45033], permanent=permanent, refused=[81013, 40003]),
            (error(0, "ok", invaliduser="zhangsan"), "refused"),
            (error(0, "ok", unlicenseduser="zhangsan"), "permanent"),
            (error(81013, unlicenseduser="zhangsan"), "permanent"),
        ]

    def sealed(self, message, at, corp=CORP):
        key, nonce, timestamp = base64.b64decode(AES_KEY + "="), "1372623149", str(int(at))
        plain = os.urandom(16) + struct.pack(">I", len(message)) + message + corp.encode()
        encrypted = base64.b64encode(encrypt(key, key[:16], plain, 32)).decode()
        signature = hashlib.sha1("".join(sorted((TOKEN, timestamp, nonce, encrypted))).encode()).hexdigest()
        return encrypted, {"msg_signature": signature, "timestamp": timestamp, "nonce": nonce}

    def posted(self, at, corp=CORP, **fields):
        fields = {
            "ToUserName": CORP,
            "FromUserName": self.address,
            "CreateTime": int(at),
            "AgentID": AGENT,
        } | fields
        message = "".join(f"<{name}><![CDATA[{value}]]></{name}>" for name, value in fields.items())
        encrypted, query = self.sealed(f"<xml>{message}</xml>".encode(), at, corp)
        body = f"<xml><ToUserName>{CORP}</ToUserName><Encrypt><![CDATA[{encrypted}]]></Encrypt></xml>"
        return Callback({}, body.encode(), f"{self.callback_url}?{urlencode(query)}")

    def challenge(self, word, age=0):
        encrypted, query = self.sealed(word.encode(), time.time() - age)
        return Callback({}, b"", f"{self.callback_url}?{urlencode(query | {'echostr': encrypted})}", "GET")

    def reply(self, text, at, **changes):
        return self.posted(at, MsgType="text", Content=text, MsgId=zlib.crc32(text.encode()), **changes)

    def press(self, data, at):
        return self.posted(at, MsgType="event", Event="template_card_event", EventKey=data, TaskId="task")

    def forged(self, callback):
        other = self.reply("something else", int(callback.query["timestamp"]))
        later = callback.query | {"timestamp": int(callback.query["timestamp"]) + 1}
        return [
            replace(callback, body=other.body),
            replace(callback, url=f"{self.callback_url}?{urlencode(later)}"),
            replace(callback, url=self.callback_url),
        ]
