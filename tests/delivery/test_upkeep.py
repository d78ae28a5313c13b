"""A channel's recurring jobs: asking after deliveries, polling, and correcting the quota."""

import asyncio
import random

import pytest

from reach_fabric import Message, Receipt, TaskGone
from reach_fabric.fabric.delivery.upkeep import Upkeep
from reach_fabric.fabric.store.upkeep import ChannelStore
from reach_fabric.protocols.inbound import Inbound, Unreadable
from tests.delivery.carrier import SECRET, Carrier, exchange, failing
from tests.delivery.conftest import queue_of
from tests.support import failure_of


async def test_with_a_third_of_callbacks_dropped_every_delivery_reaches_its_true_state():
    sms, dice = Carrier("status"), random.Random(7)
    stories = [["delivered"], ["delivered", "read"], ["failed"], ["blocked"]]
    async with exchange(sms=sms) as x:
        records = await asyncio.gather(*(x.fabric.ask("channel:sms", str(n)) for n in range(150)))
        reports = []
        for record in records:
            story = dice.choice(stories)
            sms.truth[record.provider_id] = story[-1]
            reports += [{"provider_id": record.provider_id, "status": status} for status in story]
        dice.shuffle(reports)
        await x.tell(*reports[len(reports) // 3 :])
        truth = [sms.truth[record.provider_id] for record in records]
        assert [await x.status(record) for record in records] != truth

        await x.fabric.advance(570)
        assert not sms.asked
        await x.fabric.advance(60)
        assert [await x.status(record) for record in records] == truth
        assert len({sent.provider_id for sent in sms.asked}) == len(sms.asked) < len(records)


async def test_what_stays_sent_is_asked_every_five_minutes_and_then_goes_to_review():
    sms = Carrier("status", receipt_timeout=3600)
    async with exchange({"limits": {"retention": 60}}, sms=sms) as x:
        fabric = x.fabric
        record = await fabric.ask("person:bo", "hi")
        await fabric.advance(3500)
        assert len(sms.asked) in (10, 11) and sms.asked[0].address == "bo-first"
        assert await x.status(record) == "sent" and not await fabric.review()

        await fabric.advance(101)
        [overdue], [alert] = await fabric.review(), await fabric.alerts()
        assert await x.status(record) == "timed_out" and alert.task_id == record.id
        assert record.id in str(await failure_of(overdue.result()))
        await overdue.replay()
        assert "still no receipt" in str(await failure_of(overdue.result()))
        sms.truth["m1"] = "delivered"
        await overdue.replay()
        await fabric.settle()
        assert await x.status(record) == "delivered" and not await fabric.review() and len(sms.sent) == 1
        assert (await fabric.overview()).open == 0


async def test_a_late_receipt_ends_the_review_and_an_unread_message_never_needs_one():
    async with exchange(sms=Carrier(), chat=Carrier(receipts=["read"])) as x:
        late, unread = [await x.fabric.ask(f"channel:{name}", "hi") for name in ("sms", "chat")]
        await x.fabric.advance(86000)
        assert await x.status(unread) == "sent"
        await x.fabric.advance(401)
        assert len(await x.fabric.review()) == 1
        await x.report("m1", "delivered")
        assert await x.status(late) == "delivered" and not await x.fabric.review()
        await x.fabric.advance(3 * 86400)
        assert not await x.keys("*provider-ids") and not await x.keys("*awaited*")


async def test_a_provider_that_throttles_is_left_alone_and_a_used_quota_holds_up_no_query():
    sms = Carrier("status", settings={"quota": 20})
    async with exchange(sms=sms) as x:
        records = await asyncio.gather(*(x.fabric.ask("channel:sms", str(n)) for n in range(20)))
        sms.faults["status"] = failing("throttled", 200)
        await x.fabric.advance(700)
        assert len(sms.asked) == 1 and SECRET.encode() not in await x.stored()
        sms.faults.clear()
        sms.truth = {record.provider_id: "read" for record in records}
        await x.fabric.advance(500)
        assert {await x.status(record) for record in records} == {"read"}


async def test_a_wait_for_read_ends_by_asking():
    sms = Carrier("status")
    async with exchange(sms=sms) as x:
        task = await x.fabric.submit("person:bo", Message("hi", until="read"))
        sms.truth["m1"] = "delivered"
        await x.fabric.advance(7200)
        assert len(sms.asked) < 8
        sms.truth["m1"] = "read"
        await x.fabric.advance(7200)
        assert (await task.result(timeout=5)).status == "read"


async def test_polling_goes_on_from_its_cursor_and_passes_over_a_bad_item():
    heard, mail = [], Carrier("poll", poll=30, receipts=[])

    async def desk(ctx, text: str) -> None:
        heard.append(text)
        ctx.tell(ctx.sender, "thanks")

    async with exchange(agents=[(desk, {"subscribes": "channel:mail"})], mail=mail) as x:
        fabric, record = x.fabric, await x.fabric.ask("person:bo", "hi")
        mail.mailbox += [
            Inbound(id="1", address="ann-mail", text="one", reply_to="<one>"),
            Unreadable("torn"),
            Inbound(id="2", address="ann-mail", text="x" * 1_000_001),
            Receipt(None, "refused", "m1", reason="no such user"),
            Inbound(id="1", address="ann-mail", text="one"),
        ]
        await fabric.advance(31)
        assert heard == ["one"] and mail.cursors == [None, "0", "2", "4"]
        assert [delivery.thread for delivery in mail.sent] == [None, "<one>"]
        assert await x.status(record) == "failed"
        assert (await fabric.people.get("bo")).suppressed == {"mail": "no such user"}

        mail.faults["poll"] = failing("transient")
        await fabric.advance(60)
        [job] = (await ChannelStore(fabric._session.store, "mail").standing()).jobs
        assert mail.cursors[4:] == ["5", "5"] and job.error == "scripted, with ***"


async def test_one_process_polls_at_a_time_and_another_takes_over_from_a_dead_one():
    mail = Carrier("poll", poll=10)
    async with exchange(mail=mail) as x:
        await x.fabric.advance(0)
        session, store = x.fabric._session, ChannelStore(x.fabric._session.store, "mail")
        await session.store.advance(10_000)
        await asyncio.gather(*(Upkeep(session, x.plan.hosted).run_due() for _ in range(5)))
        assert len(mail.cursors) == 2

        assert (await asyncio.gather(session.store.advance(10_000), store.take("poll", "dead")))[1]
        await x.fabric.advance(25)
        assert len(mail.cursors) == 2
        await x.fabric.advance(6)
        assert len(mail.cursors) == 3 and not await store.hold("poll", "dead", "stale")


async def test_the_quota_is_corrected_at_the_start_and_then_each_noon():
    sms = Carrier("quota_used", settings={"quota": 10}, receipts=[])
    sms.used = 4
    async with exchange(sms=sms) as x:
        await x.fabric.advance(0)
        assert (await queue_of(x.fabric, "sms")).quota_left == 6
        now = await x.fabric.now()
        await x.fabric.advance(86400 + 11 * 3600 - (now.hour * 3600 + now.minute * 60 + now.second))
        sms.used = 10
        await x.fabric.ask("channel:sms", "hi")
        assert (await queue_of(x.fabric, "sms")).quota_left == 9
        await x.fabric.advance(3601)
        assert (await queue_of(x.fabric, "sms")).quota_left == 0


async def test_only_a_task_that_awaits_a_receipt_outlasts_its_retention():
    async with exchange({"limits": {"retention": 600}}, sms=Carrier(receipt_timeout=7200)) as x:
        arrived, silent = [await x.fabric.ask("person:bo", text) for text in "AB"]
        await x.report("m1", "delivered")
        await x.fabric.advance(700)
        with pytest.raises(TaskGone):
            await x.status(arrived)
        await x.fabric.advance(80000)
        assert await x.status(silent) == "timed_out"
        await x.fabric.advance(20000)
        with pytest.raises(TaskGone):
            await x.status(silent)
