import asyncio
from datetime import timedelta

from reach_fabric import Message, Question
from tests.routing.conftest import PEOPLE
from tests.routing.looking import advance_to, reasons, statuses, submit_all, texts, ways
from tests.support import failure_of, until


async def test_a_channel_down_for_hours_delays_nobody_with_another_way_and_loses_nothing(start):
    fabric = await start({"storms": True}, breaker_pause=300)
    fabric.break_channel("chat")
    held = []
    for hour in range(4):
        held += await submit_all(fabric, "person:bo", [f"bo {hour}a.", f"bo {hour}b."])
        # The clock stands still while this is awaited, but for the real time that retries take.
        record = await (await fabric.submit("person:ann", f"ann {hour}")).result(timeout=5)
        assert record.channel == "mail"
        await fabric.advance(timedelta(hours=1))
    assert texts(fabric) == [f"ann {hour}" for hour in range(4)]
    await fabric.restart()

    fabric.break_channel("chat", None)
    await fabric.advance(610)
    assert await statuses(held) == ["sent"] + ["merged"] * 7
    first, digest = texts(fabric, "bo")
    places = [(first + digest).index(f"bo {hour}{part}.") for hour in range(4) for part in "ab"]
    assert places == sorted(places)
    assert await fabric.review() == [] and (await fabric.overview()).open == 0
    assert len([event async for event in held[0].events()]) < 10


async def test_a_question_passes_a_notice_whose_only_channel_is_down(start):
    fabric = await start()
    fabric.break_channel("chat")
    notices = await submit_all(fabric, "person:ann", [Message("first", channels=["chat"]), "second"])
    await fabric.submit("person:ann", Question("Go on?"))
    await until(lambda: fabric.sent)
    assert [(sent.channel, sent.text[:6]) for sent in fabric.sent] == [("mail", "Go on?")]
    fabric.break_channel("chat", None)
    await fabric.advance(70)
    assert await statuses(notices) == ["sent", "sent"] and texts(fabric)[1:] == ["first", "second"]


async def test_a_critical_message_passes_one_whose_only_channel_is_down(start):
    fabric = await start()
    fabric.break_channel("chat")
    await submit_all(fabric, "person:ann", [Message("Smoke", channels=["chat"]), "Fire"], priority="critical")
    await submit_all(fabric, "person:bo", ["Smoke", "Fire"], priority="critical")
    await until(lambda: fabric.sent)
    assert ways(fabric) == [("mail", "Fire")]
    fabric.break_channel("chat", None)
    await fabric.advance(70)
    assert texts(fabric, "ann") == ["Fire", "Smoke"] and texts(fabric, "bo") == ["Smoke", "Fire"]


async def test_after_an_outage_a_reply_still_follows_the_notice_before_it(start):
    fabric = await start()
    fabric.break_channel("chat")
    await submit_all(fabric, "person:bo", ["Paid"])
    await submit_all(fabric, "person:bo/chat", ["Refunded"])
    await submit_all(fabric, "person:bo", ["Closed"])
    await fabric.advance(200)
    fabric.break_channel("chat", None)
    await fabric.advance(70)
    assert texts(fabric) == ["Paid", "Refunded", "Closed"]


async def test_a_used_quota_moves_mail_to_another_channel_or_to_the_next_day(start):
    fabric = await start(chat={"quota": 1})
    await advance_to(fabric, 20, "UTC")
    await fabric.ask("person:ann", "one")
    assert ("quota", "skipped") in reasons(await fabric.ask("person:ann", "two"))
    await submit_all(fabric, "person:bo", ["three"])
    assert ways(fabric) == [("chat", "one"), ("mail", "two")]
    await fabric.advance(timedelta(hours=4))
    assert ways(fabric)[2:] == [("chat", "three")]


async def test_quiet_hours_hold_bulk_mail_until_morning_in_the_persons_zone(start):
    people = {
        **PEOPLE,
        "cy": {"addresses": {"chat": "@cy"}, "timezone": "Asia/Shanghai", "tags": ["on-call"]},
    }
    fabric = await start({"quiet_hours": {"exempt_tags": "On-Call", "exempt_intents": ["parcel"]}}, people)
    await advance_to(fabric, 23)
    offers = [Message("offer", intent="offers"), "news", "more news"]
    tasks = await submit_all(fabric, "person:bo", offers, priority="bulk")
    stale = await fabric.submit("person:bo", "tonight only", priority="bulk", deadline=3600)
    await fabric.ask("person:bo", "normal")
    await fabric.ask("person:bo", Message("at your door", intent="Parcel"), priority="bulk")
    await fabric.ask("person:cy", "exempt", priority="bulk")
    await fabric.people.unsubscribe("bo", intent="offers")
    await advance_to(fabric, 8)
    assert texts(fabric) == ["normal", "at your door", "exempt"]
    await advance_to(fabric, 9)
    assert texts(fabric)[3:] == ["news", "more news"]
    assert await statuses(tasks) == ["dropped", "sent", "sent"]
    assert (await failure_of(stale.result())).reason == "expired"


