import asyncio
import random
import re

import pytest

from reach_fabric import Message, Question
from tests.routing.conftest import app_with
from tests.routing.looking import reasons, statuses, submit_all, texts
from tests.support import failure_of, make_app, until

STORMS = {"storms": True}
NOTES = [f"note {number}." for number in range(8)]


def notes_in(text):
    return re.findall(r"note \d+\.", text)


async def test_80_progress_notes_in_15_minutes_are_at_most_8_messages_and_an_alert_goes_at_once(reach):
    app = app_with(STORMS)

    @app.agent
    async def looper(ctx, steps: int) -> None:
        for step in range(steps):
            await ctx.submit("person:bo", Message(f"step {step}", intent="progress"))
            await ctx.sleep(900 / steps)

    fabric = await reach(app)
    await fabric.submit(looper, 80)
    await fabric.advance(600)
    alert = await fabric.submit("person:bo", "Disk full", priority="critical")
    assert (await alert.result(timeout=5)).status == "sent" and texts(fabric)[-1] == "Disk full"
    await fabric.advance(1500)
    notes = [text for text in texts(fabric) if text != "Disk full"]
    assert 4 <= len(notes) <= 8 and notes[-1] == "step 79"
    assert notes == sorted(notes, key=lambda text: int(text.removeprefix("step ")))
    assert (await fabric.overview()).open == 0


async def test_a_digest_drops_nothing_and_each_member_gets_its_record(start):
    fabric = await start(STORMS)
    tasks = await submit_all(fabric, "person:bo", NOTES)
    await fabric.advance(50)
    assert texts(fabric) == NOTES[:3]
    assert "storm" in (await anext(tasks[3].events())).text
    await fabric.advance(11)
    *_, digest = fabric.sent
    assert len(fabric.sent) == 4 and notes_in(digest.text) == NOTES[3:]
    records = [await task.result(timeout=5) for task in tasks]
    assert [record.id for record in records] == [task.id for task in tasks]
    assert {(r.status, r.digest, r.channel) for r in records[3:]} == {("merged", digest.delivery.id, "chat")}
    assert reasons(records[-1]) == [("order", "held"), ("storm", "merged")]


async def test_the_gap_doubles_until_the_storm_has_stopped(start):
    fabric = await start(STORMS)
    await submit_all(fabric, "person:bo", NOTES[:3])
    for gap in (60, 120, 240):
        before = len(fabric.sent)
        await submit_all(fabric, "person:bo", NOTES)
        await fabric.advance(gap - 10)
        assert len(fabric.sent) == before
        await fabric.advance(10)
        assert len(fabric.sent) == before + 1
    await fabric.advance(481)
    assert await statuses(await submit_all(fabric, "person:bo", NOTES[:3])) == ["sent"] * 3


async def test_members_are_checked_again_for_consent_expiry_and_cancellation(start):
    fabric = await start(STORMS)
    await submit_all(fabric, "person:bo", NOTES[:3])
    first, kept, offer, last = await submit_all(
        fabric, "person:bo", [NOTES[3], NOTES[4], Message(NOTES[5], intent="offers"), NOTES[6]]
    )
    stale = await fabric.submit("person:bo", NOTES[7], deadline=30)
    await first.cancel()
    await fabric.people.unsubscribe("bo", intent="offers")
    await fabric.advance(61)
    assert [notes_in(text) for text in texts(fabric)[3:]] == [[NOTES[4], NOTES[6]]]
    assert await statuses([kept, offer, last]) == ["merged", "dropped", "merged"]
    assert (await failure_of(stale.result())).reason == "expired"


async def test_only_the_latest_progress_of_each_source_is_kept_however_much_there_is(start):
    fabric = await start(STORMS)
    await submit_all(fabric, "person:bo", NOTES[:3])
    notes = [(Message(f"{job} at {step}.", intent="progress"), job) for step in range(150) for job in "ab"]
    tasks = await asyncio.gather(*(fabric.submit("person:bo", note, conversation=job) for note, job in notes))
    await fabric.settle()
    await fabric.advance(61)
    (digest,) = texts(fabric)[3:]
    assert re.findall(r"\w at \d+", digest) == ["a at 149", "b at 149"]
    assert await statuses(tasks) == ["superseded"] * 298 + ["merged"] * 2


