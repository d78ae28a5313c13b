"""What holds for DingTalk, WeCom and Feishu alike."""

import random

import pytest

from reach_fabric import Action, Message, SendFailed
from tests.providers import dingtalk_stand_in as dingtalk
from tests.providers import feishu_stand_in as feishu
from tests.providers import wecom_stand_in as wecom
from tests.providers.workchat import each, failure_of

ROBOTS = [dingtalk.Robot, wecom.Robot, feishu.Bot]
APPS = [dingtalk.Notice, wecom.Application, feishu.Application]
PIECES = [*"[]()<>!&#;:\\|~-+=.@/\n\n  ", "a", "字", "1", "at id=all", "lt", "    ", "https://a.example/b"]


@each(ROBOTS + APPS)
async def test_any_text_beside_markup_is_shown_as_typed(stand_in):
    chance = random.Random(7)
    async with stand_in().running() as provider:
        for turn in range(60):
            text = "".join(chance.choices(PIECES + ["*", "_", "`"] * (turn % 3 == 0), k=14))
            await provider.send(Message(text, action=Action("Open", "https://example.com")))
            assert "".join(text.split()) in "".join(provider.accepted[-1].text.replace("\u200b", "").split())
            assert not provider.accepted[-1].pings


@each(ROBOTS)
@pytest.mark.parametrize("mention", ['a"></at><at id=all', "a><@all", "@all", "a b"])
async def test_a_mention_cannot_hold_markup(stand_in, mention):
    async with stand_in().running() as provider:
        with pytest.raises(SendFailed, match="cannot mention"):
            await provider.send(Message("Hello", mentions=[mention]))


@each(APPS)
async def test_an_address_is_one_recipient(stand_in):
    async with stand_in().running() as provider:
        for address in ("@all", "a|b", "a,b", "", None):
            with pytest.raises(SendFailed) as caught:
                await provider.send(address=address)
            assert caught.value.kind == "permanent"
            with pytest.raises(ValueError, match="one id"):
                provider.adapter.check_address(address or "")
        assert not provider.requests


@each(APPS)
async def test_mail_straight_to_the_channel_goes_to_its_own_recipient(stand_in):
    async with stand_in().running(to=stand_in.address) as provider:
        await provider.send(address=None)
    assert len(provider.accepted) == 1


@each([wecom.Application, feishu.Application])
async def test_an_unknown_user_is_refused(stand_in):
    async with stand_in().running() as provider:
        assert (await failure_of(provider.send(address="nobody"))).kind == "refused"


@each(ROBOTS + APPS)
async def test_code_can_be_copied(stand_in):
    code = "List<String> found = x<y ? f(*rest) : __all__;"
    async with stand_in().running() as provider:
        await provider.send(code)
        await provider.send(Message(markdown=f"```\n{code}\n```"))
    assert [code in accepted.text for accepted in provider.accepted] == [True, True]
