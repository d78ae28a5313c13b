import asyncio

import httpx
import pytest

from reach_fabric import ConfigError, SendFailed
from reach_fabric.fabric.delivery.verdicts import classified, pause_after
from reach_fabric.protocols.channel import ChannelSettings
from reach_fabric.protocols.limits import Limits
from tests.delivery.conftest import Provider, queue_of
from tests.support import failure_of, until


async def test_a_transient_failure_gets_three_attempts_and_then_the_next_channel(start):
    chat, mail = Provider(otherwise="transient"), Provider()
    fabric = await start(chat=chat, mail=mail)
    assert (await fabric.ask("person:ann", "hi")).channel == "mail"
    assert len(chat.tries) == 3
    assert len({delivery.id for delivery in chat.tries + mail.tries}) == 1
    assert (await failure_of(fabric.ask("channel:chat", "hi"))).causes[0].kind == "transient"
    assert await fabric.alerts() == []


async def test_an_explicit_schedule_sets_the_pauses_and_the_attempts(start):
    chat = Provider(otherwise="transient")
    fabric = await start(chat=(chat, {"retry": "10s, 40, 160 seconds"}))
    task = await fabric.submit("channel:chat", "hi")
    await fabric.advance(300)
    await failure_of(task.result(timeout=5))
    assert chat.gaps() == [pytest.approx(pause, rel=0.2, abs=0.2 * pause + 1) for pause in (10, 40, 160)]


def test_pauses_spread_over_their_whole_range():
    explicit = [pause_after(2, ChannelSettings(retry=[1, 4, 16]), Limits()) for _ in range(2000)]
    assert 3.2 <= min(explicit) < 3.3 and 4.7 < max(explicit) <= 4.8
    default = [pause_after(3, ChannelSettings(), Limits()) for _ in range(2000)]
    assert 0 <= min(default) < 0.1 and 3.9 < max(default) <= 4


@pytest.mark.parametrize("kind", ["throttled", "transient"])
async def test_retry_after_holds_the_whole_channel(start, kind):
    chat, mail = Provider(SendFailed(kind, "slow down", retry_after=20)), Provider()
    fabric = await start(chat=chat, mail=mail)
    first = await fabric.submit("person:ann", "first")
    await fabric.settle()
    second = await fabric.submit("person:bo", "second")
    await fabric.advance(15)
    assert len(chat.tries) == 1
    await fabric.advance(6)
    assert {(await task.result(timeout=5)).channel for task in (first, second)} == {"chat"}


@pytest.mark.parametrize("kind", ["throttled", "transient"])
async def test_a_long_retry_after_delays_no_fallback_and_is_still_honoured(start, kind):
    chat, mail = Provider(SendFailed(kind, "come back later", retry_after=600)), Provider()
    fabric = await start(chat=chat, mail=mail)
    async with asyncio.timeout(5):
        assert [(await fabric.ask("person:ann", text)).channel for text in "ab"] == ["mail", "mail"]
    waiting = [await fabric.submit(address, address) for address in ("person:bo", "channel:chat")]
    await fabric.advance(590)
    assert len(chat.tries) == 1
    await fabric.advance(60)
    assert [(await task.result(timeout=5)).channel for task in waiting] == ["chat", "chat"]


async def test_being_throttled_spends_no_attempt(start):
    chat = Provider(*["throttled"] * 6)
    fabric = await start(chat=(chat, {"attempts": 1}))
    task = await fabric.submit("channel:chat", "hi")
    await fabric.advance(40)
    assert (await task.result(timeout=5)).status == "sent"
    assert (await task.status()).attempt == 1
    assert chat.gaps() == [pytest.approx(pause, rel=0.3, abs=0.5) for pause in (1, 1, 2, 4, 8, 16)]


async def test_a_provider_that_throttles_for_ever_counts_as_down(start):
    chat, mail = Provider(otherwise="throttled"), Provider()
    fabric = await start(chat=chat, mail=mail)
    first = await fabric.submit("person:ann", "first")
    await fabric.advance(30)
    assert (await first.result(timeout=5)).channel == "mail"
    for text in ("at once", "and later"):
        assert (await asyncio.wait_for(fabric.ask("person:ann", text), 5)).channel == "mail"
        await fabric.advance(35)


async def test_a_refusal_suppresses_that_address_and_raises_no_alert(start):
    chat, mail = Provider("refused"), Provider()
    fabric = await start(chat=chat, mail=mail)
    assert (await fabric.ask("person:ann", "hi")).channel == "mail"
    assert list((await fabric.people.get("ann")).suppressed) == ["chat"]
    assert (await fabric.ask("person:bo", "hi")).channel == "chat"
    assert await fabric.alerts() == []


async def test_an_adapter_can_put_a_message_up_for_review(start):
    fabric = await start(chat=Provider("review"), mail=(mail := Provider()))
    task = await fabric.submit("person:ann", "hi")
    await failure_of(task.result(timeout=5))
    assert [kept.id for kept in await fabric.review()] == [task.id]
    assert [alert.kind for alert in await fabric.alerts()] == ["send_review"]
    assert not mail.tries


async def test_an_open_breaker_means_fall_back_or_wait(start):
    chat, mail = Provider(otherwise="transient"), Provider()
    fabric = await start(chat=(chat, {"attempts": 1}), mail=mail)
    for _ in range(5):
        await failure_of(fabric.ask("channel:chat", "x"))
    assert (await queue_of(fabric, "chat")).tripped
    chat.otherwise = "ok"
    assert (await fabric.ask("person:ann", "hi")).channel == "mail"
    waiting = [await fabric.submit(address, "hi") for address in ("person:bo", "channel:chat")]
    await fabric.advance(20)
    assert len(chat.tries) == 5
    await fabric.advance(60)
    assert [(await task.result(timeout=5)).channel for task in waiting] == ["chat", "chat"]


async def test_health_is_that_of_the_sends_and_shows_the_quota(start):
    chat = Provider("transient", "refused", "transient")
    chat.while_sending = lambda _: asyncio.sleep(0.02)
    fabric = await start(chat=(chat, {"attempts": 1, "quota": 10}))
    await asyncio.gather(*(fabric.ask("channel:chat", "x") for _ in range(4)), return_exceptions=True)

    async def reported():
        health = (await fabric._session.store.health()).get("channel:chat")
        return health and health.success_rate == pytest.approx(0.5, abs=0.02) and health

    health = await until(reported)
    assert (health.up, health.quota_left, health.wait) == (True, 9, 0)
    assert health.latency >= 0.019


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (httpx.ReadTimeout("late"), "unknown"),
        (TimeoutError(), "unknown"),
        (ConnectionResetError(), "unknown"),
        (httpx.ConnectTimeout("late"), "transient"),
        (ConnectionRefusedError(), "transient"),
        (KeyError("x"), "transient"),
    ],
)
def test_a_stray_exception_that_shows_a_cut_exchange_is_unknown(error, kind):
    assert classified(error).kind == kind


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"retry": [1, 4], "attempts": 5}, "makes 3 attempts"),
        ({"retry": [-1]}, "retry"),
        ({"on_unknown": "drop"}, "resend"),
        ({"rate": {"amount": 0}}, "rate.amount"),
        ({"rate": 20}, "20/minute"),
        ({"rate": {"amount": 1, "per": 1e18}}, "rate.per"),
        ({"quota_timezone": "Mars/Base"}, "quota_timezone"),
        ({"abilities": {"szie": 3}}, "Did you mean 'size'"),
        ({"replicas": 0}, "replica"),
    ],
)
async def test_bad_settings_are_refused_at_the_start(start, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        await start(chat=(Provider(), settings))
