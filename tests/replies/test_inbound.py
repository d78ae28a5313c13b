import asyncio

import pytest

from examples import customer_service
from reach_fabric import App, ConfigError, Question, Rejected
from reach_fabric.fabric.replies.intake import Intake
from reach_fabric.protocols.inbound import Inbound
from reach_fabric.testing.capture import Outbox
from reach_fabric.testing.kit import run_in_process
from tests.replies.conftest import code_of, office, put
from tests.support import events_of


def echoing(**config):
    app, heard = office(**config), []

    @app.agent(subscribes=["channel:chat", "channel:sms"])
    async def echo(ctx, text: str) -> None:
        heard.append((ctx.key, text, ctx.conversation))
        ctx.tell(ctx.sender, f"you said {text}")

    return app, heard


async def write(fabric, person, text, channel="chat", **more):
    taken = await fabric.replies.write(person, text, channel=channel, **more)
    await fabric.settle()
    return taken


async def test_a_subscriber_hears_each_message_once_and_replies_the_way_it_came(reach):
    app, heard = echoing()
    fabric = await reach(app)
    for text, channel in [("a", "chat"), ("b", "sms"), ("c", "chat"), ("d", "chat"), ("e", "chat")]:
        assert await write(fabric, "eve", text, channel, id=text) == "passed on"
    assert await write(fabric, "eve", "a", id="a") == "repeat"
    assert [(key, text) for key, text, _ in heard] == [("eve", text) for text in "abcde"]
    assert len({conversation for *_, conversation in heard}) == 5
    assert [(sent.channel, sent.text[-1]) for sent in fabric.sent] == [
        ("chat", "a"),
        ("sms", "b"),
        *(("chat", text) for text in "cde"),
    ]


async def test_a_newcomer_becomes_one_guest(reach):
    app, heard = echoing()
    fabric = await reach(app)
    intake = Intake(fabric._session)
    await asyncio.gather(
        *(intake.take("sms", Inbound(id=n, address="+1 415 555 0150", text=n)) for n in "123")
    )
    assert await intake.take("sms", Inbound(id="4", address="no number", text="hi")) == "ignored"
    await fabric.settle()
    guest = await fabric.people.find("phone:+14155550150")
    assert guest.tags == ("guest",) and [key for key, *_ in heard] == [guest.id] * 3
    assert {sent.address for sent in fabric.sent} == {"+14155550150"}


async def test_a_persons_message_gets_in_when_redis_is_full(reach):
    app, heard = echoing(limits={"memory": 2**20})
    fabric = await reach(app)
    with pytest.raises(Rejected, match="nearly full"):
        await fabric.tell("echo", "from outside")
    assert await write(fabric, "bo", "hello") == "passed on"
    assert (
        await Intake(fabric._session).take("chat", Inbound(id="1", address="new", text="hi")) == "passed on"
    )
    await fabric.settle()
    assert [text for _, text, _ in heard] == ["hello", "hi"] and len(fabric.sent) == 2


async def test_talk_goes_to_the_agent_and_makes_a_bare_yes_doubtful(reach):
    app, heard = echoing()
    fabric = await reach(app)
    task, asked = await put(fabric, "person:bo", Question("Go?", choices=["yes", "no"]))
    assert await write(fabric, "bo", "is item #A2C3 in stock?") == "passed on"
    assert await write(fabric, "bo", "yes") == "asked again"
    assert await write(fabric, "bo", f"yes {code_of(asked)}") == "answered"
    assert await write(fabric, "bo", "yes") == "passed on"
    assert await fabric.reply(asked, "One more thing\n\n> Go?") == "passed on"
    assert [text for _, text, _ in heard] == ["is item #A2C3 in stock?", "yes", "One more thing\n\n> Go?"]
    assert (await task.result()).choice == "yes"


async def test_stop_unsubscribes_from_that_channel_until_start(reach):
    app, heard = echoing()
    fabric = await reach(app)
    assert await write(fabric, "eve", " Stop. ", "sms", id="1") == "unsubscribed"
    assert (await fabric.ask("person:eve", "news")).channel == "chat"
    assert await write(fabric, "eve", "START", "sms") == "resubscribed"
    assert await write(fabric, "eve", " Stop. ", "sms", id="1") == "repeat"
    assert (await fabric.ask("person:eve", "more news")).channel == "sms"
    assert [await write(fabric, "eve", text, "sms") for text in ("start", "stop the order")] == [
        "passed on"
    ] * 2
    assert len(heard) == 2


async def test_stop_is_an_answer_only_to_a_question_that_it_names(reach):
    fabric = await reach(office())
    task, asked = await put(fabric, "person:bo", Question("The job is slow.", choices=["wait", "stop"]))
    assert await write(fabric, "bo", "stop") == "unsubscribed"
    assert await write(fabric, "bo", "start") == "resubscribed"
    assert await fabric.reply(asked, "stop") == "answered"
    assert (await task.result()).choice == "stop" and not (await fabric.people.get("bo")).unsubscribed


