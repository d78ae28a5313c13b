import asyncio
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from reach_fabric import Message, Receipt
from reach_fabric.adapters.channels.smtp import SmtpChannel
from reach_fabric.fabric.delivery.receipts import record_receipt
from tests.delivery.conftest import Provider, queue_of
from tests.support import failure_of, make_app


def most_within(times, seconds):
    return max(
        sum(timedelta(0) <= time - first <= timedelta(seconds=seconds) for time in times) for first in times
    )


async def submit_many(fabric, count, address="channel:chat", **options):
    return await asyncio.gather(*(fabric.submit(address, str(number), **options) for number in range(count)))


async def test_three_replicas_together_keep_to_twenty_a_minute(start):
    chat = Provider()
    fabric = await start(chat=(chat, {"replicas": 3, "concurrency": 4, "rate": "20/minute"}))
    tasks = await submit_many(fabric, 70)
    queue = await queue_of(fabric, "chat")
    assert (len(chat.arrived), queue.throttled, queue.running, queue.waiting) == (20, 50, 0, 0)
    assert (await tasks[-1].status()).waiting_for[0].kind == "limit"

    await fabric.advance(70)
    await fabric.restart()
    await fabric.advance(120)
    await asyncio.gather(*(task.result(timeout=5) for task in tasks))
    assert sorted(map(int, chat.texts)) == list(range(70))
    assert most_within(chat.times, 60) == 20
    assert all(
        host.heartbeat.tally.succeeded for (address, _), host in fabric._hosts.items() if "chat" in address
    )
    assert {(await task.status()).attempt for task in tasks} == {1}


async def test_a_bucket_and_a_window_both_hold(start):
    chat = Provider()
    limits = {"bucket": {"amount": 1, "per": 10, "burst": 3}, "rate": {"amount": 5, "per": 120}}
    fabric = await start(chat=(chat, limits))
    await submit_many(fabric, 8)
    await fabric.advance(200)
    assert [round((time - chat.times[0]).total_seconds(), -1) for time in chat.times] == [
        0,
        0,
        0,
        10,
        20,
        120,
        120,
        120,
    ]


async def test_critical_goes_ahead_of_those_waiting_but_not_past_the_limit(start):
    chat = Provider()
    fabric = await start(chat=(chat, {"replicas": 2, "rate": {"amount": 1, "per": 60}}))
    await submit_many(fabric, 4)
    await fabric.settle()
    await fabric.submit("person:ann", "fire", priority="critical")
    await fabric.advance(50)
    assert chat.texts == ["0"]
    await fabric.advance(200)
    assert chat.texts == ["0", "fire", "1", "2", "3"]


async def test_a_retry_takes_a_turn_and_a_message_that_never_sends_takes_none(start):
    chat = Provider("transient")
    fabric = await start(chat=(chat, {"rate": {"amount": 1, "per": 60}}))
    await failure_of(fabric.ask("channel:chat", Message("x", test_only=True)))
    task = await fabric.submit("channel:chat", "hi")
    await fabric.advance(65)
    await task.result(timeout=5)
    assert 60 < chat.gaps()[0] < 63


async def test_a_used_quota_means_fall_back_or_wait_for_midnight(start):
    chat, mail = Provider("ok", "permanent"), Provider()
    zone = ZoneInfo("Asia/Kathmandu")
    fabric = await start(
        {"limits": {"breaker_pause": 7200}},
        chat=(chat, {"quota": 2, "quota_timezone": "asia/kathmandu"}),
        mail=mail,
    )
    now = (await fabric.now()).astimezone(zone)
    midnight = (now + timedelta(days=2)).replace(hour=0, minute=0, second=0, microsecond=0)
    await fabric.advance(midnight - now - timedelta(minutes=10))

    await fabric.ask("channel:chat", "one")
    await failure_of(fabric.ask("channel:chat", "never sent, so not counted"))
    await fabric.ask("channel:chat", "two")
    assert (await fabric.ask("person:ann", "elsewhere")).channel == "mail"
    waiting = [
        await fabric.submit(address, "later", priority="critical")
        for address in ("person:bo", "channel:chat")
    ]
    queue = await queue_of(fabric, "chat")
    assert (queue.quota_left, queue.up) == (0, False)

    await fabric.advance(1800)
    await asyncio.gather(*(task.result(timeout=5) for task in waiting))
    assert chat.texts == ["one", "two", "later", "later"]
    assert timedelta(0) <= chat.times[3] - midnight < timedelta(seconds=5)


