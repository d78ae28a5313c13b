import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from reach_fabric import Message, SendFailed
from reach_fabric.adapters.channels.twilio import TwilioSettings
from reach_fabric.adapters.channels.twilio_events import sign
from reach_fabric.protocols.channel import Sent
from reach_fabric.protocols.inbound import Unauthentic
from reach_fabric.protocols.measure import length_of
from reach_fabric.testing.contract import ChannelContract
from tests.providers.twilio_stand_in import SID, TOKEN, TwilioStandIn, signed


class TestTwilio(ChannelContract):
    stand_in = TwilioStandIn


@pytest.fixture
async def twilio():
    async with TwilioStandIn().running() as provider:
        yield provider


def test_the_signature_matches_the_published_vector():
    fields = {
        "To": "+18005551212",
        "CallSid": "CA1234567890ABCDE",
        "Digits": "1234",
        "Caller": "+14158675309",
        "From": "+14158675309",
    }
    url = "https://mycompany.com/myapp.php?foo=1&bar=2"
    assert sign("12345", url, fields.items()) == "RSOYDt4T1cUTdK1PDd93/VVr8B8="


@pytest.mark.parametrize(
    ("signed_host", "our_host"), [("a.example:443", "a.example"), ("a.example", "a.example:8443")]
)
async def test_the_url_may_be_signed_with_or_without_its_port(twilio, signed_host, our_host):
    callback = signed(f"https://{signed_host}/channels/out", twilio.reply("hi", time.time()).form)
    ack = await twilio.channel.verify(replace(callback, url=f"https://{our_host}/channels/out"))
    assert (ack.body, ack.media_type) == ("<Response></Response>", "text/xml")


async def test_a_shared_key_signs_in_place_of_the_token():
    async with TwilioStandIn().running(webhook_key="shared-secret") as twilio:
        fields = twilio.reply("hi", time.time()).form
        assert await twilio.channel.verify(
            signed(twilio.callback_url, fields, "shared-secret", "HMAC_SHA256")
        )
        with pytest.raises(Unauthentic):
            await twilio.channel.verify(signed(twilio.callback_url, fields, TOKEN, "HMAC_SHA256"))


async def test_an_old_reply_is_refused_although_its_signature_holds(twilio):
    with pytest.raises(Unauthentic):
        await twilio.channel.verify(twilio.reply("START", time.time() - 5 * 86400))


async def test_a_reply_that_twilio_cannot_date_is_not_lost(twilio):
    callback = twilio.reply("STOP", time.time())
    twilio.messages.clear()
    assert await twilio.channel.verify(callback)


@pytest.mark.parametrize(
    ("body", "opt_out_type", "texts"),
    [
        (" Quit ", None, ["STOP"]),
        ("arrêt", "STOP", ["STOP"]),
        ("reprendre", "START", ["START"]),
        ("Yes", "START", ["Yes"]),
        ("cancel my order", None, ["cancel my order"]),
        ("help", "HELP", []),
        ("", None, []),
    ],
)
async def test_keywords_mean_what_they_do_at_twilio(twilio, body, opt_out_type, texts):
    callback = twilio.reply(body, time.time(), **({"OptOutType": opt_out_type} if opt_out_type else {}))
    assert [event.text for event in await twilio.channel.parse(callback)] == texts


@pytest.mark.parametrize(
    ("state", "code", "status"),
    [
        *((state, None, None) for state in ("accepted", "scheduled", "queued", "sending", "sent")),
        ("delivered", None, "delivered"),
        ("read", None, "read"),
        ("canceled", None, "failed"),
        *(("undelivered", code, "failed") for code in (30001, 30002, 30003, 30007, 30008, 30034, 39999)),
        *(("undelivered", code, "refused") for code in (30004, 30005, 30006)),
        ("failed", 21610, "refused"),
    ],
)
async def test_a_callback_and_a_query_agree(twilio, state, code, status):
    sid = await twilio.send(id="5f1c")
    twilio.messages[sid].update(status=state, error_code=code)
    asked = await twilio.channel.status(Sent("5f1c", sid, twilio.address, datetime.now(UTC)))
    assert (asked and asked.status) == status
    assert await twilio.channel.parse(twilio.report(sid)) == ([asked] if asked else [])
    assert not code or str(code) in asked.reason


@pytest.mark.parametrize(("letter", "most"), [("a", 1530), ("€", 760), ("中", 670), ("😀", 335)])
async def test_a_long_text_is_cut_to_ten_segments(twilio, letter, most):
    await twilio.send(letter * 2000)
    [accepted] = twilio.accepted
    assert length_of(accepted.text, "sms") == 10
    assert most - 70 < accepted.text.count(letter) <= most


async def test_more_segments_still_keep_to_1600_characters():
    async with TwilioStandIn().running(abilities={"size": 50}) as twilio:
        await twilio.send("😀" * 900)
        assert 1500 < length_of(twilio.accepted[0].text, "utf16") <= 1600


async def test_markdown_and_a_title_become_plain_text(twilio):
    await twilio.send(Message(markdown="**Now** [open](https://a.example)", title="News"))
    assert twilio.accepted[0].text == "News\n\nNow open (https://a.example)"


async def test_a_look_up_is_certain_or_says_nothing(twilio):
    sid = await twilio.send("Your turn")
    twilio.messages[sid]["date_created"] = "Mon, 05 Jan 2026 09:30:00 +0000"
    assert await twilio.channel.look_up(twilio.delivery("Your turn", tried_ago=90)) is False
    with pytest.raises(SendFailed, match="no record of it yet"):
        await twilio.channel.look_up(twilio.delivery("Your turn", tried_ago=5))
    await twilio.send("Your turn, reworded")
    with pytest.raises(SendFailed, match="other words"):
        await twilio.channel.look_up(twilio.delivery("Your turn", tried_ago=90))


async def test_it_reports_availability_and_the_days_count(twilio):
    await twilio.channel.probe()
    await twilio.send()
    today = datetime.now(UTC).date()
    assert [await twilio.channel.quota_used(day) for day in (today, today - timedelta(2))] == [1, 0]
    twilio.account_status = "suspended"
    with pytest.raises(SendFailed, match=r"^the account is not active$"):
        await twilio.channel.probe()


@pytest.mark.parametrize(
    ("sender", "field", "value", "replies"),
    [
        ("+1 (415) 555-0100", "From", "+14155550100", True),
        (55501, "From", "55501", True),
        ("Newsroom", "From", "Newsroom", False),
        ("MG" + "a" * 32, "MessagingServiceSid", "MG" + "a" * 32, True),
    ],
)
async def test_each_kind_of_sender(sender, field, value, replies):
    async with TwilioStandIn().running(sender=sender, to="+49 151 23456789") as twilio:
        await twilio.send(address=None, callback_url=None)
        assert twilio.accepted[0].request.form == {"To": "+4915123456789", field: value, "Body": "Hello"}
        assert twilio.abilities.replies == replies


def test_a_number_that_yaml_took_for_an_integer_is_explained():
    with pytest.raises(ValidationError, match="in quotes"):
        TwilioSettings(account_sid=SID, auth_token=TOKEN, sender=14155550100)


async def test_mail_straight_to_the_channel_needs_a_recipient(twilio):
    with pytest.raises(SendFailed, match="needs the setting `to`"):
        await twilio.send(address=None)
