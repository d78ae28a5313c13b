"""A delivery's states, and what follows from a provider's report of a failure."""

import asyncio
from itertools import product
from typing import get_args

import pytest
from pydantic import SecretStr

from reach_fabric import Abilities, App, Channel, Message, Question
from reach_fabric.fabric.store.sends import TrailState
from reach_fabric.protocols.channel import ChannelSettings
from tests.delivery.carrier import Carrier, exchange, failing
from tests.metrics import serving
from tests.support import failure_of

STRENGTH = get_args(TrailState)
FALLING_BACK = {"people": {"ann": {"addresses": {"sms": "a", "mail": "b"}, "preferences": {"*": ["sms"]}}}}


async def test_receipts_in_any_order_and_number_end_in_the_strongest():
    said = ["timed_out", "duplicate", "blocked", "failed", "delivered", "read", "clicked"]
    stories = list(product(said, repeat=3))
    async with exchange(sms=Carrier()) as x:
        records = await asyncio.gather(*(x.fabric.ask("channel:sms", "hi") for _ in stories))
        for place in range(3):
            told = zip(records, stories, strict=True)
            await x.tell(*({"provider_id": r.provider_id, "status": story[place]} for r, story in told))
        ends = [max(story, key=STRENGTH.index) for story in stories]
        assert await asyncio.gather(*map(x.status, records)) == ends
        counts = await x.counts()
        assert counts["sent"] == len(stories)
        for milestone in ("delivered", "read"):
            assert counts[milestone] == sum(STRENGTH.index(end) >= STRENGTH.index(milestone) for end in ends)


@pytest.mark.parametrize(("said", "end"), [("read", "read"), ("refused", "failed")])
async def test_a_receipt_by_the_providers_id_is_kept_until_the_send_returns_that_id(said, end):
    sms = Carrier()
    async with exchange(sms=sms) as x:
        sms.while_sending = lambda provider_id: x.report(provider_id, said)
        assert await x.status(await x.fabric.ask("person:bo", "hi")) == end
        assert bool((await x.fabric.people.get("bo")).suppressed) == (said == "refused")
        assert not await x.keys("*early*")


async def test_another_channels_id_names_nothing():
    async with exchange(sms=Carrier(), mail=Carrier()) as x:
        record = await x.fabric.ask("channel:sms", "hi")
        await x.report("m1", "read", channel="mail")
        await x.tell({"delivery_id": record.id, "status": "failed"}, channel="mail")
        assert await x.status(record) == "sent"


async def test_where_success_means_delivered_nothing_waits_or_is_indexed():
    async with exchange(chat=Carrier(receipts=[], success="delivered")) as x:
        for address in ("channel:chat", "person:ann"):
            record = await asyncio.wait_for(x.fabric.ask(address, Message("hi", until="delivered")), 5)
            assert record.status == "delivered" and record.delivered_at
        assert await x.status(await x.fabric.ask("channel:chat", "hi")) == "delivered"
        assert await x.counts("chat") == {"sent": 3, "delivered": 3}
        assert not await x.keys("*provider-ids") and not await x.keys("*awaited*")


async def test_the_addressees_reply_shows_that_it_was_read():
    async with exchange(sms=Carrier()) as x:
        task = await x.fabric.submit("person:bo", Message("hi", until="read"))
        await x.fabric.settle()
        await x.tell({"kind": "reply", "id": "1", "address": "ann-sms", "text": "hm", "thread": "m1"})
        assert await x.status(task) == "sent"
        await x.tell({"kind": "reply", "id": "2", "address": "bo-first", "text": "hm", "thread": "m1"})
        assert (await task.result(timeout=5)).status == "read" and await x.status(task) == "replied"


@pytest.mark.parametrize("waiting", [1000, 0], ids=["in memory", "parked"])
async def test_a_failure_receipt_moves_a_waiting_message_on_until_no_channel_is_left(waiting):
    sms, mail = Carrier(), Carrier()
    async with exchange(FALLING_BACK | {"limits": {"waiting": waiting}}, sms=sms, mail=mail) as x:
        fabric = x.fabric
        saved, lost = [await fabric.submit("person:ann", Message(t, until="delivered")) for t in "AB"]
        await fabric.settle()
        for provider_id in ("m1", "m1", "m2"):
            await x.report(provider_id, "failed", reason="no signal")
            await fabric.settle()
        await fabric.restart()
        await fabric.advance(3600)
        assert [len(sms.sent), len(mail.sent), await x.status(saved)] == [2, 2, "sent"]

        await x.report("m1", "delivered", channel="mail")
        record = await saved.result(timeout=5)
        assert (record.status, record.channel) == ("delivered", "mail")
        assert ("receipt", "no signal") in [(one.rule, one.reason) for one in record.decisions]
        await x.report("m2", "blocked", channel="mail", reason="spam")
        assert "sms: no signal; mail: spam" in str(await failure_of(lost.result(timeout=5)))
        assert not (await fabric.people.get("ann")).suppressed


