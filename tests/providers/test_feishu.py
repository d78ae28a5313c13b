import json
import time

import pytest
from pydantic import ValidationError

from reach_fabric import Message, Question
from reach_fabric.adapters.channels.feishu import FeishuApp
from reach_fabric.adapters.channels.feishu.bot import signature
from reach_fabric.adapters.channels.feishu.callbacks import opened
from reach_fabric.protocols.delivery import Button, Reply
from reach_fabric.protocols.inbound import Callback, Unauthentic
from reach_fabric.testing.contract import ChannelContract
from tests.providers.feishu_stand_in import ENCRYPT_KEY, IDS, KNOWN, TOKEN, Application, Bot
from tests.providers.workchat import REPORT, Shown

QUESTION = Question("Publish?", choices=["yes"])
REPLY = Reply(code="K7Q2", buttons=(Button(label="yes", data="5f:0"),))


class TestBot(ChannelContract):
    stand_in = Bot


class TestApp(ChannelContract):
    stand_in = Application


@pytest.fixture
async def bot():
    async with Bot().running() as provider:
        yield provider


@pytest.fixture
async def app():
    async with Application().running() as provider:
        yield provider


def last_card(bot):
    return Shown(bot.requests[-1].json["card"]["body"]["elements"][0]["content"])


def test_the_published_vectors():
    assert signature("xxx", "1661860880") == "QnWVTSBe6FmQDE0bG6X0mURbI+DnvVyu1h+j5dHOjrU="
    assert opened("test key", "P37w+VZImNgPEO1RBhJ6RtKl7n6zymIbEG1pReEzghk=") == b"hello world"


async def test_the_official_sdk_reads_the_same_callbacks_alike(app):
    from lark_oapi import EventDispatcherHandler, RawRequest

    seen = []
    sdk = (
        EventDispatcherHandler.builder(ENCRYPT_KEY, TOKEN)
        .register_p2_im_message_receive_v1(lambda got: seen.append(got.event.message.message_id))
        .register_p2_im_message_message_read_v1(lambda got: seen.append(got.event.message_id_list[0]))
        .register_p2_card_action_trigger(lambda got: seen.append(got.event.action.value["data"]) or {})
        .build()
    )

    def ask_sdk(callback):
        request = RawRequest()
        request.body, request.headers = (
            callback.body,
            {name.title(): value for name, value in callback.headers.items()},
        )
        return sdk.do(request)

    now, ours = time.time(), []
    for callback in (app.reply("是", now), app.receipt("om_1", now), app.press("5f:0", now)):
        assert [ask_sdk(each).status_code for each in (callback, *app.forged(callback))] == [200, 500, 500]
        await app.channel.verify(callback)
        ours += await app.channel.parse(callback)
    assert seen == [ours[0].id, ours[1].provider_id, ours[2].data]
    challenge = app.challenge("ajls384kdjx98XX")
    assert ask_sdk(challenge).content.decode() == (await app.channel.verify(challenge)).body


async def test_a_challenge_needs_the_key_and_the_token(app):
    unencrypted = json.dumps({"challenge": "word", "token": TOKEN, "type": "url_verification"}).encode()
    for callback in (app.challenge("word", token="a guess"), Callback({}, unencrypted)):
        with pytest.raises(Unauthentic):
            await app.channel.verify(callback)
    assert await app.channel.parse(app.challenge("word")) == []


async def test_the_last_resend_is_still_taken(app):
    assert await app.channel.verify(app.reply("yes", time.time() - (15 + 300 + 3600 + 6 * 3600)))


async def test_another_apps_event_is_refused(app):
    with pytest.raises(Unauthentic):
        await app.channel.verify(app.reply("yes", time.time(), app="cli_other"))


POST = {
    "title": "",
    "content": [[{"tag": "text", "text": "one"}, {"tag": "img"}], [{"tag": "a", "text": "two"}]],
}
NAMES = [{"key": "@_user_1", "name": "Desk"}, {"key": "@_user_2", "name": "Bo"}]


@pytest.mark.parametrize(
    ("text", "changes", "heard"),
    [
        ("@_user_1 ask @_user_2", {"mentions": NAMES}, ["ask @Bo"]),
        ("", {"message_type": "post", "content": json.dumps(POST)}, ["one\ntwo"]),
        ("", {"message_type": "image", "content": '{"image_key": "img_1"}'}, []),
        ("yes", {"sender_type": "app"}, []),
    ],
)
async def test_only_peoples_words_are_heard(app, text, changes, heard):
    assert [item.text for item in await app.channel.parse(app.reply(text, time.time(), **changes))] == heard


