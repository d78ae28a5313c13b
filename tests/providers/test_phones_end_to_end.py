"""Twilio, Aliyun and JPush under the real engine, with its callback server, Redis and clock."""

import asyncio
import random
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import httpx
import pytest

from reach_fabric import App, Context, Message, Question
from reach_fabric.adapters.callbacks.server import serve_callbacks
from reach_fabric.testing.capture import Outbox
from reach_fabric.testing.kit import run_in_process
from tests.delivery.carrier import Exchange
from tests.delivery.conftest import QUIET
from tests.providers import aliyun_sms_stand_in, jpush_stand_in, twilio_stand_in
from tests.servers import closed_port


@dataclass
class Kind:
    stand_in: type
    first_address: str
    settings: dict
    secrets: tuple

    def address(self, number):
        return f"{self.first_address[:-2]}{number:02}"


KINDS = {
    "twilio": Kind(
        twilio_stand_in.TwilioStandIn, "+12025550100", {"bucket": "1000/s"}, (twilio_stand_in.TOKEN,)
    ),
    "aliyun_sms": Kind(
        aliyun_sms_stand_in.AliyunSmsStandIn,
        "+8613800138000",
        {},
        (aliyun_sms_stand_in.SECRET, aliyun_sms_stand_in.CALLBACK_TOKEN),
    ),
    "jpush": Kind(
        jpush_stand_in.JPushStandIn,
        "1507bfd3a7c568d4700",
        {},
        (jpush_stand_in.SECRET, jpush_stand_in.LOGIN[6:]),
    ),
}
SMS = ["twilio", "aliyun_sms"]


class Run(Exchange):
    async def post(self, callback):
        return (
            await self.client.post(callback.url, content=callback.body, headers=callback.headers)
        ).status_code


@asynccontextmanager
async def running(type_name, people=1, agents=()):
    """People p0, p1 and so on have an address on the channel `out`. Replies come from p0."""
    kind = KINDS[type_name]
    with closed_port() as port:
        url = f"http://127.0.0.1:{port}"
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(kind.stand_in().running())
        provider.callback_url, provider.address = f"{url}/channels/out", kind.address(0)
        config = {
            "channels": {"out": {"type": type_name, **provider.settings(), **kind.settings}},
            "people": {f"p{n}": {"addresses": {"out": kind.address(n)}} for n in range(people)},
            "callbacks": {"public_url": url, "port": port},
            "limits": {"backoff": 0.005},
        }
        app = App("test", config=config | QUIET)
        for handler in agents:
            app.agent(handler, subscribes=["channel:out"])
        plan = app.plan()
        fabric = await stack.enter_async_context(run_in_process(plan, Outbox()))
        await stack.enter_async_context(serve_callbacks(fabric._session, plan.hosted))
        client = await stack.enter_async_context(httpx.AsyncClient(trust_env=False))
        yield provider, Run(fabric, plan, client, url)


@pytest.mark.parametrize("type_name", KINDS)
async def test_with_a_third_of_callbacks_dropped_every_delivery_reaches_its_true_state(type_name):
    dice, count = random.Random(3), 30
    # JPush never says that a message failed, so such a one can only time out.
    lost = "sent" if type_name == "jpush" else "failed"
    async with running(type_name, count) as (provider, run):
        records = await asyncio.gather(*(run.fabric.ask(f"person:p{n}", f"No. {n}") for n in range(count)))
        truth = [dice.choice(["delivered", "delivered", lost]) for _ in records]
        for record, state in zip(records, truth, strict=True):
            (provider.deliver if state == "delivered" else provider.lose)(record.provider_id)
        heard = dice.sample(range(count), count * 2 // 3)
        for number in heard + heard[:5]:
            assert await run.post(provider.report(records[number].provider_id)) == 200
        by_callbacks = [state if number in heard else "sent" for number, state in enumerate(truth)]
        assert [await run.status(record) for record in records] == by_callbacks != truth

        await run.fabric.advance(15 * 60)
        assert [await run.status(record) for record in records] == truth
        assert len(provider.accepted) == count


async def test_a_push_that_never_arrives_times_out_for_review():
    async with running("jpush") as (_, run):
        record = await run.fabric.ask("person:p0", "Hello")
        await run.fabric.advance(13 * 3600 + 1)
        assert (await run.status(record), len(await run.fabric.review())) == ("timed_out", 1)


@pytest.mark.parametrize("type_name", KINDS)
async def test_a_send_whose_answer_is_lost_arrives_once_and_is_still_followed(type_name):
    async with running(type_name) as (provider, run):
        provider.fail_next("hang up")
        task = await run.fabric.submit("person:p0", Message(markdown="**Ready**", title="Draft"))
        await run.fabric.advance(120)
        record = await task.result(timeout=1)
        assert len(provider.accepted) == 1
        provider.deliver(record.provider_id or next(iter(provider.records)))
        await run.fabric.advance(15 * 60)
        assert await run.status(record) == "delivered"


@pytest.mark.parametrize("type_name", KINDS)
async def test_forgeries_change_nothing_and_no_secret_is_stored(type_name, caplog):
    async with running(type_name) as (provider, run):
        record = await run.fabric.ask("person:p0", "Hello")
        callback = provider.receipt(record.provider_id, time.time())
        for forgery in provider.forged(callback):
            assert not forgery.url or await run.post(forgery) == 401
        assert await run.status(record) == "sent"

        # An authentic one that cannot be read is kept for replay.
        unreadable = {
            "twilio": lambda: twilio_stand_in.signed(callback.url, {"Odd": "kept-for-replay"}),
            "aliyun_sms": lambda: provider.push({"odd": "kept-for-replay"}),
            "jpush": lambda: provider.report("kept-for-replay"),
        }
        assert await run.post(unreadable[type_name]()) == 200
        stored = (await run.stored()).decode("latin-1")
        assert "kept-for-replay" in stored
        assert not [secret for secret in KINDS[type_name].secrets if secret in stored + caplog.text]


@pytest.mark.parametrize(("type_name", "stop"), [("twilio", "Quit"), ("aliyun_sms", "TD")])
async def test_a_resent_reply_is_heard_once_and_a_replayed_start_undoes_no_stop(type_name, stop):
    heard = []

    async def listen(ctx: Context, text: str) -> None:
        heard.append(text)

    async with running(type_name, agents=[listen]) as (provider, run):
        now = time.time()

        async def is_subscribed_after(text, at=now):
            await run.post(provider.reply(text, at))
            await run.fabric.settle()
            return not (await run.fabric.people.get("p0")).is_unsubscribed("out", None)

        assert await is_subscribed_after("你好") and await is_subscribed_after("你好")
        assert heard == ["你好"]
        assert not await is_subscribed_after(stop)
        assert await is_subscribed_after("START")
        assert not await is_subscribed_after("STOP")
        assert not await is_subscribed_after("START")
        assert not await is_subscribed_after("UNSTOP", now - 5 * 86400)


@pytest.mark.parametrize("type_name", SMS)
async def test_a_question_is_asked_once_despite_a_cut_and_answered_by_sms(type_name):
    async with running(type_name) as (provider, run):
        provider.fail_next("hang up")
        task = await run.fabric.submit("person:p0", Question("Publish?", choices=["publish", "drop"]))
        await run.fabric.advance(15 * 60)
        [asked] = provider.accepted
        assert "2. drop" in asked.text
        await run.post(provider.reply("2", time.time()))
        assert (await task.result(timeout=5)).choice == "drop"
