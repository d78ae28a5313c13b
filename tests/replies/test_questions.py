import asyncio
from datetime import date, timedelta

import pytest
from pydantic import BaseModel, Field

from reach_fabric import App, Message, Permanent, Question, Rejected
from reach_fabric.fabric.replies.intake import Intake
from reach_fabric.fabric.store.questions import Questions
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.protocols.inbound import Inbound, Press
from tests.replies.conftest import code_of, office, put
from tests.support import failure_of
from tests.system.processes import REACH, finished


def approval(text="Go?", **more):
    return Question(text, choices=["yes", "no"], **more)


async def text_from(fabric, address, text, id=None, channel="sms"):
    taken = await Intake(fabric._session).take(channel, Inbound(id=id or text, address=address, text=text))
    await fabric.settle()
    return taken


ANN, EVE, NOBODY = "(415) 555-0101", "+14155550102", "+14155550199"


async def test_two_approvals_answered_in_reverse_across_a_restart_and_not_by_a_stranger(reach, waiting):
    app = office(waiting, region="US")

    @app.agent
    async def refund(ctx, order: str) -> str:
        answer = await ctx.ask("person:ann", approval(f"Refund {order}?"))
        return f"{order}: {answer.choice} by {answer.by} on {answer.channel}"

    fabric = await reach(app)
    (first, asked_first), (second, asked_second) = [await put(fabric, refund, order) for order in "AB"]
    await fabric.restart()

    for stranger in (EVE, NOBODY, "not a number"):
        assert await text_from(fabric, stranger, f"yes #{code_of(asked_first)}", stranger) == "ignored"
    assert await fabric.reply(asked_first, "yes", by="eve") == "ignored"
    assert await text_from(fabric, ANN, "yes") == "asked again"
    assert all(code_of(asked) in fabric.sent[-1].text for asked in (asked_first, asked_second))
    assert [(await task.status()).state for task in (first, second)] == ["waiting"] * 2

    assert await text_from(fabric, ANN, f"No. {code_of(asked_second).lower()}") == "answered"
    assert await second.result() == "B: no by ann on sms"
    await fabric.restart()
    # It may be a second try at the one just answered.
    assert await text_from(fabric, ANN, "no") == "asked again"
    assert await text_from(fabric, ANN, f"#{code_of(asked_first)} 1") == "answered"
    assert await first.result() == "A: yes by ann on sms"
    assert sum("Refund" in sent.text and isinstance(sent.message, Question) for sent in fabric.sent) == 2


async def test_an_open_question_holds_up_no_other_mail_and_a_bare_reply_answers_it_only_if_it_came_last(
    reach,
):
    fabric = await reach(office(region="US"))
    first, asked = await put(fabric, "person:ann", approval())
    assert (await fabric.ask("person:ann", "meanwhile")).channel == "sms"
    assert await text_from(fabric, ANN, "yes") == "asked again"
    assert await text_from(fabric, ANN, f"no #{code_of(asked)}") == "answered"
    assert (await first.result()).choice == "no"

    task, _ = await put(fabric, "person:ann", approval("Then this?"))
    assert await text_from(fabric, ANN, "Yes, but only half") == "asked again"
    assert "one of: yes, no" in fabric.sent[-1].text
    assert await text_from(fabric, ANN, "Yes.", "m1") == "answered"
    assert ((await task.result()).choice, (await task.result()).text) == ("yes", "Yes.")

    later, _ = await put(fabric, "person:ann", approval("And this?"))
    assert await text_from(fabric, ANN, "Yes.", "m1") == "repeat"
    assert await text_from(fabric, ANN, "2") == "answered"
    assert (await later.result()).choice == "no"


async def test_a_reply_that_points_elsewhere_does_not_answer_the_only_question(reach):
    fabric = await reach(office(region="US"))
    task, asked = await put(fabric, "person:ann", approval())
    _, notice = await put(fabric, "person:ann", "Lunch is here. Want some?")
    other_code = "A2A2" if code_of(asked) != "A2A2" else "C3C3"
    assert await fabric.reply(notice, "yes") == "asked again"
    assert await text_from(fabric, ANN, f"yes #{other_code}") == "asked again"
    assert await fabric.reply(asked, f"yes #{other_code}") == "asked again"
    assert await fabric.reply(asked, "no") == "answered"
    assert (await task.result()).choice == "no"


async def test_later_mail_on_another_channel_leaves_a_bare_reply_sure(reach):
    fabric = await reach(office())
    task, _ = await put(fabric, "person:eve", approval(channels=["sms"]))
    await put(fabric, "person:eve", Message("Lunch?", channels=["chat"]))
    assert await text_from(fabric, EVE, "yes") == "answered"
    assert (await task.result()).choice == "yes"