async def test_a_question_that_expires_on_hold_is_never_asked(start):
    fabric = await start({"quiet_hours": True})
    await advance_to(fabric, 6)
    tasks = await submit_all(fabric, "person:bo", [Question("Like it?", expires=600)] * 2, priority="bulk")
    await advance_to(fabric, 10)
    assert [(await failure_of(task.result(timeout=5))).reason for task in tasks] == ["expired"] * 2
    assert fabric.sent == []


async def test_a_capped_message_takes_another_channel_or_waits(start):
    fabric = await start({"caps": [{"most": 1, "per": "2h", "channel": "chat"}, {"most": 3, "per": "day"}]})
    await advance_to(fabric, 20, "UTC")
    tasks = await submit_all(fabric, "person:ann", "abcd")
    await fabric.ask("person:ann", "alert", priority="critical")
    await fabric.advance(timedelta(hours=3))
    assert ways(fabric) == [("chat", "a"), ("mail", "b"), ("mail", "c"), ("chat", "alert")]
    await fabric.advance(timedelta(hours=1))
    assert ways(fabric)[4:] == [("chat", "d")] and ("cap", "held") in reasons(await tasks[3].result())


async def test_questions_and_replies_are_neither_capped_nor_counted(start):
    fabric = await start({"caps": {"most": 1, "per": "1h"}})
    await submit_all(fabric, "person:bo", [Question("One?")])
    await submit_all(fabric, "person:bo", ["notice"])
    await submit_all(fabric, "person:bo/chat", ["reply"])
    await submit_all(fabric, "person:bo", ["capped"])
    assert texts(fabric)[1:] == ["notice", "reply"]


async def test_two_priorities_on_several_replicas_keep_to_one_cap(start):
    people = {f"p{number}": {"addresses": {"chat": f"@{number}"}} for number in range(20)}
    fabric = await start({"caps": {"most": 1, "per": "1h"}, "replicas": 3}, people)
    pairs = [(name, priority) for name in people for priority in ("normal", "bulk")]
    await asyncio.gather(*(fabric.submit(f"person:{name}", "x", priority=level) for name, level in pairs))
    await fabric.settle()
    assert sorted(sent.person for sent in fabric.sent) == sorted(people)
    await fabric.advance(3601)
    assert len(fabric.sent) == 40


async def test_neither_a_failed_send_nor_a_rerun_uses_up_a_cap(start):
    fabric = await start({"caps": {"most": 2, "per": "1h"}, "no_repeat": "1h"})
    fabric.break_channel("chat", "permanent")
    await fabric.pause("channel:mail")
    tasks = await submit_all(fabric, "person:ann", "abc")
    for _ in range(3):
        await fabric.restart()
        await fabric.settle()
    await fabric.resume()
    assert await statuses(tasks[:2]) == ["sent", "sent"]
    await fabric.settle()
    assert ways(fabric) == [("mail", "a"), ("mail", "b")]


async def test_identical_content_is_not_repeated_on_any_channel_within_the_window(start):
    fabric = await start({"no_repeat": "10 min"})
    tasks = await submit_all(fabric, "person:ann", ["same", Message("same", channels=["mail"]), "other"])
    tasks += await submit_all(fabric, "person:bo", ["same"]) + await submit_all(
        fabric, "person:ann/chat", ["same"]
    )
    await fabric.advance(601)
    tasks += await submit_all(fabric, "person:ann", ["same"])
    assert await statuses(tasks) == ["sent", "duplicate", "sent", "sent", "sent", "sent"]


async def test_what_was_never_sent_does_not_count_as_said(start):
    fabric = await start({"no_repeat": "1h"})
    await fabric.pause("channel:chat")
    (first,) = await submit_all(fabric, "person:bo", ["same"])
    await first.cancel()
    await fabric.resume()
    assert (await fabric.ask("person:bo", "same")).status == "sent" and texts(fabric) == ["same"]


async def test_a_digest_repeats_nothing_either(start):
    fabric = await start({"no_repeat": "1h", "storms": {"after": 1}})
    tasks = await submit_all(fabric, "person:bo", ["one", "two", "two", "three"])
    await fabric.advance(61)
    tasks += await submit_all(fabric, "person:bo", ["three"])
    assert await statuses(tasks) == ["sent", "merged", "duplicate", "merged", "duplicate"]
    assert texts(fabric)[1].count("two") == 1


async def test_critical_mail_skips_every_hold_but_not_an_unsubscribe(start):
    fabric = await start({"storms": True, "quiet_hours": True, "caps": {"most": 1}})
    await advance_to(fabric, 23)
    await submit_all(fabric, "person:bo", "ab")
    assert await statuses(await submit_all(fabric, "person:bo", "vwxyz", priority="critical")) == ["sent"] * 5
    await fabric.people.unsubscribe("bo")
    record = await fabric.ask("person:bo", "fire", priority="critical")
    assert (record.status, record.channel, reasons(record)[-1]) == ("dropped", None, ("consent", "dropped"))
    assert texts(fabric) == list("avwxyz")
