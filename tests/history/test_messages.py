"""Delivery events and records, while Redis has their message and after it has trimmed it."""

from collections import Counter

import pytest

from reach_fabric import Message, Permanent, Question, Rejected, TaskGone
from reach_fabric.fabric.delivery.unsubscribe import Subscription, unsubscribe
from reach_fabric.fabric.store.server import ask_once
from tests.history.conftest import CONFIG, DAY, events, history_app, rows
from tests.support import failure_of


@pytest.fixture(params=["stored", "trimmed"])
def age(request, fabric):
    """The same must hold either way."""

    async def age(task):
        await fabric.settle()
        if request.param == "trimmed":
            await fabric.advance(3 * DAY)
            with pytest.raises(TaskGone):
                await task.status()

    return age


async def test_each_event_counts_once_and_implies_the_weaker_ones(fabric, age):
    await age(await fabric.submit("person:ann", Message("hi", intent="offers")))
    for status in ("clicked", "read", "clicked", "failed"):
        await fabric.receipt(fabric.sent[0], status)
    assert await events(fabric) == Counter(["sent", "delivered", "opened", "clicked"])
    await fabric.receipt(fabric.sent[0], "read")
    assert await rows(
        fabric, "person, channel, intent, count(*), sum(cost)", "kind = 'delivery' GROUP BY ALL"
    ) == [("ann", "mail", "offers", 4, 0.05)]


async def test_every_message_of_theirs_is_a_turn_and_the_first_a_reply(fabric, age):
    await fabric.ask("person:ann", "older")
    await fabric.advance(60)
    task = await fabric.submit("person:ann", "newer")
    await age(task)
    await fabric.advance(90)
    for text in ("what?", "hello?"):
        await fabric.replies.write("ann", text, channel="mail")
    await fabric.replies.write("bo", "I got nothing", channel="mail")
    await fabric.receipt(fabric.sent[1], "clicked")
    assert await events(fabric, f"task_id = '{task.id}'") == Counter(
        ["sent", "delivered", "opened", "replied", "turn", "turn", "clicked"]
    )
    assert await events(fabric, f"task_id <> '{task.id}'") == {"sent": 1}
    assert (await rows(fabric, "latency_ms", "event = 'replied'"))[0] >= 90_000


async def test_an_unsubscribe_counts_for_the_message_whose_link_was_used_or_else_the_latest(fabric, age):
    tasks = [await fabric.submit(f"person:{name}", text) for text in ("one", "two") for name in ("ann", "bo")]
    await age(tasks[-1])
    await unsubscribe(fabric._session, Subscription("ann", "mail", None, tasks[0].id))
    await fabric.replies.write("bo", "STOP", channel="mail")
    assert await rows(fabric, "person, task_id", "event = 'unsubscribed'") == [
        ("ann", tasks[0].id),
        ("bo", tasks[3].id),
    ]


async def test_records_carry_the_labels_and_all_count_unless_they_share_a_key(fabric, age):
    task, agents = (
        await fabric.submit("person:ann", Message("hi", intent="offers")),
        await fabric.submit("echo", "x"),
    )
    await fabric.settle()
    await fabric.record(task.id, "purchase", value=100, idempotency_key="order-1")
    await age(task)
    for _ in range(2):
        await fabric.record(task.id, "purchase", value=100, idempotency_key="order-1")
        await fabric.record(task.id, "purchase", value=30, idempotency_key="order-2")
        await fabric.record(task.id, "purchase", value=0.5)
        await fabric.record(task.id, "resolved")
        await fabric.record(agents.id, "saved", value=7, idempotency_key="order-2")
        await fabric.history.flush()
    assert await rows(
        fabric, "event, agent, channel, intent, sum(value)", "kind = 'record' GROUP BY ALL"
    ) == [
        ("purchase", None, "mail", "offers", 131),
        ("resolved", None, "mail", "offers", None),
        ("saved", "echo", None, None, 7),
    ]
    assert await events(fabric) == Counter(["sent", "converted", "resolved"])


async def test_a_record_weeks_later_finds_its_message_and_one_for_no_task_keeps_its_value(fabric):
    task = await fabric.submit("person:ann", "hi")
    await fabric.advance(45 * DAY)
    await fabric.record(task.id, "purchase", value=1)
    await fabric.record("f" * 32, "purchase", value=2)
    assert await rows(fabric, "value, person", "kind = 'record'") == [(1, "ann"), (2, None)]


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (("order-7", "sale"), "32 hex digits"),
        (("a" * 32, " "), "event's name"),
        (("a" * 32, "two\nlines"), "event's name"),
        *((("a" * 32, "sale", value), "must be a number") for value in ("30", True, float("nan"), 10**400)),
    ],
)
async def test_a_bad_record_is_refused(fabric, arguments, why):
    with pytest.raises(Rejected, match=why):
        await fabric.record(*arguments)


