import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from reach_fabric import Callback, Message, SendFailed
from reach_fabric.adapters.channels.telegram import TelegramChannel
from reach_fabric.testing.contract import ChannelContract, Response, StandIn

TOKEN, SECRET_TOKEN = "4242:stand-in-bot-key", "stand-in-webhook-secret"
TAGS = {"message", "b", "i", "s", "a", "code", "pre", "blockquote"}


def error(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description, "parameters": parameters}
    return Response(body, status)


def pings_in(element):
    if element.tag in ("code", "pre"):
        return []
    if element.get("href", "").startswith("tg://user?id="):
        return [element.get("href").partition("=")[2]]
    words = " ".join([element.text or "", *(child.tail or "" for child in element)])
    return re.findall(r"\B@(\w{3,32})", words) + [name for child in element for name in pings_in(child)]


class Telegram(StandIn):
    adapter = TelegramChannel
    address, mention = "1001", "1002"
    signs_time = False

    def settings(self):
        return {"token": TOKEN, "secret_token": SECRET_TOKEN, "base_url": self.url}

    def wrong_settings(self):
        return {"token": "4242:wrong"}

    def handle(self, request):
        if not request.path.startswith(f"/bot{TOKEN}/"):
            return error(401, "Unauthorized")
        if request.path.endswith("/getMe"):
            return Response({"ok": True, "result": {"id": 4242}})
        body = request.json
        assert body["parse_mode"] == "HTML"
        root = ElementTree.fromstring(f"<message>{body['text']}</message>")
        shown = "".join(root.itertext())
        keys = [
            key["callback_data"]
            for row in body.get("reply_markup", {}).get("inline_keyboard", [])
            for key in row
        ]
        if {element.tag for element in root.iter()} - TAGS:
            return error(400, "Bad Request: can't parse entities")
        if len(shown.encode("utf-16-le")) > 2 * 4096 or len(body["text"].encode()) > 32768:
            return error(400, "Bad Request: message is too long")
        if any(len(key.encode()) > 64 for key in keys):
            return error(400, "Bad Request: BUTTON_DATA_INVALID")
        number = self.accept(
            shown,
            pings=pings_in(root),
            buttons=keys,
            thread=body.get("reply_parameters", {}).get("message_id"),
            replaces=str(body["message_id"]) if request.path.endswith("/editMessageText") else None,
        )
        return Response(
            {"ok": True, "result": {"message_id": int(number), "chat": {"id": int(body["chat_id"])}}}
        )

    def throttled(self):
        return error(429, "Too Many Requests: retry after 7", retry_after=7)

    def errors(self):
        return [
            (error(403, "Forbidden: bot was blocked by the user"), "refused"),
            (error(403, "Forbidden: user is deactivated"), "refused"),
            (error(400, "Bad Request: chat not found"), "refused"),
            (error(400, "Bad Request: not enough rights to send text messages to the chat"), "permanent"),
            (error(502, "Bad Gateway"), "transient"),
            (Response({}), "unknown"),
        ]

    def update(self, **fields):
        body = json.dumps({"update_id": 9, **fields}).encode()
        return Callback({"x-telegram-bot-api-secret-token": SECRET_TOKEN}, body)

    def said(self, text, chat_type="private", **fields):
        chat = {"id": 1001, "type": chat_type}
        return self.update(
            message={"message_id": len(text), "from": {"id": 1001}, "chat": chat, "text": text, **fields}
        )

    def reply(self, text, at):
        return self.said(text)

    def press(self, data, at):
        return self.update(callback_query={"id": "77", "from": {"id": 1001}, "data": data})

    def forged(self, callback):
        return [
            replace(callback, headers={"x-telegram-bot-api-secret-token": guess}) for guess in ("", "guess")
        ]


class TestTelegram(ChannelContract):
    stand_in = Telegram


@pytest.fixture
async def telegram():
    async with Telegram().running() as running:
        yield running


async def test_markdown_becomes_telegrams_html(telegram):
    markdown = "# Hi\n\n- **a** ~~b~~ ed@a.example\n\n> [c](https://c.example/?a=1&b=2)\n\n```py\n@d < 1\n```"
    await telegram.send(Message(markdown=markdown))
    assert telegram.requests[0].json["text"] == (
        "<b>Hi</b>\n\n- <b>a</b> <s>b</s> ed@a.example\n\n"
        '<blockquote><a href="https://c.example/?a=1&amp;b=2">c</a></blockquote>\n\n'
        '<pre><code class="language-py">@d &lt; 1</code></pre>'
    )


async def test_escapes_do_not_count_against_the_limit(telegram):
    await telegram.send("<" * 4096)
    assert telegram.accepted[0].text == "<" * 4096


async def test_a_group_that_became_a_supergroup_is_followed(telegram):
    telegram.fail_next(error(400, "Bad Request: group chat was upgraded", migrate_to_chat_id=-1009))
    assert await telegram.send(address="-5") == "-1009:1"


async def test_an_edit_that_changes_nothing_is_a_success(telegram):
    telegram.fail_next(error(400, "Bad Request: message is not modified"))
    assert await telegram.channel.edit("1001:1", telegram.delivery()) is None


async def test_a_topic_and_a_thread_in_the_same_chat_are_used(telegram):
    await telegram.send(address="-1009/12", thread="-1009:3")
    await telegram.send(thread="-1009:3")
    assert [accepted.thread for accepted in telegram.accepted] == [3, None]
    assert telegram.requests[0].json["message_thread_id"] == 12


async def test_in_a_group_only_a_reply_to_the_bot_is_heard(telegram):
    parse, sent = telegram.channel.parse, await telegram.send()
    ours, theirs = ({"message_id": 1, "from": {"id": author}} for author in (4242, 7))
    [reply] = await parse(telegram.said("yes", "group", reply_to_message=ours))
    assert (reply.address, reply.thread) == ("1001", sent)
    assert await parse(telegram.said("stop", "group", reply_to_message=theirs)) == []
    assert await parse(telegram.said("stop", "group")) == []


async def test_a_press_is_answered_in_the_response(telegram):
    ack = await telegram.channel.verify(telegram.press("q:0", 0))
    assert json.loads(ack.body) == {"method": "answerCallbackQuery", "callback_query_id": "77"}


async def test_everyone_cannot_be_mentioned(telegram):
    with pytest.raises(SendFailed, match="cannot mention everyone"):
        await telegram.send(Message("hi", mentions=["all"]))


async def test_a_message_to_the_channel_goes_to_its_own_chat():
    async with Telegram().running(to=-1009) as telegram:
        await telegram.channel.probe()
        assert await telegram.send(address=None) == "-1009:1"
