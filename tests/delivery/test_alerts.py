import asyncio
import logging

import pytest

from reach_fabric import ConfigError, Message
from tests.delivery.conftest import Provider
from tests.metrics import serving
from tests.support import failure_of


async def fail_on(fabric, channel, times=1):
    await asyncio.gather(*(failure_of(fabric.ask(f"channel:{channel}", "x")) for _ in range(times)))
    await fabric.settle()


async def test_a_permanent_failure_is_logged_counted_stored_and_sent(start, caplog, monkeypatch):
    chat, ops, seen = Provider(otherwise="permanent"), Provider(), []

    async def pager(ctx, alert: Message) -> None:
        seen.append(alert.title)

    fabric = await start({"alerts": {"to": "channel:ops, pager"}}, [pager], chat=chat, ops=ops)
    with caplog.at_level(logging.ERROR, "reach_fabric"):
        await failure_of(fabric.ask("person:bo", "hi"))
        await fail_on(fabric, "chat", 49)

    (alert,) = await fabric.alerts()
    assert (alert.kind, alert.subject, alert.count) == ("send_failed", "chat", 50)
    assert alert.text == "scripted for (the address)"
    assert ops.texts == [f"{alert.text}\nDetails: reach trace {alert.task_id}"]
    assert seen == ["test: send_failed (chat)"]
    assert [record.getMessage() for record in caplog.records] == [f"alert send_failed for chat: {alert.text}"]
    async with serving(fabric._session, monkeypatch) as endpoint:
        scrape = await endpoint.showing(50, "reach_alerts_total", kind="send_failed")
    assert scrape("reach_alerts_total", kind="blocked_words") == 0
    assert scrape("reach_sends_total", address="channel:chat", verdict="permanent") == 50

    await fabric.advance(301)
    await fail_on(fabric, "chat")
    assert [alert.count for alert in await fabric.alerts()] == [1, 50]
    assert "raised 49 more times" in ops.texts[1]


async def test_an_alert_that_fails_raises_one_that_is_stored_but_not_sent(start):
    chat, ops = Provider(otherwise="permanent"), Provider(otherwise="permanent")
    fabric = await start({"alerts": {"to": ["person:ann", "channel:ops"], "every": 1}}, chat=chat, ops=ops)
    await fail_on(fabric, "chat")
    await fabric.advance(600)
    assert sorted(alert.subject for alert in await fabric.alerts()) == ["chat", "ops"]
    assert (len(chat.tries), len(ops.tries)) == (2, 2)


async def test_alerts_do_not_pile_up_behind_an_outage(start):
    chat, ops = Provider(otherwise="permanent"), Provider()
    fabric = await start({"alerts": {"to": "channel:ops"}}, chat=chat, ops=ops)
    await fabric.pause("channel:ops")
    for _ in range(3):
        await failure_of(fabric.ask("channel:chat", "x"))
        await fabric._session.store.advance(301_000)
    await fabric.resume("channel:ops")
    await fabric.settle()
    assert (len(await fabric.alerts()), len(ops.arrived)) == (3, 1)


async def test_many_different_alerts_are_all_stored_and_ten_are_sent(start):
    broken, ops = {f"c{number}": Provider(otherwise="permanent") for number in range(12)}, Provider()
    fabric = await start({"alerts": {"to": "channel:ops"}}, **broken, ops=ops)
    await asyncio.gather(*(fail_on(fabric, name) for name in broken))
    assert (len(await fabric.alerts()), len(ops.arrived)) == (12, 10)


async def test_a_misspelt_recipient_is_refused_at_the_start(start):
    with pytest.raises(ConfigError, match=r"alerts\.to.*Did you mean 'channel:chat'"):
        await start({"alerts": {"to": "channel:caht"}}, chat=Provider())