async def test_an_answered_question_is_resolved_and_an_expired_one_has_not_failed(fabric):
    await fabric.submit("person:ann", Question("Go?", choices=["yes", "no"]))
    await fabric.submit("person:bo", Question("Go?", expires=60))
    await fabric.settle()
    await fabric.reply(next(sent for sent in fabric.sent if sent.person == "ann"), "yes")
    await fabric.advance(120)
    assert await events(fabric, "person = 'ann'") == Counter(
        ["sent", "delivered", "opened", "replied", "turn", "resolved"]
    )
    assert await events(fabric, "person = 'bo'") == {"sent": 1}


async def test_a_message_that_fails_twice_and_then_goes_has_failed_once(fabric):
    fabric.break_channel("mail", "permanent")
    task = await fabric.submit("person:ann", "hi")
    for _ in range(2):
        await failure_of(task.result())
        await fabric.settle()
        fabric.break_channel("mail", None if _ else "permanent")
        await task.replay()
    assert await rows(fabric, "event, channel, failure", "kind = 'delivery'") == [
        ("failed", "mail", "permanent"),
        ("sent", "mail", None),
    ]


async def test_a_bounce_is_a_failure_with_its_code(fabric, age):
    await age(await fabric.submit("person:ann", "hi"))
    await fabric.receipt(fabric.sent[0], "refused")
    assert await rows(fabric, "failure", "kind = 'delivery' AND event = 'failed'") == ["refused"]


async def test_a_dropped_message_says_so_and_was_not_sent(fabric):
    await fabric.people.unsubscribe("ann")
    await fabric.ask("person:ann", "hi")
    assert await rows(fabric, "kind, person, status") == [("task", "ann", "dropped")]


async def test_a_tree_that_is_kept_on_for_a_receipt_is_archived_once():
    channels = {
        "mail": {"type": "console", "abilities": {"receipts": ["delivered"], "receipt_timeout": 3 * DAY}}
    }
    async with history_app(**CONFIG | {"channels": channels}).test() as fabric:
        task = await fabric.submit("person:ann", "hi")
        await fabric.advance(1.5 * DAY)
        assert (await task.status()).state == "done"
        await fabric.receipt(fabric.sent[0], "delivered")
        await fabric.advance(2 * DAY)
        assert await rows(fabric, "event", f"task_id = '{task.id}'") == ["delivered", "done", "sent"]


async def test_an_open_after_the_trim_reaches_the_listeners(fabric):
    await fabric.ask("person:ann", "hi")
    await fabric.advance(3 * DAY)
    assert (await fabric.people.get("ann")).active_at is None
    await fabric.receipt(fabric.sent[0], "read")
    await fabric.history.flush()
    assert (await fabric.people.get("ann")).active_at is not None


async def test_erasing_reaches_the_files_and_what_waits_and_keeps_the_totals(fabric):
    for name in ("ann", "bo"):
        await fabric.ask(f"person:{name}", "archived")
    await fabric.history.flush()
    await fabric.ask("person:ann", "waiting")
    assert len((await fabric.people.export("ann"))["archive"]) == 6
    await fabric.receipt(fabric.sent[0], "read")
    await fabric.people.erase("ann")
    log = await ask_once(fabric.redis_url, "LRANGE", "reach:{test}:1:archive-log", "0", "-1")
    assert log
    assert not any(b"person:ann" in entry for entry in log)
    assert await rows(fabric, "person", "event = 'sent'") == ["bo", None, None]
    folder = fabric._session.settings.data_dir
    in_any_file = f"SELECT DISTINCT person FROM read_parquet('{folder}/files/**/*.parquet') ORDER BY 1"
    assert await fabric.history.query(in_any_file) == [{"person": "bo"}, {"person": None}]


async def test_a_task_that_was_handed_to_someone_erased_does_not_name_them(app):
    @app.agent(handoff=["person:ann"])
    async def stuck(ctx, text: str) -> str:
        raise Permanent("no")

    async with app.test() as fabric:
        await fabric.submit(stuck, "x")
        await fabric.settle()
        await fabric.people.erase("ann")
        await fabric.advance(3 * DAY)
        assert await rows(fabric, "person", "kind = 'task' AND agent = 'stuck'") == [None]
        assert await rows(fabric, "event", "person NOT NULL") == []


async def test_a_campaign_is_archived_with_its_labels():
    people = {f"p{number}": {"addresses": {"mail": f"a{number}"}, "tags": ["vip"]} for number in range(5)}
    config = CONFIG | {"people": people, "templates": {"offer": {"text": "Sale"}}}
    async with history_app(**config).test() as fabric:
        campaign = await fabric.submit("audience:vip", Message(template="offer"))
        await campaign.result()
        assert await rows(fabric, "campaign, template, count(*)", "event = 'sent' GROUP BY ALL") == [
            (campaign.id, "offer", 5)
        ]
        assert await rows(fabric, "address, event", f"task_id = '{campaign.id}'") == [("audience:", "done")]
