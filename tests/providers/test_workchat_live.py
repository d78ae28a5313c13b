"""The adapters of DingTalk, WeCom and Feishu in a running app."""

import json
import time
from dataclasses import replace

import pytest

from reach_fabric import Message, Question, TaskFailed
from tests.providers import dingtalk_stand_in as dingtalk
from tests.providers import feishu_stand_in as feishu
from tests.providers import wecom_stand_in as wecom
from tests.providers.workchat import each, live
from tests.support import until


@each([dingtalk.Notice, wecom.Application, feishu.Application])
async def test_one_reply_is_heard_however_it_is_replayed_resent_or_forged(stand_in):
    async with live(stand_in()) as site:
        provider, now = site.provider, time.time()
        true, unsent = provider.reply("你好", now), provider.reply("forged", now + 2)
        for callback in (*provider.forged(unsent), provider.reply("stale", now - 86400)):
            assert (await site.post(callback)).status_code == 401
        for callback in (true, true, provider.reply("你好", now + 1)):
            assert (await site.post(callback)).status_code == 200
        await until(lambda: provider.accepted)
        await site.fabric.settle()
        assert site.heard == ["你好"]
        [answer] = provider.accepted
        assert "You said: 你好" in answer.text


async def test_dingtalks_signed_headers_carry_no_second_body():
    async with live(dingtalk.Notice()) as site:
        true = site.provider.reply("no", time.time())
        body = json.dumps(true.json() | {"msgId": "another", "text": {"content": "yes"}}).encode()
        assert (await site.post(true)).status_code == 200
        assert (await site.post(replace(true, body=body))).status_code == 401
        await until(lambda: site.heard)
        await site.fabric.settle()
        assert site.heard == ["no"]


@each([wecom.Application, feishu.Application])
async def test_the_url_is_checked_and_a_press_answers_a_question(stand_in):
    async with live(stand_in()) as site:
        provider = site.provider
        assert "a1b2" in (await site.post(provider.challenge("a1b2"))).text
        task = await site.fabric.submit("person:ann", Question("Publish?", choices=["publish", "drop"]))
        await until(lambda: provider.accepted)
        await site.post(provider.press(provider.accepted[0].buttons[1], time.time()))
        answer = await task.result(timeout=10)
        assert (answer.choice, answer.by) == ("drop", "ann")


@pytest.mark.parametrize(("stand_in", "most"), [(dingtalk.Robot, 20), (wecom.Application, 30)])
async def test_the_default_pace_keeps_within_the_providers(stand_in, most):
    async with live(stand_in(), **({"to": stand_in.address} if stand_in.address else {})) as site:
        for number in range(most + 3):
            await site.fabric.tell("channel:out", f"Alert {number}")
        await site.fabric.settle()
        assert len(site.provider.accepted) == most
        await site.advance(62)
        assert (len(site.provider.accepted), site.provider.excess) == (most + 3, 0)


async def test_queries_find_a_notices_true_state():
    async with live(dingtalk.Notice(), to="manager4220") as site:
        tasks = [await site.fabric.submit("channel:out", "Hello") for _ in range(2)]
        arrived, dropped = [(await task.result()).provider_id for task in tasks]
        site.provider.deliver(arrived)
        site.provider.results[int(dropped)] |= site.provider.forbidden("143105")
        await site.advance(901)
        assert [(await site.fabric.delivery(task.id)).status for task in tasks] == ["delivered", "failed"]


async def test_feishu_tells_of_reading_by_event_or_else_by_query():
    async with live(feishu.Application(), to="ou_7d8a") as site:
        tasks = [await site.fabric.submit("channel:out", "Hello") for _ in range(3)]
        told, untold, _ = [(await task.result()).provider_id for task in tasks]
        await site.post(site.provider.receipt(told, time.time()))
        site.provider.deliver(untold)
        await site.advance(901)
        assert [(await site.fabric.delivery(task.id)).status for task in tasks] == [
            "read",
            "read",
            "delivered",
        ]


async def test_a_bad_mention_fails_with_its_reason():
    async with live(wecom.Robot()) as site:
        with pytest.raises(TaskFailed, match="cannot mention '@all'") as caught:
            await site.fabric.ask("channel:out", Message("Hello", mentions=["@all"]))
        assert caught.value.causes[0].kind == "permanent"


async def test_feishu_answers_in_the_group_that_asked():
    async with live(feishu.Application(), answer_in_groups=True) as site:
        await site.post(site.provider.reply("help", time.time(), chat_type="group", message_id="om_asked"))
        await until(lambda: site.provider.accepted)
        assert site.provider.accepted[0].thread == "om_asked"


async def test_feishu_shows_progress_in_one_card():
    async with live(feishu.Application()) as site:
        await site.fabric.submit("worker", ["reading", "writing"], progress_to="person:ann")
        await until(lambda: site.provider.accepted)
        await site.advance(250)
        await until(lambda: len(site.provider.accepted) == 2)
        shown = [(accepted.text.strip(), accepted.replaces) for accepted in site.provider.accepted]
        assert shown == [("reading", None), ("writing", "1")]