@pytest.mark.parametrize("waiting", [1000, 0], ids=["in memory", "parked"])
@pytest.mark.parametrize("abilities", [{}, {"receipts": [], "poll": 60}], ids=["receipts", "bounces only"])
async def test_a_question_that_did_not_arrive_goes_on_the_next_channel_and_stays_open(abilities, waiting):
    sms, mail = Carrier("poll", **abilities), Carrier()
    async with exchange(FALLING_BACK | {"limits": {"waiting": waiting}}, sms=sms, mail=mail) as x:
        task = await x.fabric.submit("person:ann", Question("Ship it?", choices=["yes", "no"]))
        await x.fabric.ask("person:ann", "It holds up no other mail")
        for channel in ("sms", "mail"):
            await x.report("m1", "failed", channel=channel)
            await x.fabric.settle()
            await x.fabric.restart()
        await x.fabric.advance(3600)
        assert [len(sms.sent), len(mail.sent)] == [2, 1]
        (question,) = await x.fabric.replies.open("ann")
        await x.fabric.replies.answer("ann", question.code, "yes")
        assert (await task.result(timeout=5)).choice == "yes"


async def test_a_late_failure_leaves_the_next_channel_its_time():
    sms, mail, chat = Carrier(), Carrier(), Carrier()
    async with exchange(sms=sms, mail=mail, chat=chat) as x:
        await x.fabric.submit("person:ann", Message("hi", until="read", escalate_after=100))
        await x.fabric.advance(101)
        await x.report("m1", "failed")
        await x.fabric.advance(90)
        assert [len(one.sent) for one in (sms, mail, chat)] == [1, 1, 0]
        await x.fabric.advance(10)
        assert len(chat.sent) == 1


async def test_a_timeout_is_a_failure_for_a_message_that_waits():
    mail = Carrier(receipts=[])
    async with exchange(FALLING_BACK, sms=Carrier(receipt_timeout=120), mail=mail) as x:
        task = await x.fabric.submit("person:ann", Message("hi", until="delivered"))
        direct = await x.fabric.submit("channel:sms", Message("hi", until="delivered"))
        await x.fabric.advance(121)
        assert ((record := await task.result(timeout=5)).status, record.channel) == ("sent", "mail")
        assert "no receipt came in 120 seconds" in str(await failure_of(direct.result(timeout=5)))
        assert [task.id for task in await x.fabric.review()] == [direct.id]


async def test_a_bounce_suppresses_the_address_that_it_went_to_once_even_after_its_task_is_gone():
    async with exchange(sms=Carrier(receipts=["read"])) as x:
        people = x.fabric.people
        await x.fabric.ask("person:bo", "hi")
        await people.update("bo", addresses={"sms": "bo-new"})
        await x.report("m1", "refused", address="bo-first")
        assert not (await people.get("bo")).suppressed
        await people.update("bo", addresses={"sms": "bo-first"})
        assert await people.unsuppress("bo", "sms")
        await x.report("m1", "refused", address="bo-first")
        assert not (await people.get("bo")).suppressed

        await x.fabric.ask("person:bo", "hi")
        await x.fabric.advance(3 * 86400)
        await x.report("m2", "refused", address="bo-first", reason="gone")
        assert (await people.get("bo")).suppressed == {"sms": "gone"}
        await people.unsuppress("bo", "sms")
        await x.report("m2", "refused", address="bo-first", reason="gone")
        assert not (await people.get("bo")).suppressed


async def test_erasure_leaves_no_address_in_a_trail_or_a_thread():
    async def work(ctx, _: None) -> None:
        ctx.progress("half")

    async with exchange(agents=[(work, {})], sms=Carrier("status", "edit", edits=True)) as x:
        await x.fabric.ask("work", None, progress_to="person:bo")
        await x.tell(
            {"kind": "reply", "id": "1", "address": "bo-first", "text": "hm", "reply_to": "bo-first"}
        )
        await x.fabric.settle()
        assert b"bo-first" in await x.stored()
        await x.fabric.people.erase("bo")
        assert not [key for key in await x.keys() if b"bo-first" in await x.dump(key)]
        assert not await x.keys("*provider-ids") and not await x.keys("*awaited*")


