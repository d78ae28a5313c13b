from reach_fabric import Message, Question
from tests.replies.conftest import office, put
from tests.support import failure_of


async def test_decisions_outlast_a_failure_and_an_answer():
    async with office().test() as fabric:

        async def decisions(task):
            return [(one.outcome, one.channel) for one in (await fabric.delivery(task.id)).decisions]

        await fabric.people.unsubscribe("eve", "sms")
        question, asked = await put(fabric, "person:eve", Question("Go?", choices=["yes", "no"]))
        before = await decisions(question)
        assert ("skipped", "sms") in before and before[-1][1] == "chat"
        await fabric.reply(asked, "yes")
        assert (await question.result()).choice == "yes" and await decisions(question) == before

        for message in Message("Hi", channels=["sms"]), Question("Go?", channels=["sms"]):
            task = await fabric.submit("person:bo" if type(message) is Message else "person:eve", message)
            await failure_of(task.result())
            assert await decisions(task)

        await fabric.people.erase("eve")
        assert await decisions(question) == []