async def test_a_question_that_never_arrived_takes_no_bare_reply(reach):
    fabric = await reach(office(region="US"))
    fabric.break_channel("sms")
    await fabric.submit("person:ann", approval())
    await fabric.settle()
    assert await text_from(fabric, ANN, "yes") == "asked again"


async def test_a_button_answers_once_and_only_for_its_addressee(reach):
    fabric = await reach(office())
    task, asked = await put(fabric, "person:bo", approval())
    assert await fabric.press(asked, "no", by="eve") == "ignored"
    for data in ("", "x", asked.delivery.id + ":7", asked.delivery.id + ":-1"):
        assert (
            await Intake(fabric._session).take("chat", Press(id=f"p{data}", address="bo", data=data))
            == "ignored"
        )
    assert [await fabric.press(asked, label) for label in ("yes", "no")] == ["answered", "late"]
    assert (await task.result()).choice == "yes" and "already been answered" in fabric.sent[-1].text
    with pytest.raises(Rejected, match="no button"):
        await fabric.press(asked, "maybe")


async def test_a_question_expires_and_a_late_answerer_is_told(reach, waiting):
    fabric = await reach(office(waiting))
    task, asked = await put(fabric, "person:bo", approval(expires=600))
    await fabric.advance(590)
    await fabric.restart()
    assert len(await fabric.replies.open("bo")) == 1
    await fabric.advance(11)
    assert (await failure_of(task.result())).reason == "expired"
    assert await fabric.reply(asked, "yes") == "late"
    assert '"Go?" has expired' in fabric.sent[-1].text

    assert await task.replay()
    await fabric.settle()
    again = fabric.sent[-1]
    assert isinstance(again.message, Question) and again.delivery.id != asked.delivery.id
    assert [await fabric.reply(sent, "yes") for sent in (asked, again)] == ["late", "answered"]


@pytest.mark.parametrize("how", ["the wait", "the asker"])
async def test_a_question_ends_with_its_asker_and_a_late_yes_answers_no_other(reach, how):
    app = office()

    @app.agent
    async def asker(ctx, _: None) -> None:
        asking = asyncio.ensure_future(ctx.ask("person:bo", approval("Old?")))
        await ctx.sleep(60)
        asking.cancel()
        await ctx.sleep(3600)

    fabric = await reach(app)
    task, asked = await put(fabric, asker, None)
    await (fabric.advance(61) if how == "the wait" else task.cancel())
    assert await fabric.replies.write("bo", "yes", channel="chat") == "late"
    await fabric.settle()
    assert '"Old?" was cancelled' in fabric.sent[-1].text
    await put(fabric, "person:bo", approval("New?"))
    assert await fabric.replies.write("bo", "yes", channel="chat") == "asked again"
    assert await fabric.press(asked, "yes") == "late"
    assert [question.text for question in await fabric.replies.open("bo")] == ["New?"]


async def test_notes_stop_before_an_automatic_responder_does(reach):
    fabric = await reach(office())
    _, asked = await put(fabric, "person:bo", approval())
    for _ in range(15):
        assert await fabric.reply(asked, "I am out of the office") == "asked again"
    assert len(fabric.sent) == 11
    assert await fabric.reply(asked, "yes") == "answered"


class Leave(BaseModel):
    days: int = Field(ge=1)
    start: date
    note: str | None = None


async def test_an_answer_fits_its_schema_or_is_asked_for_again(reach):
    fabric = await reach(office())
    task, asked = await put(fabric, "person:bo", Question("When?", schema=Leave))
    for words, complaint in [
        ("soon", "Days: ..."),
        ("days: 0\nstart: 2027-03-01", "minimum"),
        ("days: 2", "Start"),
    ]:
        assert await fabric.reply(asked, words) == "asked again"
        assert complaint in fabric.sent[-1].text and code_of(asked) in fabric.sent[-1].text
    assert await fabric.reply(asked, "Hi,\nDays: 2\nstart = 2027-03-01\n\nThanks,\nBo") == "answered"
    assert (await task.result()).value == Leave(days=2, start=date(2027, 3, 1))


async def test_a_chat_answer_keeps_what_only_looks_like_quoted_mail(reach):
    fabric = await reach(office())
    task, asked = await put(fabric, "person:bo", Question("What did you run?"))
    await fabric.reply(asked, "This:\n> make\n--\nand it hung")
    assert (await task.result()).text == "This:\n> make\n--\nand it hung"


