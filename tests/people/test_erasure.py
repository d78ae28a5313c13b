import asyncio
import json

import pytest
import redis
from pydantic import BaseModel

from reach_fabric import Message, Question, Rejected
from tests.people.conftest import CHANNELS, app_with
from tests.support import events_of, failure_of

# Every trace of this person holds this word.
MARK = "zebedee"
ID = f"{MARK}-id"
PROFILE = {
    "name": MARK,
    "addresses": {"email": f"{MARK}@example.com", "chat": MARK},
    "aliases": [f"crm:{MARK}"],
}


def keys_that_hold(word, url):
    with redis.Redis.from_url(url) as server:
        read = {
            b"string": server.get,
            b"hash": server.hgetall,
            b"set": server.smembers,
            b"list": lambda key: server.lrange(key, 0, -1),
            b"zset": lambda key: server.zrange(key, 0, -1),
            b"stream": server.xrange,
            b"none": lambda key: None,
        }
        found = {key: read[server.type(key)](key) for key in server.scan_iter()}
        return {key: value for key, value in found.items() if word in repr((key, value))}


@pytest.fixture
async def busy(reach):
    """An app in which the person has messages in every state, and these tasks."""
    fabric = await reach(app_with({ID: PROFILE, "bo": {"addresses": {"sms": "+4915123456789"}}}))
    await fabric.people.unsubscribe(ID, intent="offers", reason=MARK)
    await fabric.people.suppress(ID, "mail", address=f"old-{MARK}@example.com")

    async def send(message, **options):
        task = await fabric.submit(f"person:{ID}", message, **options)
        await fabric.settle()
        return task

    tasks = [await send(f"sent to {MARK}"), await send(Question(f"asked of {MARK}", choices=["yes", "no"]))]
    tasks += [
        await send(Message(f"no way to {MARK}", channels=["sms"])),
        await send(f"later, {MARK}", delay=600),
    ]
    for channel in ("mail", "chat"):
        fabric.break_channel(channel)
    tasks += [await send(f"waiting {number} for {MARK}") for number in range(5)]
    return fabric, tasks


async def test_an_export_has_the_person_their_history_and_their_messages(busy):
    fabric, tasks = busy
    await fabric.ask("person:bo", "for someone else")
    export = await fabric.people.export(ID)
    assert (export["person"]["name"], export["person"]["unsubscribed"]) == (MARK, ["*/offers"])
    assert export["dead_addresses"][0]["address"] == f"old-{MARK}@example.com"
    assert [change["kind"] for change in export["history"]][-2:] == ["unsubscribed", "suppressed"]
    assert {task.id for task in tasks} <= {message["id"] for message in export["messages"]}
    text = json.dumps(export)
    assert all(f"{words} {MARK}" in text for words in ("asked of", "no way to", "later,", "waiting 4 for"))
    assert "someone else" not in text


async def test_erasing_leaves_no_trace_in_redis_and_nothing_more_is_sent(busy):
    fabric, tasks = busy
    others, sent = await fabric.submit("person:bo", "for someone else", delay=60), len(fabric.sent)
    waiter = asyncio.create_task(failure_of(tasks[-1].result()))
    assert keys_that_hold(MARK, fabric.redis_url)
    assert await fabric.people.erase(ID) == len(tasks)
    await fabric.settle()
    assert keys_that_hold(MARK, fabric.redis_url) == {}

    assert (await waiter).reason == "cancelled"
    for task in tasks:
        assert (await task.status()).state == "cancelled"
        assert MARK not in repr(await events_of(task, tree=True))
    with pytest.raises(Rejected, match="nothing has the address"):
        await fabric.tell(f"person:{ID}", "hi")
    for channel in ("mail", "chat"):
        fabric.break_channel(channel, None)
    await fabric.advance(700)
    assert [message.person for message in fabric.sent[sent:]] == [(await others.result()).person] == ["bo"]
    assert await fabric.people.erase(ID) == 0

    await fabric.advance(2 * 86400)
    overview = await fabric.overview()
    assert (overview.open, overview.review, overview.finished, overview.timers) == (0, 0, 0, 0)


async def test_a_task_that_was_handed_to_an_erased_person_goes_on_down_its_chain(reach):
    app = app_with({ID: PROFILE})

    @app.agent
    async def backup(ctx, job: str) -> str:
        return f"{job}, done"

    @app.agent(attempts=1, handoff=[f"person:{ID}", backup])
    async def work(ctx, job: str) -> str:
        raise OSError

    fabric = await reach(app)
    task = await fabric.submit(work, "the job")
    await fabric.settle()
    assert [sent.person for sent in fabric.sent] == [ID]
    await fabric.people.erase(ID)
    assert await task.result(5) == "the job, done"
    assert keys_that_hold(f"{MARK}@", fabric.redis_url) == {}


class Notes(BaseModel):
    said: list[str] = []


async def test_what_they_wrote_and_what_an_agent_keeps_under_their_id_goes_too(reach):
    channels = {**CHANNELS, "inbox": {"type": "inbox"}}
    app = app_with({ID: PROFILE, "bo": {}}, channels)

    async def shout(text: str) -> str:
        return text.upper() + text

    @app.agent(subscribes="channel:inbox", state=Notes)
    async def desk(ctx, text: str) -> str:
        ctx.state.said.append(text)
        ctx.progress(await ctx.step(shout, text))
        if "wait" in text:
            await ctx.ask(ctx.sender, Question(f"Really, {text}?"))
        ctx.tell(ctx.sender, Message(f"you said {text}", channels=["inbox"]))
        return text

    fabric = await reach(app)
    for person, text in [("bo", "hello"), (ID, f"I am {MARK}"), (ID, f"wait for {MARK}")]:
        await fabric.replies.write(person, text)
        await fabric.settle()
    export = await fabric.people.export(ID)
    assert export["state"] == {"desk": {"said": [f"I am {MARK}"]}}
    assert f"you said I am {MARK}" in json.dumps(export["inbox"])

    await fabric.people.erase(ID)
    await fabric.settle()
    assert keys_that_hold(MARK, fabric.redis_url) == {}
    assert (await fabric.state(desk, "bo")).said == ["hello"]
    assert (await fabric.overview()).open == 0


async def test_digests_holds_escalations_and_a_send_under_way_leave_no_trace(reach):
    channels = {**CHANNELS, "chat": {"type": "console", "abilities": {"receipts": "read"}, "rate": "6/hour"}}
    policy = {"no_repeat": "1h", "caps": {"most": 5}, "blocked_words": "forbidden"}
    fabric = await reach(app_with({ID: PROFILE}, channels, policy=policy))

    async def send(text, priority="normal", **fields):
        await fabric.tell(
            f"person:{ID}", Message(f"{text} {MARK}", channels=["chat"], **fields), priority=priority
        )
        await fabric.settle()

    await send("unread", until="read", escalate_after=900)
    await send("forbidden")
    for number in range(8):
        await send(f"storm {number}")
    await fabric.advance(61)
    for number in range(8):
        await send(f"more {number}", ["normal", "bulk", "critical", "critical"][number % 4])
    assert any("storm 2" in sent.text and "storm 7" in sent.text for sent in fabric.sent)
    assert (await fabric.people.export(ID))["routing"]

    sent = len(fabric.sent)
    await fabric.people.erase(ID)
    await fabric.settle()
    assert keys_that_hold(MARK, fabric.redis_url) == {}
    await fabric.advance(2 * 86400)
    overview = await fabric.overview()
    assert (overview.open, overview.review, overview.finished, len(fabric.sent)) == (0, 0, 0, sent)
