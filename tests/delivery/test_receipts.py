"""Receipts, and reading what became of a message."""

import asyncio

import pytest

from reach_fabric import Message, Receipt, Rejected, TaskGone
from reach_fabric.fabric.delivery.receipts import record_receipt
from reach_fabric.fabric.store.script import key_prefix
from reach_fabric.fabric.store.server import ask_once
from tests.delivery.conftest import Provider
from tests.support import failure_of


def receipt(fabric, delivery_id, status):
    return record_receipt(fabric._session, "chat", Receipt(delivery_id, status))


async def test_a_task_waits_for_its_receipt_across_a_restart_and_holds_up_no_other(start):
    chat = Provider(receipts=["delivered", "read"], size=40)
    fabric = await start(chat=(chat, {"concurrency": 1}))
    task = await fabric.submit("channel:chat", Message("word " * 20, until="read"), key="lane")
    await fabric.ask("channel:chat", "next", key="lane")
    assert await receipt(fabric, task.id, "delivered")
    await fabric.restart()
    await fabric.advance(3600)
    assert (await fabric.delivery(task.id)).status == "delivered"
    assert (await task.status()).state != "done"

    await receipt(fabric, task.id, "read")
    record = await task.result(timeout=5)
    assert (record.status, record.provider_id, record.cut, len(chat.tries)) == ("read", "id-1", True, 2)
    assert record.sent_at <= record.delivered_at < record.read_at


async def test_a_receipt_that_overtakes_the_providers_answer_is_kept(start):
    chat = Provider(receipts=["read"])
    fabric = await start(chat=chat)
    chat.while_sending = lambda delivery: receipt(fabric, delivery.id, "read")
    record = await asyncio.wait_for(fabric.ask("channel:chat", Message("hi", until="delivered")), 5)
    assert (record.status, record.provider_id) == ("read", "id-1")


async def test_a_wait_ends_with_how_far_it_got(start):
    fabric = await start(chat=Provider(receipts=["read"]), mute=Provider())
    task = await fabric.submit("channel:chat", Message("hi", until="read", escalate_after=300))
    await fabric.settle()
    await receipt(fabric, task.id, "delivered")
    await fabric.advance(301)
    assert (await task.result(timeout=5)).status == "delivered"
    record = await fabric.ask("channel:mute", Message("hi", until="read"))
    assert record.status == "sent" and "cannot tell" in record.decisions[0].reason


@pytest.mark.parametrize("stray", ["", "0" * 32, "é", "x" * 10_000])
async def test_a_receipt_for_nothing_is_dropped(start, stray):
    assert not await receipt(await start(chat=Provider()), stray, "read")


def test_no_other_news_passes_for_a_receipt():
    with pytest.raises(ValueError, match="'delivered' or 'read'"):
        Receipt("0" * 32, "bounced")


async def test_an_agent_reads_what_became_of_a_persons_messages(start):
    async def notify(ctx, text: str) -> None:
        ctx.tell("person:bo", text)

    async def recall(ctx, _: None) -> list[tuple[str, str | None, str | None]]:
        return [(report.status, report.channel, report.sender) for report in await ctx.deliveries("bo")]

    chat = Provider("ok", "permanent")
    fabric = await start(agents=[notify, recall], chat=chat)
    await fabric.ask("notify", "first")
    await fabric.settle()
    failed = await failure_of(fabric.ask("person:bo", "second"))
    await fabric.submit("person:bo", "third", delay=60)
    await receipt(fabric, chat.arrived[0].id, "read")
    expected = [["pending", None, None], ["failed", None, None], ["read", "chat", "notify"]]
    assert await fabric.ask("recall", None) == expected
    assert "bo" in (await fabric.delivery(failed.task_id)).error
    assert await fabric.deliveries("ann") == []

    with pytest.raises(Rejected, match="not a message"):
        await fabric.delivery((await fabric.submit("recall", None)).id)
    with pytest.raises(TaskGone):
        await fabric.delivery("nothing")
    with pytest.raises(Rejected, match="limit"):
        await fabric.deliveries("bo", limit=0)


async def test_a_persons_history_is_bounded_and_goes_with_its_tasks(start):
    fabric = await start(chat=Provider())
    records = await asyncio.gather(*(fabric.ask("person:bo", str(number)) for number in range(105)))
    key = f"{key_prefix('test')}history:person:bo"
    assert await ask_once(fabric.redis_url, "LLEN", key) == 100
    assert [report.task_id for report in await fabric.deliveries("bo", 2)] == [records[-1].id, records[-2].id]
    await fabric.advance(2 * 86400)
    assert not await ask_once(fabric.redis_url, "EXISTS", key)