async def test_anyone_on_a_channel_answers_what_was_put_to_the_channel(reach, waiting):
    fabric = await reach(office(waiting))
    task, asked = await put(fabric, "channel:chat", Question("Who is on call?"))
    await fabric.restart()
    await fabric.settle()
    assert await text_from(fabric, EVE, f"#{code_of(asked)} me", channel="sms") == "ignored"
    assert await text_from(fabric, "eve", f"#{code_of(asked)} Eve is", channel="chat") == "answered"
    answer = await task.result()
    assert (answer.text, answer.by) == ("Eve is", "eve")
    assert sum(sent.channel == "chat" for sent in fabric.sent) == 1


async def test_an_app_lists_and_answers_questions_on_its_own_pages(reach):
    fabric = await reach(office())
    task, _ = await put(fabric, "person:bo", Question("When?", title="Leave", schema=Leave))
    (question,) = await fabric.replies.open("bo")
    assert (question.task_id, question.title, question.schema) == (
        task.id,
        "Leave",
        Leave.model_json_schema(),
    )
    leave = Leave(days=1, start=date(2027, 1, 2))
    for person, answer, complaint in [
        ("ann", leave, "No question"),
        ("bob", leave, "'person:bo'"),
        ("bo", {}, "required"),
    ]:
        with pytest.raises(Rejected, match=complaint):
            await fabric.replies.answer(person, question.code, answer)
    await fabric.replies.answer("bo", f"#{question.code.lower()}", leave)
    assert (await task.result()).value == leave
    with pytest.raises(Rejected, match="already been answered"):
        await fabric.replies.answer("bo", question.code, leave)


async def test_a_question_is_exported_and_erased_with_its_person(reach):
    fabric = await reach(office())
    _, asked = await put(fabric, "person:bo", approval("A private matter?"))
    assert code_of(asked) in str(await fabric.people.export("bo"))
    await fabric.people.erase("bo")
    await fabric.settle()
    assert await keys_like(fabric, "*question*") == await keys_like(fabric, "*asked:*") == []


async def keys_like(fabric, pattern):
    return await ask_once(fabric.redis_url, "KEYS", pattern)


async def test_all_that_a_closed_question_leaves_expires(reach):
    fabric = await reach(office())
    _, asked = await put(fabric, "person:bo", approval())
    await fabric.reply(asked, "what?")
    await fabric.reply(asked, "yes")
    left = [
        key
        for kind in ("question", "asked:", "heard:", "notes:", "signals:")
        for key in await keys_like(fabric, f"*{kind}*")
    ]
    assert len(left) >= 6
    assert all([await ask_once(fabric.redis_url, "TTL", key) > 0 for key in left])


# A person in a handoff chain


async def test_an_answer_stops_escalation_and_silence_does_not(reach, waiting):
    channels = {
        name: {"type": "console", "abilities": {"replies": True, "receipts": ["read"]}} for name in "ab"
    }
    config = {"channels": channels, "people": {"ann": {"addresses": {"a": "1", "b": "2"}}}}
    fabric = await reach(App("test", config=config | {"limits": {"waiting": waiting}}))
    quick, asked = await put(fabric, "person:ann", approval("Quick?", until="read", escalate_after=300))
    assert await fabric.reply(asked, "yes") == "answered"
    slow, first = await put(fabric, "person:ann", approval("Slow?", until="read", escalate_after=300))
    await fabric.advance(301)
    await fabric.restart()
    await fabric.settle()
    assert [sent.text[:4] for sent in fabric.sent] == ["Quic", "Slow", "Slow"]
    second = fabric.sent[-1]
    assert second.channel != first.channel and code_of(second) == code_of(first)
    await fabric.receipt(second)
    assert [await fabric.reply(sent, "no") for sent in (first, second)] == ["answered", "late"]
    assert [(await task.result()).choice for task in (quick, slow)] == ["yes", "no"]


async def test_a_question_that_was_held_for_the_night_is_asked_once_and_answered(reach, waiting):
    fabric = await reach(office(waiting))
    now = await fabric.now()
    await fabric.advance((23 - now.hour) % 24 * 3600)
    await fabric.people.update("bo", timezone="UTC")
    task = await fabric.submit("person:bo", approval(), priority="bulk")
    await fabric.settle()
    assert fabric.sent == []
    await fabric.advance(timedelta(hours=10))
    (asked,) = fabric.sent
    assert await fabric.reply(asked, "yes") == "answered"
    assert (await task.result()).choice == "yes" and len(fabric.sent) == 1


