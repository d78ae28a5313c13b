import json
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from reach_fabric import Message, SendFailed
from reach_fabric.adapters.channels.dingtalk.api import signature
from reach_fabric.protocols.channel import Sent
from reach_fabric.testing.contract import ChannelContract
from tests.providers.dingtalk_stand_in import BAN, Notice, Robot
from tests.providers.workchat import REPORT, Shown, failure_of


class TestRobot(ChannelContract):
    stand_in = Robot


class TestNotice(ChannelContract):
    stand_in = Notice


@pytest.fixture
async def robot():
    async with Robot().running() as provider:
        yield provider


@pytest.fixture
async def notice():
    async with Notice().running() as provider:
        yield provider


async def status_of(notice, task):
    return await notice.channel.status(Sent("5f1c", task, notice.address, datetime.now(UTC)))


def test_the_signature_follows_the_documented_steps():
    assert signature("this is secret", "1577262236757") == "hmPWwU+7lVdm3ZZz0r9tSfx0L4Q26jWOZr9+Gs6EZQM="


async def test_markdown_keeps_to_what_dingtalk_shows(robot):
    await robot.send(Message(markdown=REPORT))
    markdown = robot.requests[0].json["markdown"]
    shown = Shown(markdown["text"])
    assert markdown["title"] == "Sales"
    assert set(shown.tags) == {"h1", "p", "strong", "em", "a", "br", "ul", "li", "img"}
    assert shown.tags.count("ul") == 1
    assert "华北 | 12" in shown.text


async def test_the_limit_is_of_the_whole_body_in_bytes(robot):
    await robot.send("汉" * 6600)
    assert robot.accepted[0].text == "汉" * 6600
    await robot.send(Message('"汉\n' * 4000, mentions=["ann"]))
    assert 19_500 < len(robot.requests[1].body) <= 20_000
    assert robot.accepted[1].pings == ["ann"]


async def test_mentions_name_users_mobiles_and_everyone(robot):
    await robot.send(Message(markdown="**Fire**", mentions=["all", "+86 13800001111", "13900002222"]))
    at = {"atUserIds": ["13900002222"], "atMobiles": ["13800001111"], "isAtAll": True}
    assert robot.requests[0].json["at"] == at
    assert robot.accepted[0].pings == ["13900002222", "13800001111", "all"]


async def test_too_many_mentions_are_refused_before_sending(robot):
    with pytest.raises(SendFailed, match="at most 50"):
        await robot.send(Message("Fire", mentions=[f"user{number}" for number in range(51)]))
    assert not robot.requests


async def test_a_robot_guarded_by_a_keyword_gets_it_once():
    robot = Robot()
    robot.secret, robot.keyword = None, "报警"
    async with robot.running(keyword="报警"):
        await robot.send("Disk full")
        await robot.send("报警: disk full")
    assert [accepted.text for accepted in robot.accepted] == ["Disk full\n\n报警", "报警: disk full"]


async def test_a_block_is_waited_out(robot):
    for answer, seconds in ((robot.throttled(), 600), (BAN, 300)):
        robot.fail_next(answer)
        assert (await failure_of(robot.send())).retry_after == seconds


async def test_the_same_words_twice_are_not_dropped(notice):
    await notice.send("Your build failed")
    await notice.send("Your build failed")
    assert len(notice.accepted) == 2


async def test_a_cut_notice_keeps_its_reference(notice):
    await notice.send("汉" * 1000)
    assert notice.accepted[0].text.splitlines()[-1].startswith("ref ")
    assert notice.accepted[0].text.count("汉") > 600


async def test_a_retry_that_was_dropped_as_a_repeat_counts_as_delivered(notice):
    delivery = notice.delivery()
    await notice.channel.send(delivery)
    assert (await status_of(notice, await notice.channel.send(delivery))).status == "delivered"
    assert len(notice.accepted) == 1


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ({"read_user_id_list": ["manager4220"]}, "read"),
        ({"invalid_user_id_list": ["manager4220"]}, "refused"),
        ({"failed_user_id_list": ["manager4220"]}, "failed"),
        ({"forbidden_user_id_list": ["manager4220"]}, "failed"),
        (Notice().forbidden("143105"), "failed"),
        (Notice().forbidden("143103"), "failed"),
    ],
)
async def test_a_query_finds_silent_drops(notice, result, status):
    task = await notice.send()
    notice.results[int(task)] |= result
    assert (await status_of(notice, task)).status == status


async def test_a_probe_sends_nothing(notice):
    await notice.channel.probe()
    notice.open_channel(notice.settings() | notice.wrong_settings())
    assert (await failure_of(notice.channel.probe())).kind == "permanent"
    assert not notice.accepted


@pytest.mark.parametrize(
    ("changes", "heard"),
    [
        ({"text": None, "content": " yes"}, ["yes"]),
        (
            {
                "text": None,
                "content": {"richText": [{"text": "see "}, {"type": "picture"}, {"text": "this"}]},
            },
            ["see this"],
        ),
        ({"text": None, "content": {"downloadCode": "a picture"}}, []),
        ({"senderCorpId": "another organization"}, []),
        ({"senderStaffId": ""}, []),
    ],
)
async def test_only_words_of_staff_are_heard(notice, changes, heard):
    callback = notice.reply("yes", time.time())
    callback = replace(callback, body=json.dumps(callback.json() | changes).encode())
    assert [item.text for item in await notice.channel.parse(callback)] == heard


async def test_an_app_with_no_robot_takes_no_callbacks():
    async with Notice().running(robot=False) as notice:
        assert not notice.abilities.replies
        with pytest.raises(NotImplementedError):
            await notice.channel.verify(notice.reply("yes", time.time()))