async def test_a_reply_names_its_message_and_its_sender_by_the_chosen_id():
    async with Application().running(id_type="User_ID") as app:
        sent = await app.send(address=IDS["user_id"])
        [reply] = await app.channel.parse(app.reply("yes", time.time(), parent_id=sent))
    assert (reply.thread, reply.address) == (sent, IDS["user_id"])


async def test_each_kind_of_address_works_and_has_buttons_if_a_press_can_be_matched(app):
    for address in KNOWN.values():
        await app.send(QUESTION, reply=REPLY, address=address)
    assert [kind for kind, card in zip(KNOWN, app.accepted, strict=True) if card.buttons] == [
        "open_id",
        "chat_id",
    ]


async def test_an_answer_is_private_by_default_and_after_a_private_message(app):
    [in_group] = await app.channel.parse(app.reply("help", time.time(), chat_type="group"))
    [direct] = await app.channel.parse(app.reply("my salary?", time.time()))
    await app.send(thread=in_group.reply_to)
    app.open_channel({**app.settings(), "answer_in_groups": True})
    # The engine keeps a person's latest thread, and would keep the group's if this named none.
    await app.send(thread=direct.reply_to or in_group.reply_to)
    assert [accepted.thread for accepted in app.accepted] == [None, None]


async def test_an_answer_goes_to_the_group_that_asked_unless_it_is_a_question_or_cannot(app):
    app.open_channel({**app.settings(), "answer_in_groups": True})
    [asked] = await app.channel.parse(app.reply("help", time.time(), chat_type="group"))
    await app.send("Here you are", thread=asked.reply_to)
    await app.send(QUESTION, reply=REPLY, thread=asked.reply_to)
    app.withdrawn.add(asked.id)
    await app.send("Here you are", thread=asked.reply_to)
    assert [accepted.thread for accepted in app.accepted] == [asked.id, None, None]


async def test_progress_can_be_edited_more_often_than_a_text(app):
    sent = await app.send(Message("Step 0", intent="progress"))
    for step in range(1, 23):
        await app.channel.edit(sent, app.delivery(Message(f"Step {step}", intent="progress")))
    assert (app.accepted[-1].text.strip(), app.accepted[-1].replaces) == ("Step 22", "1")


async def test_what_is_too_long_for_a_card_goes_whole_as_a_text(app):
    for length in (9000, 11_000):
        await app.send(Message("汉" * length, title="Report"))
        assert app.accepted[-1].text.split() == ["Report", "汉" * length]
    assert [accepted.request.json["msg_type"] for accepted in app.accepted] == ["interactive", "text"]


async def test_a_card_shows_tables_and_links_to_images(bot):
    await bot.send(Message(markdown=REPORT, mentions=["all", "ou_7d8a"]))
    assert {"h1", "strong", "em", "code", "ul", "table"} <= set(last_card(bot).tags)
    assert last_card(bot).tags.count("a") == 2
    assert bot.accepted[0].pings == ["ou_7d8a", "all"]


async def test_a_fifth_table_becomes_a_block_of_code(bot):
    await bot.send(Message(markdown="| a | b |\n| - | - |\n| 1 \\| 2 | 3 |\n\n" * 5))
    assert [last_card(bot).tags.count(tag) for tag in ("table", "pre")] == [4, 1]
    assert last_card(bot).text.count("1 | 2") == 5


async def test_a_bot_guarded_by_a_keyword_gets_it():
    bot = Bot()
    bot.secret, bot.keyword = None, "报警"
    async with bot.running(keyword="报警"):
        await bot.send("Disk full")
        await bot.send(Message(markdown="**Disk** full"))
    assert [accepted.text.count("报警") for accepted in bot.accepted] == [1, 1]


async def test_a_probe_sends_nothing(app):
    await app.channel.probe()
    assert [request.method for request in app.requests] == ["POST", "GET"]


def test_callbacks_that_would_be_unsigned_are_refused_at_the_start():
    with pytest.raises(ValidationError, match="encrypt_key"):
        FeishuApp.Settings(app_id="cli_1", app_secret="s", verification_token="t")
