"""Content through the whole engine."""

from dataclasses import replace

import pytest
from pydantic import BaseModel

from reach_fabric import App, Attachment, Context, Message, Question, Rejected, connect
from reach_fabric.protocols.templates import Template
from tests.support import until

CHANNELS = {
    "mail": {"type": "smtp", "host": "localhost", "sender": "bot@example.com"},
    "sms": {"type": "console", "abilities": {"size": 1, "unit": "sms", "title": False, "replies": True}},
}
PEOPLE = {
    "ann": {"addresses": {"mail": "ann@example.com"}},
    "uwe": {"addresses": {"sms": "uwe"}, "language": "de-CH"},
}
SHIPPED = {
    "title": "Order {{ id }}",
    "markdown": "**{{ item }}** is on its way.",
    "variants": [
        {"channel": "sms", "language": "de", "title": "Auftrag {{ id }}", "text": "{{ item }} kommt."}
    ],
}
ORDER = Message(template="shipped", params={"id": 7, "item": "<i>tea</i>"})


@pytest.fixture
def app():
    return App("test", config={"channels": CHANNELS, "people": PEOPLE, "templates": {"shipped": SHIPPED}})


async def reload(fabric, templates):
    fabric._plan = replace(
        fabric._plan, settings=fabric._plan.settings.model_copy(update={"templates": templates})
    )
    await fabric._plan.register(fabric._session)
    await fabric.restart()


async def test_each_person_gets_a_template_in_their_language_and_their_channels_formats(app):
    async with app.test() as fabric, connect(fabric.redis_url, app="test") as client:
        await client.ask("person:ann", ORDER)
        await client.ask("person:uwe", ORDER)
        mail, sms = (sent.message for sent in fabric.sent)
    assert (mail.title, mail.text) == ("Order 7", "<i>tea</i> is on its way.")
    assert mail.html == "<p><strong>&lt;i&gt;tea&lt;/i&gt;</strong> is on its way.</p>\n"
    assert (sms.title, sms.text, sms.html) == (None, "Auftrag 7\n\n<i>tea</i> kommt.", None)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ({"template": "shiped"}, "Did you mean 'shipped'"),
        ({"template": "shipped", "params": {"id": 7}}, "the parameter 'item' is missing"),
        ({"text": "How many?", "schema": {"type": "amount"}}, "not a JSON Schema"),
    ],
)
async def test_a_fault_is_the_senders_error_whoever_sends(app, payload, cause):
    @app.agent
    async def notify(ctx: Context, _: None) -> None:
        with pytest.raises(Rejected, match=cause):
            ctx.tell("person:ann", payload)
        for send in ctx.ask, ctx.submit:
            with pytest.raises(Rejected, match=cause):
                await send("person:ann", payload)

    async with app.test() as fabric, connect(fabric.redis_url, app="test") as client:
        await fabric.ask(notify, None)
        for sender in fabric, client:
            with pytest.raises(Rejected, match=cause):
                await sender.tell("channel:sms", payload)
        await fabric.settle()
        assert fabric.sent == []


@pytest.mark.parametrize(
    "templates", [{}, {"shipped": Template(text="New")}, {"shipped": Template(text="{{ a }}")}]
)
async def test_a_reload_leaves_accepted_messages_and_waiting_handlers_alone(app, templates):
    @app.agent
    async def notify(ctx: Context, _: None) -> str:
        return (await ctx.ask("person:ann", ORDER, delay=60)).status

    async with app.test() as fabric:
        task = await fabric.submit(notify, None)
        await fabric.settle()
        await reload(fabric, templates)
        await fabric.advance(61)
        assert await task.result() == "sent"
        assert [sent.text for sent in fabric.sent] == ["<i>tea</i> is on its way."]


async def test_a_connected_client_follows_a_reload(app):
    async with app.test() as fabric, connect(fabric.redis_url, app="test") as client:
        await reload(fabric, {"new": Template(text="New")})
        await until(lambda: "new" in client._session.settings.templates)
        await client.ask("person:ann", Message(template="new"))
        assert [sent.text for sent in fabric.sent] == ["New"]


async def test_a_message_that_is_cut_says_so_to_the_reader_and_the_sender(app):
    async with app.test() as fabric:
        record = await fabric.ask(
            "channel:sms", Message("word " * 99, attachments=[Attachment("a.csv", "1")])
        )
        assert record.cut
        assert fabric.sent[0].text.endswith("word\n\n(Cut to fit.)\n\nNot attached here: a.csv")


async def test_an_answers_value_has_the_type_that_was_asked_for(app):
    class Refund(BaseModel):
        amount: int

    async with app.test() as fabric:
        task = await fabric.submit("person:uwe", Question("Wie viel?", schema=Refund))
        await fabric.settle()
        assert "Felder: amount" in fabric.sent[0].text
        await fabric.reply(fabric.sent[0], '{"amount": 5}')
        assert (await task.result()).value == Refund(amount=5)
