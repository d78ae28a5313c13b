import json
import re
import time
from urllib.parse import urlencode

import pytest
from pydantic import ValidationError
from slack_sdk.models.blocks import ActionsBlock, Block, RichTextBlock
from slack_sdk.signature import SignatureVerifier

from reach_fabric import Ack, Callback, Inbound, Message, SendFailed
from reach_fabric.adapters.channels.slack import SlackChannel
from reach_fabric.adapters.channels.slack.events import sign
from reach_fabric.testing.contract import ChannelContract, Response, StandIn

TOKEN, SIGNING_SECRET = "xoxb-1-stand-in-token", "8f742231b10e8888abcd99yyyzzz85a5"
HOOK = "/services/T1/B1/unguessable-path"


def error(code):
    return Response({"ok": False, "error": code})


def leaves(body):
    rich = [block for block in body["blocks"] if block["type"] == "rich_text"]
    return [leaf for block in rich for part in block["elements"] for leaf in part["elements"]]


class Slack(StandIn):
    adapter = SlackChannel
    address, mention = "U024BE7LH", "U0ANN"

    def settings(self):
        return {"token": TOKEN, "signing_secret": SIGNING_SECRET, "base_url": f"{self.url}/api"}

    def wrong_settings(self):
        return {"token": "xoxb-wrong"}

    def handle(self, request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return error("invalid_auth")
        if request.path == "/api/auth.test":
            return Response({"ok": True})
        body, is_edit = request.json, request.path == "/api/chat.update"
        if fault := self.fault_in(body):
            return error(fault)
        assert body.get("parse") == "none" if is_edit else request.path == "/api/chat.postMessage"
        ts = body["ts"] if is_edit else None
        return Response({"ok": True, "channel": "D1", "ts": f"1503435956.{self.post(body, ts):0>6}"})

    def fault_in(self, body):
        if len(body["text"]) > 4000:
            return "msg_too_long"
        for block in Block.parse_all(body["blocks"]):
            assert isinstance(block, RichTextBlock | ActionsBlock)
            block.to_dict()
        return "invalid_blocks" if any(leaf.get("text") == "" for leaf in leaves(body)) else None

    def post(self, body, ts=None):
        pings = re.findall(r"<[@!]([^>|]*)", body["text"])
        pings += [
            leaf.get("user_id") or leaf.get("usergroup_id") or "all"
            for leaf in leaves(body)
            if leaf["type"] not in ("text", "link")
        ]
        shown = "".join(leaf.get("text") or leaf.get("url", "") for leaf in leaves(body))
        buttons = [button["value"] for block in body["blocks"][1:] for button in block["elements"]]
        return self.accept(shown, pings=pings, buttons=buttons, thread=body.get("thread_ts"), replaces=ts)

    def throttled(self):
        return Response({"ok": False, "error": "ratelimited"}, 429, {"Retry-After": "7"})

    def errors(self):
        kinds = {
            "service_unavailable": "transient",
            "fatal_error": "unknown",
            "message_limit_exceeded": "throttled",
            "token_revoked": "permanent",
            "token_expired": "permanent",
            "missing_scope": "permanent",
            "messages_tab_disabled": "permanent",
            "channel_not_found": "refused",
            "is_archived": "refused",
        }
        return [(error(code), kind) for code, kind in kinds.items()]

    def signed(self, body, at):
        signature = SignatureVerifier(SIGNING_SECRET).generate_signature(timestamp=str(int(at)), body=body)
        headers = {"x-slack-request-timestamp": str(int(at)), "x-slack-signature": signature}
        return Callback(headers, body.encode())

    def event(self, at=None, **fields):
        event = {
            "type": "message",
            "channel": "D1",
            "user": Slack.address,
            "ts": "2.5",
            "text": "hi",
        } | fields
        outer = {"type": "event_callback", "authorizations": [{"user_id": "UBOT"}], "event": event}
        return self.signed(json.dumps(outer), at or time.time())

    def reply(self, text, at):
        escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return self.event(at, channel_type="im", text=escaped, ts=f"2.{len(text)}")

    def press(self, data, at):
        action = {"action_id": data, "value": data, "action_ts": "3.5"}
        payload = {"type": "block_actions", "user": {"id": Slack.address}, "actions": [action]}
        return self.signed(urlencode({"payload": json.dumps(payload)}), at)


class IncomingWebhook(Slack):
    address = None

    def settings(self):
        return {"url": self.url + HOOK, "signing_secret": SIGNING_SECRET}

    def wrong_settings(self):
        return {"url": f"{self.url}/services/T1/B1/other"}

    def handle(self, request):
        if request.path != HOOK:
            return Response("invalid_token", 403)
        if fault := self.fault_in(request.json):
            return Response(fault, 400)
        self.post(request.json)
        return Response("ok", headers={"content-type": "text/html"})

    def throttled(self):
        return Response("rate_limited", 429, {"Retry-After": "7"})

    def errors(self):
        faults = [("invalid_payload", 400), ("channel_not_found", 404), ("channel_is_archived", 410)]
        return [(Response(*fault), "permanent") for fault in faults] + [
            (Response("rollup_error", 500), "transient")
        ]


class TestSlack(ChannelContract):
    stand_in = Slack


class TestIncomingWebhook(ChannelContract):
    stand_in = IncomingWebhook


@pytest.fixture
async def slack():
    async with Slack().running() as running:
        yield running


def test_signing_matches_the_published_vector():
    body = (
        b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"
        b"&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="
        b"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN"
        b"&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
    )
    expected = "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"
    assert sign(SIGNING_SECRET, "1531420618", body) == expected


async def test_markdown_becomes_rich_text(slack):
    markdown = "# Hi\n\n- ***a*** `b`\n- [c](https://c.example)\n\n> d\n\n|名|n|\n|-|-|\n|x|10|"
    await slack.send(Message(markdown=markdown))
    section, quote, table = slack.requests[0].json["blocks"][0]["elements"]
    assert [(leaf["text"], *leaf.get("style", ())) for leaf in section["elements"]] == [
        *[("Hi", "bold"), ("\n\n",), ("• ",), ("a", "italic", "bold"), (" ",), ("b", "code")],
        *[("\n",), ("• ",), ("c",)],
    ]
    assert section["elements"][-1]["url"] == "https://c.example"
    assert quote == {"type": "rich_text_quote", "elements": [{"type": "text", "text": "d"}]}
    assert table["elements"] == [{"type": "text", "text": "名  n\n--  --\nx   10"}]


async def test_everyone_and_a_group_can_be_named_but_no_markup(slack):
    await slack.send(Message("hi", mentions=["all", "S012AB"]))
    assert slack.accepted[0].pings == ["all", "S012AB"]
    with pytest.raises(SendFailed, match="cannot mention"):
        await slack.send(Message("hi", mentions=["U1><!channel"]))


@pytest.mark.parametrize(
    ("address", "thread", "used"),
    [("U024", "D1:1.5", "1.5"), ("C024", "C024:1.5", "1.5"), ("U024", "C024:1.5", None)],
)
async def test_a_thread_is_followed_only_where_the_message_belongs(slack, address, thread, used):
    await slack.send(address=address, thread=thread)
    assert (slack.accepted[0].thread, slack.requests[0].json["channel"]) == (used, address)


async def test_a_reply_in_a_thread_names_the_sent_message(slack):
    sent = await slack.send()
    [reply] = await slack.channel.parse(slack.event(thread_ts=sent.split(":")[1], parent_user_id="UBOT"))
    assert reply.thread == reply.reply_to == sent


@pytest.mark.parametrize(
    "fields",
    [
        {"channel_type": "channel"},
        {"channel_type": "channel", "thread_ts": "1.0", "parent_user_id": "UOTHER"},
        {"channel_type": "im", "bot_id": "B1"},
        {"channel_type": "im", "subtype": "message_changed"},
        {"type": "reaction_added"},
    ],
)
async def test_what_no_person_said_to_the_app_is_left_out(slack, fields):
    assert await slack.channel.parse(slack.event(**fields)) == []


async def test_a_mention_reads_as_it_was_typed(slack):
    text = "<@UBOT> ask <@U2> at <mailto:a@b.example|a@b.example> &amp;lt; <https://c.example>"
    assert await slack.channel.parse(slack.event(type="app_mention", text=text)) == [
        Inbound(
            id="D1:2.5",
            address=slack.address,
            text="ask @U2 at a@b.example &lt; https://c.example",
            reply_to="D1",
        )
    ]


async def test_the_challenge_is_echoed(slack):
    callback = slack.signed('{"type": "url_verification", "challenge": "3eZb"}', time.time())
    assert (await slack.channel.verify(callback), await slack.channel.parse(callback)) == (Ack("3eZb"), [])


async def test_a_probe_checks_the_token_and_sends_nothing(slack):
    await slack.channel.probe()
    slack.open_channel(slack.settings() | slack.wrong_settings())
    with pytest.raises(SendFailed, match="invalid_auth"):
        await slack.channel.probe()
    assert not slack.accepted


@pytest.mark.parametrize(
    "entry", [{}, {"token": "t", "url": "https://a.example"}, {"url": "https://a.example", "to": "C024"}]
)
def test_settings_that_cannot_work_are_refused(entry):
    with pytest.raises(ValidationError):
        SlackChannel.Settings.model_validate(entry)


def test_a_webhook_is_paced_as_one_destination_and_hears_nothing_by_default():
    profile = SlackChannel.profile(SlackChannel.Settings(url="https://a.example/in"))
    assert (profile.pace.rate.amount, profile.pace.rate.per) == (1, 1)
    assert not (profile.abilities.edits or profile.abilities.replies or profile.abilities.buttons)
