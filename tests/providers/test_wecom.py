import re
import time

import pytest
from pydantic import ValidationError

from reach_fabric import Message, Question
from reach_fabric.adapters.channels.wecom import WeComApp
from reach_fabric.protocols.delivery import Button, Reply
from reach_fabric.protocols.inbound import Callback, Inbound, Unauthentic
from reach_fabric.testing.contract import ChannelContract
from tests.providers.wecom_stand_in import Application, Robot
from tests.providers.workchat import REPORT, Shown, failure_of

PUBLISHED = (
    "RypEvHKD8QQKFhvQ6QleEB4J58tiPdvo+rtK1I9qca6aM/wvqnLSV5zEPeusUiX5L5X/0lWfrf0QADHHhGd3QczcdCUpj911L3vg"
    "3W/sYYvuJTs3TUUkSUXxaccAS0qhxchrRYt66wiSpGLYL42aM6A8dTT+6k4aSknmPj48kzJs8qLjvd4Xgpue06DOdnLxAUHzM6+k"
    "DZ+HMZfJYuR+LtwGc2hgf5gsijff0ekUNXZiqATP7PF5mZxZ3Izoun1s4zG4LUMnvw2r+KqCKIw+3IQH03v+BCA9nMELNqbSf6ti"
    "WSrXJB3LAVGUcallcrw8V2t9EL4EhzJWrQUax5wLVMNS0+rUPA3k22Ncx4XXZS9o0MBH27Bo6BpNelZpS+/uh9KsNlY6bHCmJU9p"
    "8g7m3fVKn28H3KDYA5Pl/T8Z1ptDAVe0lXdQ2YoyyH2uyPIGHBZZIs2pDBS8R07+qN+E7Q=="
)
REPLY = Reply(
    code="K7Q2",
    url="https://reach.example/a/" + "w" * 26,
    buttons=(Button(label="publish", data="5f:0"), Button(label="drop", data="5f:1")),
)


class TestRobot(ChannelContract):
    stand_in = Robot


class TestApp(ChannelContract):
    stand_in = Application


@pytest.fixture
async def robot():
    async with Robot().running() as provider:
        yield provider


@pytest.fixture
async def app():
    async with Application().running() as provider:
        yield provider


async def test_the_published_callback_is_verified_and_read(app, monkeypatch):
    query = "msg_signature=477715d11cdb4164915debcba66cb864d751f3e6&timestamp=1409659813&nonce=1372623149"
    callback = Callback(
        {}, f"<xml><Encrypt>{PUBLISHED}</Encrypt></xml>".encode(), f"{app.callback_url}?{query}"
    )
    with monkeypatch.context() as then:
        then.setattr(time, "time", lambda: 1409659813)
        await app.channel.verify(callback)
    assert await app.channel.parse(callback) == [
        Inbound(id="4561255354251345929", address="mycreate", text="hello")
    ]


async def test_the_check_of_the_url_is_answered_with_its_word(app):
    check = app.challenge("1616140317555161061")
    assert (await app.channel.verify(check)).body == "1616140317555161061"
    assert await app.channel.parse(check) == []
    with pytest.raises(Unauthentic):
        await app.channel.verify(app.challenge("1616140317555161061", age=600))


async def test_what_is_for_another_app_or_organization_is_not_heard(app):
    assert await app.channel.parse(app.reply("yes", time.time(), AgentID=219)) == []
    assert await app.channel.parse(app.posted(time.time(), MsgType="event", Event="enter_agent")) == []
    with pytest.raises(ValueError, match="corp_id"):
        await app.channel.parse(app.reply("yes", time.time(), corp="wx0000000000000000"))


@pytest.mark.parametrize(
    "body",
    [
        b'<!DOCTYPE xml [<!ENTITY a "aaaa">]><xml><Encrypt>&a;</Encrypt></xml>',
        b'<?xml version="1.0" encoding="nonesuch"?><xml/>',
        b"<xml>" * 50_000,
    ],
    ids=["entity", "encoding", "deep"],
)
async def test_odd_xml_is_refused(app, body):
    with pytest.raises(Unauthentic):
        await app.channel.verify(Callback({}, body, app.reply("yes", time.time()).url))