async def test_a_digest_that_outgrows_its_channel_goes_in_parts_none_of_them_cut(start):
    fabric = await start(STORMS, chat={"abilities": {"size": 200}})
    notes = [f"note {number}. {'x' * 40}" for number in range(15)]
    await submit_all(fabric, "person:bo", notes)
    await fabric.advance(61)
    assert 4 < len(fabric.sent) < 10 and not any(sent.delivery.cut for sent in fabric.sent)
    assert notes_in(" ".join(texts(fabric))) == notes_in(" ".join(notes))


async def test_a_question_or_reply_is_never_merged_and_takes_the_digest_out_ahead_of_it(start):
    fabric = await start(STORMS)
    await submit_all(fabric, "person:bo", NOTES[:5])
    await submit_all(fabric, "person:bo", [Question("Go on?")])
    await submit_all(fabric, "person:bo", NOTES[5:6])
    await submit_all(fabric, "person:bo/chat", ["a", "b", "c", "d"])
    digest, question, *rest = texts(fabric)[3:]
    assert notes_in(digest) == NOTES[3:5] and question.startswith("Go on?")
    assert rest == [NOTES[5], "a", "b", "c", "d"]


async def test_a_digest_that_fails_takes_no_new_members(start):
    fabric = await start(STORMS)
    tasks = await submit_all(fabric, "person:bo", NOTES[:5])
    fabric.break_channel("chat")
    await fabric.advance(61)
    tasks += await submit_all(fabric, "person:bo", NOTES[5:])
    fabric.break_channel("chat", None)
    await fabric.advance(300)
    assert [notes_in(text) for text in texts(fabric)[3:]] == [NOTES[3:5], NOTES[5:]]
    assert await statuses(tasks[3:]) == ["merged"] * 5


@pytest.mark.parametrize("trouble", ["restart", "cancel"])
async def test_a_digest_that_was_sent_is_not_sent_again_when_the_router_misses_that(reach, trouble):
    fabric = await reach(app_with(STORMS))
    tasks = await submit_all(fabric, "person:bo", NOTES)
    await fabric.pause("channel:chat")
    await fabric.advance(61)
    await fabric.pause("system:router")
    await fabric.restart()
    late = await fabric.submit("person:bo", "note 99.")
    await fabric.resume("channel:chat")
    await until(lambda: len(fabric.sent) == 4)
    await fabric.settle()
    if trouble == "cancel":
        await tasks[3].cancel()
    await fabric.resume()
    assert await statuses(tasks[4:]) == ["merged"] * 4
    await fabric.advance(130)
    assert await statuses([late]) == ["sent"]
    assert [notes_in(text) for text in texts(fabric)[3:]] == [NOTES[3:], ["note 99."]]


@pytest.mark.parametrize("storms", [False, {"gap": 0.05, "window": 0.05}])
async def test_paid_never_arrives_after_refunded_with_replicas_retries_and_restarts(reach, storms):
    names, chance = [f"p{number}" for number in range(8)], random.Random(1)
    app = make_app(
        people={name: {"addresses": {"chat": name, "mail": name}} for name in names},
        channels={name: {"type": "console", "replicas": 3, "attempts": 2} for name in ("chat", "mail")},
        policy={"replicas": 3, "storms": storms},
        breaker_pause=0.02,
    )
    fabric = await reach(app)
    outbox, failures = fabric._outbox, []

    class Flaky(dict):
        def __getitem__(self, channel):
            failures.append(chance.random() < 0.45)
            return "transient" if failures[-1] else None

    outbox.failures = Flaky(outbox.failures)
    assert [len(queue.hosts) for queue in (await fabric.overview()).queues].count(3) == 3
    story = [f"{event} {order}." for order in range(8) for event in ("Paid", "Refunded")]
    tasks = [await fabric.submit(f"person:{name}", text) for text in story for name in names]
    await fabric.restart()
    await asyncio.gather(*(task.result(timeout=30) for task in tasks))
    assert sum(failures) > 10
    for name in names:
        assert re.findall(r"\w+ \d+\.", " ".join(texts(fabric, name))) == story
