"""Outside sends are honest."""

import asyncio
import random
from collections import Counter

import pytest

from reach_fabric import Receipt
from reach_fabric.fabric.delivery.receipts import record_receipt
from tests.delivery.conftest import Provider, queue_of
from tests.support import failure_of


async def lose_lease(fabric, provider, channel="chat"):
    """What a kill leaves behind: an intent with no verdict, and a host that says nothing more."""
    await provider.hanging.wait()
    provider.hanging.clear()
    host = fabric._hosts[f"channel:{channel}", 0]
    await fabric._session.store.evict(host.token, crashed=True)
    await fabric.restart()


async def stop_host(fabric, provider):
    await provider.hanging.wait()
    provider.hanging.clear()
    await fabric.restart()


CUTS = pytest.mark.parametrize("cut", [lose_lease, stop_host])


@pytest.mark.parametrize("address", ["person:bo", "channel:chat"])
async def test_an_unknown_send_is_resent_once_and_then_reviewed(start, address):
    chat = Provider("unknown", "transient", "unknown")
    fabric = await start(chat=(chat, {"attempts": 9}))
    task = await fabric.submit(address, "hi")
    await fabric.advance(120)
    assert "already resent once" in str(await failure_of(task.result(timeout=5)))
    assert (len(chat.tries), chat.texts) == (3, ["hi", "hi"])
    assert (await fabric.delivery(task.id)).status == "unknown"
    assert [(alert.kind, alert.task_id) for alert in await fabric.alerts()] == [("send_review", task.id)]

    (kept,) = await fabric.review()
    await kept.replay()
    await task.result(timeout=5)
    assert len(chat.arrived) == 3


async def test_the_one_resend_goes_by_the_next_channel_and_no_third_is_tried(start):
    chat, mail, sms = Provider(otherwise="unknown"), Provider("ok", "unknown"), Provider()
    fabric = await start(chat=chat, mail=mail, sms=sms)
    assert (await fabric.ask("person:ann", "first")).channel == "mail"
    assert (chat.texts, mail.texts) == (["first"], ["first"])
    await failure_of(fabric.ask("person:ann", "second"))
    assert sum(provider.texts.count("second") for provider in (chat, mail, sms)) <= 2


@pytest.mark.parametrize(("settings", "priority"), [({}, "bulk"), ({"on_unknown": "Review"}, "normal")])
@pytest.mark.parametrize("step", ["unknown", "hang"])
async def test_bulk_mail_and_careful_channels_are_never_resent(start, settings, priority, step):
    chat, mail = Provider(step), Provider()
    fabric = await start(chat=(chat, settings), mail=mail)
    task = await fabric.submit("person:ann", "hi", priority=priority)
    if step == "hang":
        await lose_lease(fabric, chat)
    assert "may not be resent" in str(await failure_of(task.result(timeout=5)))
    assert (chat.texts, mail.texts) == (["hi"], [])
    assert [kept.id for kept in await fabric.review()] == [task.id]


@CUTS
async def test_a_send_cut_off_by_its_host_counts_as_unknown(start, cut):
    chat = Provider(otherwise="hang")
    fabric = await start(chat=chat)
    task = await fabric.submit("channel:chat", "hi")
    await cut(fabric, chat)
    await cut(fabric, chat)
    assert (await failure_of(task.result(timeout=5))).causes[0].kind == "review"
    assert chat.texts == ["hi", "hi"]
    assert (await queue_of(fabric, "chat")).sends == {"unknown": 2}


async def test_mail_that_had_not_begun_when_its_host_died_is_not_in_doubt(start):
    chat = Provider("hang")
    fabric = await start(chat=(chat, {"concurrency": 1}))
    tasks = [await fabric.submit("channel:chat", str(number), priority="bulk") for number in range(4)]
    await lose_lease(fabric, chat)
    await failure_of(tasks[0].result(timeout=5))
    await asyncio.gather(*(task.result(timeout=5) for task in tasks[1:]))
    assert sorted(chat.texts) == ["0", "1", "2", "3"]


async def test_inside_a_deduplication_window_only_that_channel_repeats_it(start):
    chat, mail = Provider(*["unknown"] * 2, *["transient"] * 5, dedup_window=3600), Provider()
    fabric = await start(chat=chat, mail=mail)
    task = await fabric.submit("person:ann", "hi", priority="bulk")
    await fabric.advance(300)
    assert (await task.result(timeout=5)).channel == "chat"
    assert (chat.texts, mail.texts) == (["hi"], [])


async def test_once_the_window_has_closed_the_fallback_is_the_one_resend(start):
    chat, mail = Provider("unknown", otherwise="transient", dedup_window=100), Provider()
    fabric = await start(chat=chat, mail=mail)
    task = await fabric.submit("person:ann", "hi")
    await fabric.advance(80)
    assert not mail.tries
    await fabric.advance(80)
    assert (await task.result(timeout=5)).channel == "mail"