@pytest.mark.parametrize("address", ["person:bo", "channel:chat"])
async def test_each_tasks_progress_updates_one_message(address):
    async def work(ctx, name: str) -> None:
        for step in "123":
            ctx.progress(name + step)

    chat = Carrier("edit", edits=True)
    async with exchange(agents=[(work, {})], chat=chat) as x:
        for name in "ab":
            await x.fabric.ask("work", name, progress_to=address)
            await x.fabric.settle()
        await x.fabric.ask(address, Message("own", intent="progress"))
        assert [delivery.message.plain for delivery in chat.sent] == ["a1", "b1", "own"]
        assert chat.edited == [("m1", "a2"), ("m1", "a3"), ("m2", "b2"), ("m2", "b3")]
        assert (await x.counts("chat"))["sent"] == 3

        chat.faults["edit"] = failing("refused")
        await x.fabric.ask("work", "c", progress_to=address)
        await x.fabric.settle()
        assert len(chat.sent) == 6 and not (await x.fabric.people.get("bo")).suppressed


async def test_a_providers_key_is_asked_for_once_and_goes_with_every_try():
    push = Carrier("issue_key", dedup_window=3600, settings={"retry": [10, 10]})
    async with exchange(push=push) as x:
        push.faults["issue_key"] = failing("unknown")
        task = await x.fabric.submit("channel:push", "hi", priority="bulk")
        await x.fabric.settle()
        push.faults = {"send": failing("unknown")}
        await x.fabric.advance(13)
        push.faults = {}
        await x.fabric.advance(13)
        await task.result(timeout=5)
        [sent] = push.sent
        assert (push.keys, sent.provider_key, sent.callback_url) == (1, "key-1", f"{x.url}/channels/push")


async def test_a_recipients_limit_holds_up_nobody_else():
    sms = Carrier(settings={"per_recipient": ["1/minute", "2/hour"]})
    async with exchange(sms=sms) as x:
        for address in ("person:bo", "person:bo", "person:bo", "person:ann"):
            await x.fabric.submit(address, "hi")
        for span, count in ((0, 2), (62, 3), (3400, 3), (200, 4)):
            await x.fabric.advance(span)
            assert len(sms.sent) == count


async def test_the_metrics_count_only_the_states_that_a_channel_can_tell(monkeypatch):
    async with exchange(sms=Carrier(), mute=Carrier(receipts=[])) as x:
        await x.fabric.ask("channel:mute", "hi")
        await x.fabric.submit("person:bo", Question("ok?"))
        await x.fabric.settle()
        await x.tell({"kind": "reply", "id": "1", "address": "bo-first", "text": "fine"})
        async with serving(x.fabric._session, monkeypatch) as endpoint:
            scrape = await endpoint.scrape()
        found = {
            (one.labels["address"], one.labels["state"]): one.value
            for one in scrape.samples
            if one.name == "reach_deliveries_total"
        }
        assert [found["channel:sms", state] for state in ("sent", "delivered", "read", "replied")] == [1] * 4
        assert found["channel:mute", "sent"] == 1 and ("channel:mute", "delivered") not in found


async def test_a_provider_is_asked_about_the_message_as_it_was_sent():
    sms = Carrier("look_up", title=False, settings={"retry": [30]})

    async def hang_up(_):
        raise failing("unknown")

    sms.while_sending = hang_up
    async with exchange(sms=sms) as x:
        task = await x.fabric.submit("channel:sms", Message("body", title="Title"))
        await x.fabric.advance(40)
        assert (await task.result(timeout=5)).provider_id == "m1" and len(sms.sent) == 1
        await x.report("m1", "delivered")
        assert await x.status(task) == "delivered"


async def test_a_captured_channel_has_the_abilities_that_its_settings_give():
    class Settings(ChannelSettings):
        secret: SecretStr | None = None
        size: int = 10

    class Chat(Channel):
        send = Carrier().send

        @classmethod
        def abilities_for(cls, settings):
            return Abilities(replies=settings.secret is not None, size=settings.size)

    Chat.Settings = Settings
    channels = {"hears": {"type": "chat", "secret": "${UNSET}", "size": "70"}, "deaf": {"type": "chat"}}
    app = App("test", config={"channels": channels})
    app.channel(Chat, name="chat")
    async with app.test() as fabric:
        found = [profile.abilities for profile in fabric._session.settings.channels.values()]
        assert [(abilities.replies, abilities.size) for abilities in found] == [(True, 70), (False, 10)]
