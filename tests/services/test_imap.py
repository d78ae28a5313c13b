"""The email channel between aiosmtpd and Dovecot."""

import httpx
import pytest

from reach_fabric import App, Context, Question
from reach_fabric.adapters.callbacks.server import serve_callbacks
from reach_fabric.adapters.channels.mail.imap import BATCH
from reach_fabric.adapters.channels.smtp import SmtpChannel
from reach_fabric.protocols.channel import SendFailed
from reach_fabric.testing.capture import Outbox
from reach_fabric.testing.kit import run_in_process
from tests.channels.sending import DELIVERY_ID, delivery
from tests.providers.mails import BOT, ED, mail, report
from tests.servers import HOST, closed_port, smtp_server
from tests.services.dovecot import PASSWORD, USER, dovecot_server

VOUCHED = "mx.example.com; dmarc=pass header.from=example.org"


@pytest.fixture
async def imap():
    async with dovecot_server() as running:
        yield running


@pytest.fixture
async def smtp():
    async with smtp_server(logins={USER: PASSWORD}) as running:
        yield running


@pytest.fixture
def entry(imap, smtp):
    usual = {
        "host": HOST,
        "port": imap.tls_port,
        "ca_file": imap.ca_file,
        "secret": "a-secret-of-some-length",
    }
    sending = {"host": HOST, "port": smtp.port, "sender": BOT, "password": PASSWORD}
    return lambda **changes: {**sending, "imap": usual | changes}


@pytest.fixture
def channel(entry):
    """Each call is a new process, which has only the cursor."""
    return lambda **changes: SmtpChannel("mail", SmtpChannel.Settings(**entry(**changes)))


@pytest.fixture
async def ours(channel):
    return await channel().send(delivery(address=ED))


def reply(text, to):
    return mail(text, In_Reply_To=to, Message_ID=f"<{text}@example.org>")


def texts(polled):
    return [event.text for event in polled.events]


async def test_each_mail_is_read_once_and_the_mailbox_is_left_as_it_was(imap, channel, ours):
    empty = await channel().poll(None)
    imap.deliver(mail("private"), reply("one", ours), report(ours))
    before = imap.flags()
    first = await channel().poll(empty.cursor)
    written, bounced = first.events
    assert (written.text, written.thread, bounced.status) == ("one", DELIVERY_ID, "refused")
    assert imap.flags() == before == [b"%d (FLAGS (\\Recent))" % number for number in (1, 2, 3)]
    assert texts(await channel().poll(first.cursor)) == []
    imap.deliver(reply("two", ours))
    assert texts(await channel().poll(first.cursor)) == ["two"]


async def test_a_reply_counts_although_the_owner_has_read_it_or_deleted_others(imap, channel, ours):
    imap.deliver(reply("gone", ours), reply("seen", ours), reply("last", ours))
    with imap.client() as owner:
        owner.select()
        owner.store("2", "+FLAGS", "\\Seen")
        owner.store("1,3", "+FLAGS", "\\Deleted")
        owner.expunge()
    assert texts(await channel().poll(None)) == ["seen"]


async def test_of_what_was_there_before_only_recent_replies_count(imap, channel, ours):
    trusting = channel(authserv_id="mx.example.com")
    imap.deliver(reply("old", ours), days_ago=4)
    imap.deliver(mail("earlier", Authentication_Results=VOUCHED), reply("recent", ours))
    first = await trusting.poll(None)
    imap.deliver(reply("moved-back", ours), days_ago=4)
    imap.deliver(mail("later", Authentication_Results=VOUCHED))
    assert (texts(first), texts(await trusting.poll(first.cursor))) == (["recent"], ["later"])


async def test_a_long_backlog_comes_in_order_and_in_batches(imap, channel, ours):
    numbers = [str(number) for number in range(2 * BATCH + 1)]
    imap.deliver(*[mail("old")] * (BATCH + 1), days_ago=9)
    imap.deliver(*(reply(number, ours) for number in numbers))
    polls = [await channel().poll(None)]
    while polls[-1].more:
        polls.append(await channel().poll(polls[-1].cursor))
    assert [texts(polled) for polled in polls] == [numbers[:BATCH], numbers[BATCH:-1], numbers[-1:]]


async def test_a_slow_batch_ends_early_and_loses_nothing(imap, channel, ours, monkeypatch):
    monkeypatch.setattr("reach_fabric.adapters.channels.mail.imap.SECONDS_FOR_A_BATCH", 0)
    imap.deliver(reply("one", ours), reply("two", ours))
    first = await channel().poll(None)
    second = await channel().poll(first.cursor)
    assert [(texts(polled), polled.more) for polled in (first, second)] == [(["one"], True), (["two"], False)]


async def test_renumbering_loses_nothing_and_keeps_each_id(imap, channel, ours):
    imap.deliver(mail("private"), mail("private"), reply("one", ours))
    first = await channel().poll(None)
    with imap.client() as owner:
        owner.select()
        owner.store("1:2", "+FLAGS", "\\Deleted")
        owner.expunge()
    imap.deliver(reply("two", ours))
    imap.renumber()
    again = {event.text: event.id for event in (await channel().poll(first.cursor)).events}
    assert (set(again), again["one"]) == ({"one", "two"}, first.events[0].id)


