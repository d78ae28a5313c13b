import asyncio
from datetime import timedelta

import pytest

from reach_fabric import Message
from tests.support import failure_of, make_app, until


@pytest.fixture
async def fabric(reach):
    channels = {name: {"type": "console", "patience": 0} for name in ("chat", "mail")}
    people = {
        "ann": {"addresses": {"chat": "@ann", "mail": "ann@example.com"}},
        "bo": {"addresses": {"chat": "@bo"}},
    }
    return await reach(make_app(people=people, channels=channels))


async def test_mail_goes_by_the_first_channel_that_the_person_and_the_message_allow(fabric):
    record = await fabric.ask("person:ann", "hello")
    assert (record.person, record.channel, record.status) == ("ann", "chat", "sent")
    await fabric.ask("person:ann", Message("formal", channels=["mail"]))
    await fabric.ask("channel:mail", "to all")
    assert [(sent.channel, sent.address, sent.text) for sent in fabric.sent] == [
        ("chat", "@ann", "hello"),
        ("mail", "ann@example.com", "formal"),
        ("mail", None, "to all"),
    ]
    assert "no address" in str(await failure_of(fabric.ask("person:bo", Message("x", channels=["mail"]))))


@pytest.mark.parametrize("kind", ["transient", "throttled", "unknown", "permanent", "refused"])
async def test_the_router_falls_back_and_keeps_a_persons_order(fabric, kind):
    fabric.break_channel("chat", kind)
    await asyncio.gather(*(fabric.ask("person:ann", str(number)) for number in range(10)))
    assert [(sent.channel, sent.text) for sent in fabric.sent] == [
        ("mail", str(number)) for number in range(10)
    ]


async def test_with_every_channel_down_mail_waits_and_delays_nobody_else(fabric):
    fabric.break_channel("chat")
    tasks = [await fabric.submit("person:bo", text) for text in ("first", "second")]
    doomed = await fabric.submit("person:bo", "soon stale", deadline=60)
    await fabric.advance(timedelta(minutes=20))
    assert (await fabric.ask("person:ann", "hi")).channel == "mail"
    assert (await failure_of(doomed.result())).reason == "expired"

    fabric.break_channel("chat", None)
    await fabric.advance(70)
    assert [(await task.result(timeout=5)).channel for task in tasks] == ["chat", "chat"]
    assert [sent.text for sent in fabric.sent if sent.person == "bo"] == ["first", "second"]
    assert [task.id for task in await fabric.review()] == [doomed.id]


async def test_mail_that_no_channel_will_take_fails_for_review(fabric):
    fabric.break_channel("chat", "refused")
    fabric.break_channel("mail", "permanent")
    failure = await failure_of(fabric.ask("person:ann", "hi"))
    assert "no channel can reach ann" in str(failure) and "permanent" in str(failure)
    (kept,) = await fabric.review()
    fabric.break_channel("mail", None)
    await kept.replay()
    await kept.result()
    assert [(sent.channel, sent.text) for sent in fabric.sent] == [("mail", "hi")]


async def test_the_health_table_merges_what_hosts_report(reach):
    app = make_app(lease=0.5)

    @app.agent(replicas=2, attempts=1)
    async def half(ctx, number: int) -> None:
        await asyncio.sleep(0.01)
        assert number % 2

    fabric = await reach(app)
    await asyncio.gather(*(fabric.ask(half, number) for number in range(4)), return_exceptions=True)

    async def reported():
        health = (await fabric.health()).get("half")
        return health and health.success_rate == pytest.approx(0.5, abs=0.02) and health

    health = await until(reported)
    assert (health.up, health.replicas) == (True, 2)
    assert health.latency >= 0.009