@pytest.mark.parametrize(("step", "provider_id"), [("unknown", "found"), ("hang", "found"), ("lost", "id-1")])
async def test_a_provider_that_can_be_asked_gets_it_exactly_once(start, step, provider_id):
    chat, mail = Provider(step, can_ask=True), Provider()
    fabric = await start(chat=chat, mail=mail)
    task = await fabric.submit("person:ann", "hi", priority="bulk")
    if step == "hang":
        await lose_lease(fabric, chat)
    record = await task.result(timeout=5)
    assert (record.channel, record.provider_id, chat.texts, mail.texts) == ("chat", provider_id, ["hi"], [])


async def test_a_provider_that_cannot_answer_keeps_the_fallback_waiting_only_so_long(start):
    chat, mail = Provider("unknown", can_ask=True), Provider()
    chat.lookup_fails = True
    fabric = await start(
        {"limits": {"backoff": 30, "breaker_pause": 200}}, chat=(chat, {"attempts": 1}), mail=mail
    )
    task = await fabric.submit("person:ann", "hi")
    await fabric.advance(550)
    assert not mail.tries
    await fabric.advance(300)
    assert (await task.result(timeout=5)).channel == "mail"
    assert len(chat.tries) == 1


async def test_a_receipt_settles_the_doubt(start):
    chat = Provider("hang")
    fabric = await start(chat=chat)
    task = await fabric.submit("channel:chat", "hi", priority="bulk")
    await chat.hanging.wait()
    assert await record_receipt(fabric._session, "chat", Receipt(task.id, "delivered"))
    await lose_lease(fabric, chat)
    await task.result(timeout=5)
    assert chat.texts == ["hi"]


async def test_a_host_that_has_lost_its_lease_begins_no_send(start, monkeypatch):
    chat = Provider()
    fabric = await start(chat=chat)
    host, held_up = fabric._hosts["channel:chat", 0], asyncio.Queue()
    monkeypatch.setattr(host, "on_claim", held_up.put_nowait)
    task = await fabric.submit("channel:chat", "hi")
    claim = await held_up.get()
    await fabric._session.store.evict(host.token, crashed=True)
    type(host).on_claim(host, claim)
    await fabric.settle()
    monkeypatch.undo()
    await fabric.restart()
    await task.result(timeout=5)
    assert chat.texts == ["hi"]


@pytest.mark.parametrize("seed", range(3))
async def test_whatever_happens_nothing_is_lost_or_sent_more_often_than_promised(start, seed):
    chance = random.Random(seed)
    steps = ["ok"] * 4 + ["transient", "throttled", "unknown", "lost", "hang"]
    plain, other = (Provider(*chance.choices(steps, k=60)) for _ in range(2))
    windowed = Provider(*chance.choices(steps, k=30), dedup_window=86400)
    askable = Provider(*chance.choices(steps, k=30), can_ask=True)
    providers = {"plain": plain, "other": other, "windowed": windowed, "askable": askable}
    settings = {"concurrency": 3, "patience": 2, "rate": {"amount": 8, "per": 5}}
    ways = [("plain", "other"), ("other", "plain"), ("windowed", "askable"), ("askable", "windowed")]
    people = {f"p{n}": {"addresses": dict.fromkeys(ways[n % 4], f"a{n}")} for n in range(12)}
    fabric = await start({"people": people}, **{name: (one, settings) for name, one in providers.items()})
    mail = [(number % 12, chance.choice(["normal", "bulk"])) for number in range(48)]
    tasks = [await fabric.submit(f"person:p{to}", "hi", priority=priority) for to, priority in mail]

    store = fabric._session.store
    while (await fabric.overview()).open:
        for name, provider in providers.items():
            if provider.hanging.is_set():
                provider.hanging.clear()
                await store.evict(fabric._hosts[f"channel:{name}", 0].token, crashed=chance.random() < 0.5)
                await fabric.restart()
        await store.advance(min(await store.next_due() or 0, 1000))
        await store.sweep()

    copies = Counter(delivery.id for provider in providers.values() for delivery in provider.arrived)
    reviewed = {task.id for task in await fabric.review()}
    for task, (to, priority) in zip(tasks, mail, strict=True):
        is_safe, status = to % 4 >= 2, (await fabric.delivery(task.id)).status
        assert copies[task.id] <= (1 if is_safe or priority == "bulk" else 2)
        assert (status, task.id in reviewed) in [("sent", False), *([] if is_safe else [("unknown", True)])]
        assert copies[task.id] or status == "unknown"