async def test_a_folder_may_have_any_name_and_has_its_own_cursor(imap, channel, ours):
    with imap.client() as owner:
        owner.create(name := '"R&-D &Vt5ZDQ-"')
    imap.deliver(mail("private"), mail("private"))
    imap.deliver(reply("one", ours), folder=name)
    of_the_inbox = (await channel().poll(None)).cursor
    assert texts(await channel(folder="R&D 回复").poll(of_the_inbox)) == ["one"]


async def test_tls_is_verified_and_each_failure_names_its_cause(imap, channel, ours):
    imap.deliver(reply("one", ours))
    starttls = {"port": imap.port, "tls": "starttls"}
    assert texts(await channel(**starttls).poll(None)) == ["one"]
    with closed_port() as closed:
        for changes, kind, cause in [
            ({"ca_file": None}, "transient", "certificate"),
            ({"ca_file": None, **starttls}, "transient", "certificate"),
            ({"host": "localhost"}, "transient", "certificate"),
            ({"port": closed}, "transient", "refused"),
            ({"folder": "Missing"}, "permanent", "doesn't exist"),
            ({"password": "wrong"}, "permanent", "Authentication failed"),
        ]:
            with pytest.raises(SendFailed, match=cause) as caught:
                await channel(**changes).poll(None)
            assert (caught.value.kind, caught.value.__context__) == (kind, None)


def newsroom(entry, **more):
    people = {"ed": {"addresses": {"mail": ED}}}
    return App("test", config={"channels": {"mail": {"type": "smtp", **entry}}, "people": people, **more})


def answer_to(sent, text, **headers):
    quote = "".join(f"> {line}\n" for line in sent.text.splitlines())
    body = f"{text}\n\nOn Mon, 4 Jan 2027 at 09:00, <{BOT}> wrote:\n{quote}"
    return mail(
        body, **{"In_Reply_To": sent.message["Message-ID"], "Message_ID": f"<{text}@a.example>"} | headers
    )


async def test_only_their_own_reply_answers_a_question(imap, smtp, entry):
    async with run_in_process(newsroom(entry()).plan(), Outbox()) as fabric:
        task = await fabric.submit("person:ed", Question("Publish?"))
        sent = await smtp.received.get()
        imap.deliver(
            answer_to(sent, "forged", In_Reply_To=None),
            mail("STOP"),
            answer_to(sent, "away", Auto_Submitted="auto-replied"),
            answer_to(sent, "Tomorrow"),
        )
        await fabric.advance(31)
        answer = await task.result(timeout=20)
        assert (answer.text, answer.by, answer.channel) == ("Tomorrow", "ed", "mail")
        assert not (await fabric.people.get("ed")).unsubscribed


async def test_an_agent_hears_each_mail_once_and_answers_in_its_thread(imap, smtp, entry):
    app, heard = newsroom(entry(authserv_id="mx.example.com")), []

    @app.agent(subscribes="channel:mail")
    async def desk(ctx: Context, text: str) -> None:
        heard.append(text)
        ctx.tell(ctx.sender, "Noted")

    async with run_in_process(app.plan(), Outbox()) as fabric:
        await fabric.advance(0)
        imap.deliver(mail("Where is it?", Subject="Order 7", Authentication_Results=VOUCHED))
        await fabric.advance(31)
        sent = await smtp.received.get()
        assert (sent.message["Subject"], sent.message["In-Reply-To"]) == ("Re: Order 7", "<r1@example.org>")
        imap.deliver(answer_to(sent, "Thanks"))
        await fabric.advance(31)
        await fabric.restart()
        imap.renumber()
        await fabric.advance(61)
    assert heard == ["Where is it?", "Thanks"]


async def test_only_a_hard_bounce_of_our_mail_suppresses_the_address(imap, smtp, entry):
    async with run_in_process(newsroom(entry()).plan(), Outbox()) as fabric:
        task = await fabric.submit("person:ed", "Hello")
        message_id = (await task.result()).provider_id

        async def after(*bounces):
            imap.deliver(*bounces)
            await fabric.advance(31)
            return (await fabric.delivery(task.id)).status, (await fabric.people.get("ed")).suppressed

        delay, forged = report(message_id, "4.4.1", action="delayed"), report(f"<{task.id}@example.com>")
        assert await after(delay, forged) == ("sent", {})
        status, suppressed = await after(report(message_id))
        assert (status, [*suppressed.values()]) == ("failed", ["the mail bounced: 550 5.1.1 User unknown"])


async def test_the_link_in_the_header_unsubscribes_by_post_alone(smtp, entry):
    with closed_port() as port:
        callbacks = {"public_url": "https://reach.example", "port": port}
    plan = newsroom(entry(), callbacks=callbacks).plan()
    async with (
        run_in_process(plan, Outbox()) as fabric,
        serve_callbacks(fabric._session, plan.hosted),
        httpx.AsyncClient(base_url=f"http://{HOST}:{port}", trust_env=False) as provider,
    ):
        await fabric.ask("person:ed", "Hello")
        headers = smtp.received.get_nowait().message
        path = httpx.URL(headers["List-Unsubscribe"].strip("<>")).path
        assert (await provider.get(path)).status_code == 200
        assert not (await fabric.people.get("ed")).unsubscribed
        assert (
            await provider.post(path, content=headers["List-Unsubscribe-Post"].encode())
        ).status_code == 200
        assert (await fabric.people.get("ed")).unsubscribed
