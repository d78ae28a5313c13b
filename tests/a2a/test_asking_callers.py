"""`ctx.ask_caller`, answered from Python and over plain HTTP."""

import asyncio
from datetime import date

import pytest
from pydantic import BaseModel

from reach_fabric import Question, Rejected, TaskFailed
from tests.gateway.support import running_gateway
from tests.support import events_of, failure_of, make_app, until


class Stay(BaseModel):
    begins: date
    nights: int


async def test_an_answer_is_checked_typed_and_kept_for_a_rerun():
    app = make_app()

    @app.agent
    async def hotel(ctx, _: None) -> str:
        stay = (await ctx.ask_caller(Question("When?", schema=Stay))).value
        if ctx.attempt == 1:
            raise ConnectionError
        return f"{stay.begins:%A} for {stay.nights}"

    async with running_gateway(app) as gate, gate.client() as http:
        task = await gate.fabric.submit(hotel, None)
        asked = await until(task.question)
        assert (await task.status()).waiting_for[0].address == "signal:caller"
        shown = (await http.get(f"/v1/tasks/{task.id}/question")).json()["question"]
        assert (shown["text"], shown["schema"]["required"]) == ("When?", ["begins", "nights"])
        with pytest.raises(Rejected, match="nights"):
            await task.answer({"begins": "2027-01-04"})
        with pytest.raises(Rejected, match="no longer open"):
            await task.answer(Stay(begins="2027-01-05", nights=1), cursor=asked.cursor + 1)
        given = {"answer": {"begins": "2027-01-04", "nights": 2}, "cursor": asked.cursor}
        assert (await http.post(f"/v1/tasks/{task.id}/answer", json=given)).status_code == 200
        assert await task.result() == "Monday for 2"
        assert [event.kind for event in await events_of(task)] == ["question", "resumed", "retry", "result"]
        with pytest.raises(Rejected, match="no open question"):
            await task.answer("again")


async def test_questions_are_put_one_at_a_time_and_close_when_dropped_or_expired():
    app = make_app(waiting=0)

    @app.agent
    async def curious(ctx, _: None) -> list[str]:
        dropped = asyncio.ensure_future(ctx.ask_caller("Dropped?"))
        others = asyncio.gather(ctx.ask_caller("First?"), ctx.ask_caller("Second?"))
        await ctx.sleep(10)
        dropped.cancel()
        answers = [answer.text for answer in await others]
        try:
            await ctx.ask_caller(Question("Too late?", expires=60))
        except TaskFailed as failure:
            answers.append(failure.reason)
        return answers

    async with app.test() as fabric:
        task = await fabric.submit(curious, None)
        for text, act in [
            ("Dropped?", lambda: fabric.advance(10)),
            ("First?", lambda: task.answer("one")),
            ("Second?", lambda: task.answer("two")),
            ("Too late?", lambda: fabric.advance(60)),
        ]:
            await fabric.settle()
            assert (await task.question()).text == text
            await act()
        assert await task.result() == ["one", "two", "expired"]
        assert await task.question() is None


async def test_a_question_ends_with_its_trees_root_and_a_reworded_one_diverges():
    app = make_app()

    @app.agent
    async def asker(ctx, _: None) -> None:
        if ctx.sender:
            await ctx.ask_caller("Still there?")
        await ctx.ask_caller(f"Attempt {ctx.attempt}?")
        raise ConnectionError

    @app.agent
    async def teller(ctx, _: None) -> None:
        ctx.tell(asker, None)

    async with app.test() as fabric:
        root = await fabric.submit(teller, None)
        await root.result()
        (told,) = (await root.tree()).children
        assert "that its caller sent has ended" in str(await failure_of(fabric.task(told.status.id).result()))

        task = await fabric.submit(asker, None)
        await until(task.question)
        await task.answer("yes")
        assert (await failure_of(task.result())).reason == "diverged"


async def test_a_person_who_wrote_the_task_is_asked_on_their_channel():
    app = make_app(people={"ann": {"addresses": {"chat": "ann"}}}, channels={"chat": {"type": "console"}})
    answers = asyncio.Queue()

    @app.agent(subscribes="channel:chat")
    async def desk(ctx, text: str) -> None:
        answers.put_nowait((await ctx.ask_caller("Which order?")).text)

    async with app.test() as fabric:
        await fabric.replies.write("ann", "refund", channel="chat")
        (asked,) = await until(lambda: fabric.replies.open("ann"))
        await fabric.replies.answer("ann", asked.code, "the red one")
        assert await answers.get() == "the red one"