async def test_a_person_answers_and_writes_from_the_inbox():
    config = {"people": {"ann": {}}, "channels": {"inbox": {"type": "inbox"}}}
    app = App("test", config=config | {"callbacks": {"public_url": "https://example.com"}})

    @app.agent(subscribes="channel:inbox")
    async def desk(ctx, text: str) -> None:
        answer = await ctx.ask(ctx.sender, Question("Sure?", choices=["yes", "no"]))
        ctx.tell(ctx.sender, f"{text}: {answer.choice}")

    async with run_in_process(app.plan(), Outbox()) as fabric:
        await write(fabric, "ann", "Close my account", "inbox")
        (asked,) = (await fabric.inbox.page("ann")).messages
        assert "example.com" not in asked.message.plain
        assert await write(fabric, "ann", "no", "inbox", thread=asked.id) == "answered"
        assert (await fabric.inbox.page("ann")).messages[0].message.plain == "Close my account: no"


async def test_what_cannot_be_heard_is_refused(reach):
    fabric = await reach(office())
    for person, text, channel, complaint in [
        ("bo", "hi", "chatt", "Did you mean 'chat'"),
        ("boo", "hi", "chat", "Did you mean 'person:bo'"),
        ("bo", None, "chat", "writes text"),
        ("bo", "x" * 1_000_001, "chat", "at most"),
    ]:
        with pytest.raises(Rejected, match=complaint):
            await fabric.replies.write(person, text, channel=channel)

    app = office()
    app.agent(lambda ctx, text: None, name="deaf", subscribes="channel:chatt")
    with pytest.raises(ConfigError, match="Did you mean 'channel:chat'"):
        await reach(app)


async def test_progress_is_forwarded_once_despite_reruns(reach):
    app = office()

    @app.agent
    async def work(ctx, _: None) -> None:
        ctx.progress('reading "a/b" \\ é')
        await ctx.sleep(100)
        ctx.forward_progress("person:boo")
        ctx.progress("writing")

    @app.agent(subscribes="channel:chat")
    async def desk(ctx, text: str) -> None:
        ctx.progress("private")
        ctx.forward_progress(ctx.sender)
        ctx.progress("looking")

    fabric = await reach(app)
    task, _ = await put(fabric, work, None, progress_to="person:bo", priority="critical")
    await fabric.restart()
    await fabric.advance(101)
    assert (await events_of(task))[-2].text == "not forwarded to person:boo: nothing has that address"
    await write(fabric, "eve", "hi")
    shown = [(sent.person, sent.channel, sent.text) for sent in fabric.sent]
    assert shown == [
        ("bo", "chat", 'reading "a/b" \\ é'),
        ("bo", "chat", "writing"),
        ("eve", "chat", "looking"),
    ]
    assert {(sent.message.intent, sent.delivery.priority) for sent in fabric.sent} == {("progress", "normal")}
    for address, complaint in [("person:boo", "Did you mean"), ("desk", "person:ID")]:
        with pytest.raises(Rejected, match=complaint):
            await fabric.submit(work, None, progress_to=address)


async def test_a_storm_of_forwarded_progress_keeps_the_latest(reach):
    app = office()

    @app.agent
    async def work(ctx, _: None) -> None:
        for number in range(20):
            ctx.progress(f"step {number}")

    fabric = await reach(app)
    await fabric.ask(work, None, progress_to="person:bo")
    await fabric.advance(61)
    assert [sent.text for sent in fabric.sent] == ["step 0", "step 1", "step 2", "step 19"]


async def test_the_customer_service_example(reach):
    fabric = await reach(customer_service.app)

    async def says(person, text):
        before = len(fabric.sent)
        await write(fabric, person, text)
        return sorted((sent.person, sent.text.splitlines()[0]) for sent in fabric.sent[before:])

    assert await says("sam", "Any kettles left?") == [("sam", "We have 12 of the kettle.")]
    assert await says("sam", "where is 1002") == [("sam", "Order 1002 is on its way.")]
    assert await says("manager", "refund 1001") == [("manager", "You have no order 1001.")]
    assert await says("sam", "Refund 1002 please") == [
        ("manager", "Refund $25 to sam for order 1002 (teapot)?"),
        ("sam", "I have asked a manager, and will let you know."),
    ]
    assert await says("sam", "and a teapot?") == [("sam", "The teapot is sold out.")]
    await fabric.restart()
    assert await says("sam", "Oh, never mind") == [("sam", "All right, I have withdrawn the request.")]
    assert "was cancelled" in (await says("manager", "yes"))[0][1]
    assert not (await fabric.state(customer_service.orders, "1002")).refunded

    await says("sam", "I want my money back for 1001")
    await fabric.restart()
    (question,) = await fabric.replies.open("manager")
    assert await says("manager", f"Yes {question.code}") == [
        ("sam", "Approved: $40 for order 1001 is on its way back to you.")
    ]
    assert await says("sam", "refund 1001") == [("sam", "Order 1001 has been refunded.")]
    assert await fabric.review() == []


async def test_the_examples_script_plays_to_its_end(reach):
    fabric = await reach(customer_service.app)
    await customer_service.play(fabric, pause=0.01)
    to_sam = [sent.text.split()[0] for sent in fabric.sent if sent.person == "sam"]
    assert to_sam == ["We", "Order", "I", "All", "I", "Approved:"]