async def test_a_question_expires_while_its_channel_is_down(reach, waiting):
    fabric = await reach(office(waiting))
    fabric.break_channel("chat")
    first, behind = [await fabric.submit("person:bo", approval(expires=span)) for span in (100, 50)]
    await fabric.advance(101)
    assert [(await task.status()).causes[0].reason for task in (first, behind)] == ["expired"] * 2
    fabric.break_channel("chat", None)
    await fabric.advance(100)
    assert fabric.sent == []


async def test_a_question_is_timed_from_when_it_is_due_and_is_never_sent_stale(reach):
    fabric = await reach(office())
    await fabric.pause("system:router")
    stale = await fabric.submit("person:bo", approval("Stale?", expires=50))
    await fabric.submit("person:bo", approval("Delayed?", expires=50), delay=90)
    await fabric.advance(100)
    await fabric.resume("system:router")
    assert (await failure_of(stale.result())).reason == "expired"
    await fabric.settle()
    (asked,) = fabric.sent
    assert "Delayed?" in asked.text and await fabric.reply(asked, "yes") == "answered"


async def test_the_command_lists_and_answers(reach):
    fabric = await reach(office())
    task, asked = await put(fabric, "person:bo", approval("Go\x1b[2J?"))
    command = (REACH, "answer", "--redis", fabric.redis_url, "bo")
    _, listed, _ = await finished(*command)
    assert code_of(asked) in listed and "Choices: yes, no" in listed and "\x1b" not in listed
    assert (await finished(*command, code_of(asked), "no", "thanks"))[0] == 0
    assert (await task.result()).choice == "no"
    assert (await fabric.people.get("bo")).active_at is None


async def test_everyones_open_questions_are_listed_until_each_is_closed_in_any_way(reach):
    fabric = await reach(office())
    addresses = ["person:ann", "channel:chat", "person:bo", "person:eve", "person:ann"]
    tasks = [(await put(fabric, to, approval(f"Go {n}?", expires=60)))[0] for n, to in enumerate(addresses)]
    questions = await fabric.replies.open(None)
    assert [(q.to, q.task_id) for q in questions] == [
        (to, t.id) for to, t in zip(addresses, tasks, strict=True)
    ]
    assert await fabric.replies.handed() == []
    assert await fabric.replies.open(None, 2, 1) == questions[1:3]
    assert await fabric.replies.open("channel:chat") == [await fabric.replies.of_task(tasks[1].id)]

    for question in questions[:2]:
        await fabric.replies.answer(question.to, question.code, "yes")
    assert [(await task.result()).by for task in tasks[:2]] == ["ann", None]
    await tasks[2].cancel()
    await fabric.people.erase("eve")
    assert await fabric.replies.open(None, 1) == questions[4:]
    await fabric.advance(61)
    assert await fabric.replies.of_task(tasks[4].id) is None
    assert await Questions(fabric._session.store).counts() == (0, 0)


async def test_questions_that_an_earlier_version_stored_or_closed_are_listed_rightly(reach):
    app = office()

    @app.agent(handoff=["person:bo"])
    async def stuck(ctx, _: None) -> int:
        raise Permanent("cannot")

    fabric = await reach(app)
    url, prefix = fabric.redis_url, fabric._session.store.link.prefix
    tasks = [(await put(fabric, to, approval()))[0] for to in ("person:ann", "channel:chat")]
    tasks.append((await put(fabric, stuck, None))[0])
    await ask_once(url, "DEL", *(prefix + name for name in ("asking", "handed", "asking-filled")))
    await ask_once(url, "MSET", *(f"filler:{number // 2}" for number in range(20_000)))
    assert [question.task_id for question in await fabric.replies.handed()] == [tasks[2].id]
    assert [question.task_id for question in await fabric.replies.open(None)] == [task.id for task in tasks]

    await tasks[0].cancel()
    await ask_once(url, "ZADD", prefix + "asking", 0, tasks[0].id)
    assert len(await fabric.replies.open(None)) == 2
    assert await Questions(fabric._session.store).counts() == (2, 1)


@pytest.mark.parametrize("by_operator", [False, True])
async def test_an_operators_answer_is_not_the_persons_own_activity_or_reply(reach, by_operator):
    fabric = await reach(office())
    task, asked = await put(fabric, "person:bo", approval())
    await fabric.replies.answer("bo", code_of(asked), "yes", by_operator=by_operator)
    assert (await task.result()).by == "bo"
    await fabric.settle()
    rows = await fabric.history.query("SELECT event FROM history WHERE kind = 'delivery'")
    theirs = set() if by_operator else {"delivered", "opened", "replied"}
    assert {row["event"] for row in rows} == {"sent", "resolved", *theirs}
    assert ((await fabric.people.get("bo")).active_at is None) == by_operator
