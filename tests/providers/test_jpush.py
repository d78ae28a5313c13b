import asyncio
import time
from datetime import UTC, datetime

import pytest

from reach_fabric import SendFailed
from reach_fabric.protocols.channel import Sent
from reach_fabric.protocols.inbound import Callback, Unauthentic
from reach_fabric.testing.contract import ChannelContract
from tests.providers.jpush_stand_in import JPushStandIn, error


class TestJPush(ChannelContract):
    stand_in = JPushStandIn


@pytest.fixture
async def jpush():
    async with JPushStandIn().running() as provider:
        yield provider


async def test_cids_are_fetched_in_bulk_and_never_used_stale(jpush, monkeypatch):
    keys = await asyncio.gather(*(jpush.channel.issue_key() for _ in range(150)))
    assert (len(set(keys)), len(jpush.requests)) == (150, 2)
    old, later = set(jpush.cids), time.time() + 2 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert await jpush.channel.issue_key() not in old


async def test_a_resend_gets_the_first_sends_id(jpush):
    delivery = await jpush.keyed(jpush.delivery())
    assert await jpush.channel.send(delivery) == await jpush.channel.send(delivery)
    assert len(jpush.accepted) == 1


@pytest.mark.parametrize("address", ["all", "alias:", "alias:" + "名" * 14, "a,b"])
async def test_no_address_reaches_more_than_one(jpush, address):
    with pytest.raises(SendFailed, match="must be a registration id"):
        await jpush.send(address=address)


async def test_an_alias_and_the_environment_are_passed_on(jpush):
    await jpush.send(address="alias:all")
    push = jpush.accepted[0].request.json
    assert (push["audience"], push["options"]["apns_production"]) == ({"alias": ["all"]}, True)


@pytest.mark.parametrize(("address", "kind"), [("gone12345", "refused"), ("alias:gone", "permanent")])
async def test_only_a_registration_id_is_gone_for_good(jpush, address, kind):
    with pytest.raises(SendFailed) as caught:
        await jpush.send(address=address)
    assert caught.value.kind == kind


async def test_only_throttling_waits_for_the_rate_limits_reset(jpush):
    jpush.fail_next(error(1000, 500))
    with pytest.raises(SendFailed) as caught:
        await jpush.send()
    assert caught.value.retry_after is None


@pytest.mark.parametrize("count", ["ios_apns_received", "android_pns_received"])
async def test_an_arrival_by_any_route_counts(jpush, count):
    jpush.deliver(msg_id := await jpush.send(), count)
    receipt = await jpush.channel.status(Sent("5f1c", msg_id, jpush.address, datetime.now(UTC)))
    assert receipt.status == "delivered"


async def test_a_callback_is_believed_only_as_far_as_the_report_bears_it_out(jpush):
    jpush.deliver("149")
    callback = jpush.report(*range(150))
    assert [receipt.provider_id for receipt in await jpush.channel.parse(callback)] == ["149"]
    jpush.reports_work = False
    assert await jpush.channel.parse(callback) == []


async def test_the_consoles_check_is_echoed_but_no_markup_is(jpush):
    check = Callback({}, b"", f"{jpush.callback_url}?echostr=a1B2c3D4", "GET")
    assert ((await jpush.channel.verify(check)).body, await jpush.channel.parse(check)) == ("a1B2c3D4", [])
    with pytest.raises(Unauthentic):
        await jpush.channel.verify(Callback({}, b"", f"{jpush.callback_url}?echostr=<b>", "GET"))


async def test_a_probe_checks_the_credentials(jpush):
    await jpush.channel.probe()
    jpush.open_channel(jpush.settings() | jpush.wrong_settings())
    with pytest.raises(SendFailed, match="1004"):
        await jpush.channel.probe()
