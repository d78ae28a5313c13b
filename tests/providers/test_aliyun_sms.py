# ruff: noqa: RUF001
import json
import random
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from reach_fabric import Message, SendFailed
from reach_fabric.adapters.channels.aliyun_sms_events import CHINA
from reach_fabric.adapters.channels.aliyun_sms_signing import EMPTY_BODY_HASH, authorization, canonical_query
from reach_fabric.adapters.channels.aliyun_sms_templates import Approved
from reach_fabric.protocols.channel import Sent
from reach_fabric.protocols.inbound import Inbound, Unauthentic, Unreadable
from reach_fabric.testing.contract import ChannelContract
from tests.providers.aliyun_sms_stand_in import AliyunSmsStandIn


class TestAliyunSms(ChannelContract):
    stand_in = AliyunSmsStandIn


@pytest.fixture
async def aliyun():
    async with AliyunSmsStandIn(longest_value=35).running() as provider:
        yield provider


def test_the_signature_matches_the_published_vector():
    image = "win2019_1809_x64_dtc_zh-cn_40G_alibase_20230811.vhd"
    headers = {
        "x-acs-version": "2014-05-26",
        "host": "ecs.cn-shanghai.aliyuncs.com",
        "x-acs-action": "RunInstances",
        "x-acs-date": "2023-10-26T10:22:32Z",
        "x-acs-signature-nonce": "3156853299f313e23d1673dc12e1703d",
        "x-acs-content-sha256": EMPTY_BODY_HASH,
    }
    query = canonical_query({"RegionId": "cn-shanghai", "ImageId": image})
    signature = authorization("id", "YourAccessKeySecret", query, headers).rpartition("=")[2]
    assert signature == "06563a9e1b43f5dfe96b81484da74bceab24a1d853912eee15083a6f0f3283c0"


async def test_temporary_credentials_and_reserved_characters_are_signed():
    async with AliyunSmsStandIn().running(security_token="CAIS+temporary/token=") as aliyun:
        await aliyun.send("a b+c*~/%2F&='!(")
        [accepted] = aliyun.accepted
        assert accepted.text.endswith("a b+c*~/%2F&='!(")
        assert accepted.request.headers["x-acs-security-token"] == "CAIS+temporary/token="


@pytest.mark.parametrize(
    ("message", "code", "values"),
    [
        (Message("您的验证码是0482，5分钟内有效。\n", title="登录"), "SMS_1", {"code": "0482"}),
        (Message(markdown="**安**，订单A-7已发货。"), "SMS_3", {"name": "安", "order": "A-7"}),
        (Message("系统已恢复。"), "SMS_4", {}),
        (Message("通知：安，订单7已发货。"), "SMS_3", {"name": "通知：安", "order": "7"}),
        (Message("通知：开会"), "SMS_2", {"content": "开会"}),
        (Message('a"\nb', title="T"), "SMS_2", {"content": 'T a" b'}),
    ],
)
async def test_a_text_goes_as_the_template_that_spells_it(aliyun, message, code, values):
    await aliyun.send(message)
    query = aliyun.accepted[0].request.query
    assert (query["TemplateCode"], json.loads(query.get("TemplateParam", "{}"))) == (code, values)


async def test_free_text_is_cut_to_one_variable(aliyun):
    delivery = aliyun.delivery("长" * 100, language="zh")
    await aliyun.channel.send(delivery)
    assert delivery.cut
    assert "通知：" + "长" * 15 in aliyun.accepted[0].text


async def test_without_free_text_other_words_are_never_sent():
    async with AliyunSmsStandIn().running(free_text=None) as aliyun:
        with pytest.raises(SendFailed, match="none of the channel's `templates`") as caught:
            await aliyun.send("Hello")
        assert (caught.value.kind, aliyun.requests) == ("permanent", [])


def test_whatever_a_template_can_spell_is_found_and_spelt_alike():
    rng = random.Random(1)

    def letters(fewest):
        return "".join(rng.choices("ab", k=rng.randint(fewest, 3)))

    for _ in range(500):
        names = "wxyz"[: rng.randint(1, 4)]
        wording = letters(0) + "".join(f"{{{name}}}{letters(0)}" for name in names)
        text = wording.format(**{name: letters(1) for name in names})
        values = Approved.parse("SMS_1", wording).values_for(text, 3)
        assert wording.format(**values) == text
        assert all(1 <= len(value) <= 3 for value in values.values())


