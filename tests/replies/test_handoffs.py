"""A task that is handed to a person."""

from datetime import timedelta

from pydantic import BaseModel, field_validator

from reach_fabric import Message, Permanent
from tests.replies.conftest import code_of, office, put
from tests.support import failure_of


class Total(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def _whole_dimes(cls, cents):
        if cents % 10:
            raise ValueError("must be whole dimes")
        return cents


def scanner(waiting=1000, chain=("person:bo",), result=Total):
    app, calls = office(waiting), []

    async def fetch():
        calls.append("fetch")

    async def scan(ctx, file: str):
        await ctx.step(fetch, idempotency_key="fetch")
        calls.append("scan")
        if calls.count("scan") < 3:
            raise Permanent("too blurry")
        return {"cents": 10}

    scan.__annotations__["return"] = result
    return app, app.agent(scan, handoff=chain), calls


async def test_a_persons_answer_is_the_tasks_result_once_it_fits(reach, waiting):
    app, scan, _ = scanner(waiting)
    fabric = await reach(app)
    task, asked = await put(fabric, scan, "receipt.png")
    assert "too blurry" in asked.text
    await fabric.restart()
    assert await fabric.replies.write("bo", "120", channel="chat") == "asked again"
    for words, complaint in [("lots", "whole number"), ("125", "whole dimes")]:
        assert await fabric.reply(asked, words) == "asked again"
        assert complaint in fabric.sent[-1].text
    assert await fabric.reply(asked, "120") == "answered"
    assert await task.result() == Total(cents=120)
    assert await fabric.review() == []


async def test_a_number_is_a_result_and_no_choice(reach):
    app, scan, _ = scanner(result=int)
    fabric = await reach(app)
    task, asked = await put(fabric, scan, "receipt.png")
    await fabric.reply(asked, "2")
    assert await task.result() == 2


async def test_a_retry_repeats_no_finished_step_and_asks_anew_if_it_fails(reach, waiting):
    app, scan, calls = scanner(waiting)
    fabric = await reach(app)
    task, first = await put(fabric, scan, "receipt.png", key="k")
    assert await fabric.press(first, "retry") == "answered"
    second = fabric.sent[-1]
    assert code_of(second) != code_of(first)
    assert await fabric.press(first, "fail") == "late"
    assert await fabric.reply(second, "Retry, please") == "answered"
    assert await task.result() == Total(cents=10)
    assert calls == ["fetch", "scan", "scan", "scan"]
    assert (await fabric.overview()).open == 0


async def test_silence_moves_a_task_on_and_only_the_current_hop_answers(reach):
    app, scan, _ = scanner(chain=["channel:sms", "person:bo", "person:ann", "person:eve"])
    fabric = await reach(app)
    task, to_bo = await put(fabric, scan, "receipt.png")
    assert type(fabric.sent[0].message) is Message
    await fabric.advance(timedelta(days=1, seconds=1))
    to_ann = fabric.sent[-1]
    assert await fabric.reply(to_bo, "10") == "late"
    assert await fabric.reply(to_ann, "fail") == "answered"
    causes = [cause.message for cause in (await failure_of(task.result())).causes]
    assert causes == ["ann chose to fail it", "no answer came in time", "told on sms", "too blurry"]
    assert "eve" not in {sent.person for sent in fabric.sent}


# Through the router's rules


async def test_a_task_goes_past_a_person_who_has_unsubscribed(reach):
    app, scan, _ = scanner(chain=["person:bo", "person:ann"])
    fabric = await reach(app)
    await fabric.people.unsubscribe("bo")
    _, asked = await put(fabric, scan, "receipt.png")
    assert asked.person == "ann"
