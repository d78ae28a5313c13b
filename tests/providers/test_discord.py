import json
import re
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from reach_fabric import Callback, Message, SendFailed
from reach_fabric.adapters.channels.discord import DiscordChannel
from reach_fabric.testing.contract import ChannelContract, Response, StandIn

HOOK, TOKEN = "/api/webhooks/11/unguessable-path", "stand-in.bot.token"
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
# Whatever would be read as markup is dropped, so that an unescaped mark shows as a missing one.
MARKUP = re.compile(r"\\([^\w\s]|_)|[*~`|\[\]<>]|\b_|_\b|^ *(?:#+|-#?|\d+\.) ", re.M)


def error(status, code):
    return Response({"message": "No.", "code": code}, status)


class Webhook(StandIn):
    adapter = DiscordChannel
    mention = "555"

    def settings(self):
        return {"url": self.url + HOOK}

    def wrong_settings(self):
        return {"url": f"{self.url}/api/webhooks/11/other"}

    def handle(self, request):
        if not request.path.startswith(HOOK):
            return error(401, 50027)
        if request.method == "POST" and request.query.get("wait") != "true":
            return Response(status=204)
        return self.post(request)

    def post(self, request):
        if not request.headers["user-agent"].startswith("DiscordBot ("):
            return error(403, 40333)
        if request.method == "GET":
            return Response({"id": "11"})
        body = request.json
        content, allowed = body["content"], body.get("allowed_mentions", {"parse": ["users"]})
        rows = [row["components"] for row in body.get("components", [])]
        too_many = len(rows) > 5 or any(len(row) > 5 for row in rows) or len(body.get("nonce", "")) > 25
        if too_many or len(content.encode("utf-16-le")) > 2 * 2000:
            return error(400, 50035)
        pings = [
            name
            for role, name in re.findall(r"<@(&?)(\d+)", content)
            for kind in ["roles" if role else "users"]
            if kind in allowed["parse"] or name in allowed.get(kind, [])
        ]
        number = self.accept(
            MARKUP.sub(lambda found: found[1] or "", content),
            pings=pings + ["all"] * ("everyone" in allowed["parse"] and "@everyone" in content),
            buttons=[button["custom_id"] for row in rows for button in row],
            key=body["nonce"] if body.get("enforce_nonce") else None,
            thread=body.get("message_reference", {}).get("message_id"),
            replaces=request.path.rpartition("/messages/")[2] if request.method == "PATCH" else None,
        )
        return Response({"id": number, "channel_id": "900"})

    def throttled(self):
        return Response({"message": "You are being rate limited.", "retry_after": 7.0, "global": False}, 429)

    def errors(self):
        return [
            (error(400, 50035), "permanent"),
            (error(404, 10003), "permanent"),
            (error(500, 0), "transient"),
            (Response(status=204), "unknown"),
        ]


class Bot(Webhook):
    address = "1001"

    def settings(self):
        return {"token": TOKEN, "public_key": KEY.public_key().public_bytes_raw().hex(), "base_url": self.url}

    def wrong_settings(self):
        return {"token": "wrong"}

    def handle(self, request):
        if request.headers.get("authorization") != f"Bot {TOKEN}":
            return error(401, 0)
        if request.path == "/users/@me/channels":
            return Response({"id": "900"}) if request.json == {"recipient_id": "1001"} else error(404, 10013)
        return (
            self.post(request)
            if re.match(r"/channels/900/messages|/users/@me$", request.path)
            else error(404, 10003)
        )

    def errors(self):
        return [
            (error(403, 50007), "refused"),
            (error(403, 50013), "permanent"),
            (error(502, 0), "transient"),
        ]

    def signed(self, interaction, at):
        body, timestamp = json.dumps(interaction).encode(), str(int(at))
        signature = KEY.sign(timestamp.encode() + body).hex()
        return Callback({"x-signature-timestamp": timestamp, "x-signature-ed25519": signature}, body)

    def press(self, data, at):
        return self.signed(
            {"id": "7", "type": 3, "member": {"user": {"id": "1001"}}, "data": {"custom_id": data}}, at
        )


class TestWebhook(ChannelContract):
    stand_in = Webhook


class TestBot(ChannelContract):
    stand_in = Bot


@pytest.fixture
async def bot():
    async with Bot().running() as running:
        yield running


async def test_markdown_keeps_to_what_discord_shows(bot):
    await bot.send(
        Message(markdown="##### Hi\n\n*a* [b](https://b.example/(c)) https://d.example\n\n````\n```\n````")
    )
    assert bot.requests[-1].json["content"] == (
        "### Hi\n\n*a* [b](<https://b.example/%28c%29>) <https://d.example>\n\n```\n`\u200b`\u200b`\n```"
    )


async def test_a_direct_chat_is_opened_once_and_a_thread_in_it_is_followed(bot):
    await bot.send(thread=await bot.send())
    await bot.send(address="channel/900", thread="901:1")
    assert [request.path for request in bot.requests].count("/users/@me/channels") == 1
    assert [accepted.thread for accepted in bot.accepted] == [None, "1", None]


async def test_a_cut_while_opening_a_direct_chat_sent_nothing(bot, monkeypatch):
    monkeypatch.setattr(bot, "handle", lambda request: "hang up")
    with pytest.raises(SendFailed) as caught:
        await bot.send()
    assert caught.value.kind == "transient"


async def test_everyone_and_a_role_can_be_named(bot):
    await bot.send(Message("hi", mentions=["&42", "all"]))
    assert bot.accepted[0].pings == ["42", "all"]


async def test_a_ping_and_a_press_get_the_answers_that_discord_requires(bot):
    for callback, answer in ((bot.signed({"type": 1}, time.time()), 1), (bot.press("q:0", time.time()), 6)):
        assert json.loads((await bot.channel.verify(callback)).body) == {"type": answer}


async def test_a_webhooks_thread_is_kept_for_an_edit():
    async with Webhook().running() as discord:
        discord.open_channel({"url": f"{discord.url}{HOOK}?thread_id=33"})
        await discord.channel.edit(await discord.send(), discord.delivery())
        assert [request.target.removeprefix(HOOK) for request in discord.requests] == [
            "?thread_id=33&wait=true",
            "/messages/1?thread_id=33",
        ]


async def test_a_deleted_webhook_is_not_called_again():
    async with Webhook().running() as discord:
        await discord.channel.probe()
        discord.fail_next(error(404, 10015))
        for _ in range(2):
            with pytest.raises(SendFailed) as caught:
                await discord.send()
            assert caught.value.kind == "permanent"
        assert len(discord.requests) == 2