async def test_a_robot_shows_tables_unless_it_must_mention(robot):
    for mentions in ([], ["wangqing"], ["all", "+8613800001111"]):
        await robot.send(Message(markdown=REPORT, mentions=mentions))
    rich, mentioning, plain = (request.json for request in robot.requests)
    assert {"table", "img", "em", "code"} <= set(Shown(rich["markdown_v2"]["content"]).tags)
    assert not {"table", "img", "em"} & set(Shown(mentioning["markdown"]["content"]).tags)
    assert plain["msgtype"] == "text"
    assert [accepted.pings for accepted in robot.accepted] == [[], ["wangqing"], ["all", "13800001111"]]


async def test_old_clients_can_be_given_the_first_dialect():
    async with Robot().running(markdown_v2=False) as robot:
        await robot.send(Message(markdown=REPORT))
    assert robot.requests[0].json["msgtype"] == "markdown"


async def test_a_long_text_goes_as_markdown_unless_it_mentions_everyone(robot):
    await robot.send(Message("汉" * 1300, mentions=["all"]))
    await robot.send("汉" * 1300)
    text, markdown = (accepted.text.count("汉") for accepted in robot.accepted)
    assert 660 < text < 683
    assert markdown == 1300


async def test_nothing_is_left_for_wecom_to_cut(app):
    await app.send("<a" * 1024)
    assert re.search(r"Cut to fit.*\s+ref [0-9a-f]{10}\s*\Z", app.accepted[0].text)


async def test_the_same_words_twice_are_not_dropped(app):
    await app.send("Your build failed")
    await app.send("Your build failed")
    assert len(app.accepted) == 2


async def test_without_a_reference_no_repeat_is_dropped():
    async with Application().running(reference=False) as app:
        await app.send("Your build failed")
        await app.send("Your build failed")
        assert app.abilities.dedup_window == 0
    assert [accepted.text for accepted in app.accepted] == ["Your build failed"] * 2


async def test_a_card_shows_all_of_its_question(app):
    for text in ("Publish?", "Publish this? " + "汉" * 140, "Publish?\n\nIt is late.\n\nVery late."):
        await app.send(Question(text, choices=["publish", "drop"]), reply=REPLY)
        card = app.accepted[-1]
        assert card.buttons == ["5f:0", "5f:1"]
        assert all(words in card.text for words in [*text.splitlines(), "#K7Q2"])
        assert card.request.json["template_card"]["card_action"]["url"] == REPLY.url


@pytest.mark.parametrize("text", ["汉" * 161, "Publish https://example.com/draft ?"], ids=["long", "link"])
async def test_a_question_that_a_card_cannot_hold_is_answered_by_code_or_link(app, text):
    await app.send(Question(text, choices=["publish", "drop"]), reply=REPLY)
    assert not app.accepted[0].buttons
    assert all(words in app.accepted[0].text for words in (text, "publish", "#K7Q2", REPLY.url))


async def test_a_card_is_sent_once_although_each_try_has_a_new_link(app):
    for url in ("https://reach.example/a/first", "https://reach.example/a/second"):
        reply = REPLY.model_copy(update={"url": url})
        await app.send(Question("Publish?", choices=["publish", "drop"]), reply=reply, id="5f1c")
    assert len(app.accepted) == 1


async def test_a_probe_finds_a_wrong_agent_id(app):
    await app.channel.probe()
    app.open_channel(app.settings() | {"agent_id": 219})
    assert "40056" in str(await failure_of(app.channel.probe()))


async def test_an_app_with_no_keys_has_no_buttons_and_takes_no_callbacks():
    async with Application().running(token=None, aes_key=None) as app:
        assert (app.abilities.replies, app.abilities.buttons) == (False, 0)
        with pytest.raises(NotImplementedError):
            await app.channel.verify(app.reply("yes", time.time()))


@pytest.mark.parametrize(
    ("keys", "rule"), [({"token": "t"}, "both"), ({"token": "t", "aes_key": "short"}, "43")]
)
def test_callback_keys_are_checked_at_the_start(keys, rule):
    with pytest.raises(ValidationError, match=rule):
        WeComApp.Settings(corp_id="wx1", secret="s", agent_id=1, **keys)