async def test_a_throttled_message_still_expires(start):
    chat = Provider()
    fabric = await start(chat=(chat, {"rate": {"amount": 1, "per": 60}}))
    await fabric.ask("channel:chat", "first")
    stale = await fabric.submit("channel:chat", "stale", deadline=30)
    await fabric.advance(120)
    assert (await failure_of(stale.result())).reason == "expired"
    assert chat.texts == ["first"]


async def test_a_task_that_waits_for_a_receipt_wakes_although_the_quota_is_used(start):
    chat = Provider(receipts=["read"])
    fabric = await start(chat=(chat, {"quota": 1}))
    task = await fabric.submit("channel:chat", Message("hi", until="read"))
    await fabric.settle()
    await fabric.restart()
    await record_receipt(fabric._session, "chat", Receipt(task.id, "read"))
    assert (await task.result(timeout=5)).status == "read"
    assert chat.texts == ["hi"]


async def test_a_captured_channel_keeps_the_real_ones_limits_and_abilities(reach):
    mail = {
        "type": "smtp",
        "host": "${HOST}",
        "rate": {"amount": 2},
        "abilities": {"cost": 3},
        "quota": "${QUOTA}",
    }
    fabric = await reach(make_app(channels={"mail": mail}))
    await submit_many(fabric, 3, "channel:mail")
    assert (await queue_of(fabric, "mail")).hosts[0].concurrency == 4
    assert len(fabric.sent) == 2
    abilities = fabric._session.settings.channels["mail"].abilities
    assert abilities == SmtpChannel.abilities.model_copy(update={"cost": 3})


async def test_a_process_that_sweeps_too_early_is_told_again_when_to(start, monkeypatch):
    """Or a fast limit would move only at the regular sweeps, once a second."""
    fabric = await start(chat=(Provider(), {"bucket": {"amount": 1, "per": 600}}))
    await submit_many(fabric, 2)
    await fabric.settle()
    await fabric._stop()
    store, plans = fabric._session.store, asyncio.Queue()
    monkeypatch.setattr(fabric._session, "_plan_sweep", plans.put_nowait)
    await store.advance(await store.next_due() - 1400)
    for _ in range(4):
        await store.sweep()
        assert await asyncio.wait_for(plans.get(), 5) <= 1.4


@pytest.mark.parametrize(
    ("script", "settings"),
    [((), {"rate": "1/hour"}), (("ok", "transient"), {"retry": "1h"})],
    ids=["limit", "retry"],
)
@pytest.mark.parametrize("moves", [False, True])
async def test_mail_that_waits_follows_what_the_person_changes_meanwhile(start, script, settings, moves):
    chat = Provider(*script)
    fabric = await start({"people": {}}, chat=(chat, settings))
    await fabric.people.add("cy", addresses={"chat": "old"})
    await fabric.ask("channel:chat", "first")
    task = await fabric.submit("person:cy", "private")
    await fabric.settle()
    await (
        fabric.people.update("cy", addresses={"chat": "new"}) if moves else fabric.people.unsubscribe("cy")
    )
    await fabric.advance(4500)
    assert (await task.result(timeout=5)).status == ("sent" if moves else "dropped")
    assert [delivery.address for delivery in chat.arrived[1:]] == (["new"] if moves else [])
    assert await fabric.alerts() == []