def test_many_variables_do_not_make_a_near_miss_exponential():
    template = Approved.parse("SMS_1", "".join(f"{{v{number}}}a" for number in range(14)) + "b")
    assert template.values_for("a" * 400, 35) is None


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"templates": {"SMS_2": "{{ code }}"}}, "variables as in {code}"),
        ({"free_text": "SMS_3"}, "a single variable"),
        ({"callback_token": "short"}, "at least 16"),
    ],
)
async def test_wrong_settings_are_explained(aliyun, changes, rule):
    with pytest.raises(ValidationError) as caught:
        aliyun.open_channel(aliyun.settings() | changes)
    assert rule in str(caught.value)


async def test_an_american_number_is_never_taken_for_a_mainland_one(aliyun):
    with pytest.raises(SendFailed, match="only numbers in mainland China"):
        await aliyun.send(address="+13125550123")
    aliyun.open_channel(aliyun.settings() | {"international": True})
    with pytest.raises(SendFailed, match="only numbers outside mainland China"):
        await aliyun.send()
    await aliyun.send(address="+85290000000")
    assert [request.query["PhoneNumbers"] for request in aliyun.requests] == ["85290000000"]


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("MOBILE_IN_BLACK", "refused"),
        ("USER_REJECT", "refused"),
        ("INVALID_NUMBER", "failed"),
        ("X", "failed"),
    ],
)
async def test_a_report_and_a_query_agree(aliyun, code, status):
    biz_id = await aliyun.send(id="5f1c")
    aliyun.lose(biz_id, code)
    asked = await aliyun.channel.status(Sent("5f1c", biz_id, aliyun.address, datetime.now(UTC)))
    assert (asked.status, asked.reason) == (status, code)
    assert await aliyun.channel.parse(aliyun.report(biz_id)) == [asked]


async def test_a_send_just_before_midnight_in_china_is_found(aliyun):
    biz_id = await aliyun.send()
    aliyun.deliver(biz_id)
    aliyun.records[biz_id]["SendDate"] = "2026-01-04 23:59:59"
    sent = Sent("5f1c", biz_id, aliyun.address, datetime(2026, 1, 4, 16, 0, 1, tzinfo=UTC))
    assert (await aliyun.channel.status(sent)).status == "delivered"


async def test_a_look_up_reads_every_page_and_waits_before_saying_no(aliyun):
    for number in range(25):
        await aliyun.send(id=f"{number:x}")
    assert await aliyun.channel.look_up(aliyun.delivery(id=f"{24:x}", tried_ago=1))
    with pytest.raises(SendFailed, match="no record of it yet"):
        await aliyun.channel.look_up(aliyun.delivery(tried_ago=1))


async def test_a_batch_survives_a_bad_entry_and_another_sign_names_reply(aliyun):
    now = time.time()
    entries = aliyun.written("ｔｄ", now), {"content": 1}, aliyun.written("别的", now) | {"sign_name": "别家"}
    ack = await aliyun.channel.verify(aliyun.push(*entries))
    stop, bad = await aliyun.channel.parse(aliyun.push(*entries))
    assert json.loads(ack.body)["code"] == 0
    assert (type(stop), stop.text, stop.address, type(bad)) == (Inbound, "STOP", aliyun.address, Unreadable)


async def test_without_a_callback_token_nothing_is_believed():
    async with AliyunSmsStandIn().running(callback_token=None) as aliyun:
        assert not aliyun.abilities.replies
        with pytest.raises(Unauthentic):
            await aliyun.channel.verify(
                replace(aliyun.reply("hi", time.time()), url="https://a.example?token=")
            )


async def test_it_reports_availability_and_the_days_count(aliyun):
    await aliyun.channel.probe()
    await aliyun.send()
    today = datetime.now(CHINA).date()
    assert [await aliyun.channel.quota_used(day) for day in (today, today - timedelta(2))] == [1, 0]
    aliyun.sign_status = 2
    with pytest.raises(SendFailed, match="is not approved"):
        await aliyun.channel.probe()
