import base64

import pytest

from reach_fabric.adapters.channels.mail.settings import SmtpSettings
from reach_fabric.adapters.channels.smtp import SmtpChannel
from reach_fabric.protocols.channel import SendFailed
from reach_fabric.protocols.content import Attachment, Message
from reach_fabric.protocols.errors import ConfigError
from tests.channels.sending import DELIVERY_ID, delivery, failure_of
from tests.servers import CUT, HANG, HOST, closed_port, smtp_server

SENDER = "bot@example.com"
LOGINS = {SENDER: "hunter2"}
IMAP = {"host": "imap.example.com", "secret": "hunter2-and-longer"}


@pytest.fixture
async def server():
    async with smtp_server() as running:
        yield running


@pytest.fixture
def mailer(open_channel, server):
    usual = {"type": "smtp", "host": HOST, "port": server.port, "sender": SENDER}
    return lambda **settings: open_channel(**usual | settings)


async def test_mail_arrives_with_text_and_its_html_alternative(mailer, server):
    await mailer().send(delivery(Message("one\n.\n.two", html="<p>one</p>", title="News")))
    mail = server.received.get_nowait()
    assert (mail.sender, mail.recipients) == (SENDER, ["ed@example.com"])
    assert (mail.message["Subject"], mail.text) == ("News", "one\n.\n.two")
    assert mail.message.get_content_type() == "multipart/alternative"
    assert mail.message.get_body(["html"]).get_content().strip() == "<p>one</p>"


async def test_attachments_arrive_intact_whatever_their_names_and_types(mailer, server):
    files = [
        Attachment("Übersicht 季度.csv", b"a,b\r\n\xff\n"),
        Attachment('a"; name="b.exe', b""),
        Attachment("old.eml", b"\0" * 2000),
        Attachment("=?utf-8?q?a=0D=0ABcc:_x?=", b"x"),
    ]
    await mailer().send(delivery(Message("hi", html="<p>hi</p>", attachments=files)))
    mail = server.received.get_nowait()
    parts = list(mail.message.iter_attachments())
    assert [part.get_payload(decode=True) for part in parts] == [file.content for file in files]
    assert [part.get_filename() for part in parts[:3]] == [file.name for file in files[:3]]
    assert (parts[0].get_content_type(), parts[3]["Bcc"], mail.text) == ("text/csv", None, "hi")
    assert mail.raw.isascii()


async def test_an_image_that_the_html_shows_goes_inline(mailer, server):
    message = Message(
        html='<img alt="Logo" src="cid:logo.png">', attachments=[Attachment("logo.png", b"png")]
    )
    await mailer().send(delivery(message))
    _, image = server.received.get_nowait().message.get_body(["related"]).iter_parts()
    assert (image["Content-ID"], image.get_content()) == ("<logo.png>", b"png")


@pytest.mark.parametrize(
    ("thread", "header"), [("<a@example.com>",) * 2, ("<a>\r\nBcc: <x@example.com>", None)]
)
async def test_a_reply_joins_its_thread(mailer, server, thread, header):
    await mailer().send(delivery(thread=thread))
    message = server.received.get_nowait().message
    assert (message["In-Reply-To"], message["Bcc"]) == (header, None)


async def test_a_reply_takes_the_subject_and_the_ancestors_of_their_mail(mailer, server):
    await mailer().send(delivery(thread="<a@example.com> <b@example.com>\nGrüße\r\nBcc: x@example.com"))
    message = server.received.get_nowait().message
    assert (message["Subject"], message["Bcc"]) == ("Re: Grüße Bcc: x@example.com", None)
    assert message["In-Reply-To"] == "<b@example.com>"
    assert message["References"].split() == ["<a@example.com>", "<b@example.com>"]


async def test_one_conversation_is_one_thread(mailer, server):
    for number, conversation in enumerate(["order 1", "order 1", "order 2"]):
        await mailer().send(delivery(id=str(number), conversation=conversation))
    first, second, other = (server.received.get_nowait().message["References"] for _ in range(3))
    assert first == second != other


@pytest.mark.parametrize(
    ("url", "link", "post"),
    [
        ("https://example.com/u/T", "<https://example.com/u/T>", "List-Unsubscribe=One-Click"),
        ("http://127.0.0.1/u/T", "<http://127.0.0.1/u/T>", None),
        ("https://example.com/>\r\nBcc: <x@example.com", None, None),
        (None, None, None),
    ],
)
async def test_one_click_is_offered_only_over_https(mailer, server, url, link, post):
    await mailer().send(delivery(unsubscribe=url))
    message = server.received.get_nowait().message
    assert (message["List-Unsubscribe"], message["List-Unsubscribe-Post"]) == (link, post)


async def test_a_probe_logs_in_and_sends_nothing(mailer):
    async with smtp_server(logins=LOGINS) as server:
        await mailer(port=server.port, password="hunter2").probe()
        with pytest.raises(SendFailed, match="535"):
            await mailer(port=server.port, password="wrong").probe()
    assert server.received.empty()


async def test_any_language_and_any_line_length_arrive_in_seven_bits(mailer, server):
    title, text = "季度报告 Grüße " * 20 + "✅", "你好" * 2000
    await mailer(sender="Büro, Zürich <bot@example.com>").send(delivery(Message(text, title=title)))
    mail = server.received.get_nowait()
    assert (mail.message["Subject"], mail.text) == (title, text)
    assert [sender.display_name for sender in mail.message["From"].addresses] == ["Büro, Zürich"]
    assert mail.raw.isascii()


async def test_without_a_title_the_first_line_is_the_subject(mailer, server):
    await mailer().send(delivery("\nFirst line\nSecond line"))
    assert server.received.get_nowait().message["Subject"] == "First line"


async def test_a_nul_never_reaches_the_server(mailer, server):
    await mailer().send(delivery(Message("a\0b", html="a\0b", title="a\0b")))
    assert b"\0" not in server.received.get_nowait().raw


async def test_a_retry_has_the_same_message_id(mailer, server):
    server.answer("DATA", CUT)
    await failure_of(mailer())
    provider_id = await mailer().send(delivery())
    ids = {server.received.get_nowait().message["Message-ID"] for _ in range(2)}
    assert ids == {provider_id} == {f"<{DELIVERY_ID}@example.com>"}


@pytest.mark.parametrize(
    ("title", "subject"),
    [
        ("Hi\r\nBcc: x@example.com", "Hi Bcc: x@example.com"),
        ("Hi\u2028Bcc: x@example.com", "Hi Bcc: x@example.com"),
        ("=?utf-8?q?Hi=0D=0ABcc:_x@example.com?=",) * 2,
    ],
)
async def test_a_title_cannot_add_a_header(mailer, server, title, subject):
    await mailer().send(delivery(Message("hi", title=title)))
    message = server.received.get_nowait().message
    assert (message["Subject"], message["Bcc"]) == (subject, None)


@pytest.mark.parametrize(
    "address",
    [
        "ed",
        "ed@example.com\n",
        "ed@example.com\r\nBcc: x@example.com",
        "Ed\r\nBcc: x <ed@example.com>",
        "ed@example.com, x@example.com",
        "x@example.com, Ed <ed@example.com>",
        "e" * 65 + "@example.com",
    ],
)
async def test_anything_but_one_address_is_refused_before_sending(mailer, server, address):
    with pytest.raises(ValueError, match="email address"):
        SmtpChannel.check_address(address)
    assert (await failure_of(mailer(), delivery(address=address))).kind == "permanent"
    assert server.received.empty()


async def test_an_address_beyond_ascii_needs_smtputf8(mailer, server):
    await mailer().send(delivery(address="jörg@example.com"))
    assert server.received.get_nowait().recipients == ["jörg@example.com"]
    async with smtp_server(smtputf8=False) as old:
        failure = await failure_of(mailer(port=old.port), delivery(address="jörg@example.com"))
    assert failure.kind == "permanent"
    assert "SMTPUTF8" in str(failure)


async def test_mail_straight_to_the_channel_goes_to_its_to_setting(mailer, server):
    straight = delivery(person=None, address=None)
    assert "`to`" in str(await failure_of(mailer(), straight))
    await mailer(to="Desk <desk@example.com>").send(straight)
    assert server.received.get_nowait().recipients == ["desk@example.com"]


@pytest.mark.parametrize(
    ("command", "answer", "kind"),
    [
        ("MAIL", "421 closing", "transient"),
        ("MAIL", "421 4.7.0 too fast", "throttled"),
        ("MAIL", "530 5.7.0 log in first", "permanent"),
        ("MAIL", "550 5.1.1 no such sender", "permanent"),
        ("MAIL", CUT, "transient"),
        ("RCPT", "450 4.2.1 busy", "transient"),
        ("RCPT", "550 5.1.1 no such mailbox", "refused"),
        ("RCPT", "556 5.1.10 null MX", "refused"),
        ("RCPT", "550 5.7.1 relaying denied", "permanent"),
        ("RCPT", "550 5.1.1 <bot@example.com>: Sender address rejected: User unknown", "permanent"),
        ("RCPT", "550 5.2.1 The user is receiving mail at a rate that prevents more", "permanent"),
        ("RCPT", "550 no", "permanent"),
        ("RCPT", "552 5.5.3 too many recipients", "transient"),
        ("RCPT", "552 5.2.2 mailbox full", "permanent"),
        ("RCPT", CUT, "transient"),
        ("DATA", "451 4.3.0 local error", "transient"),
        ("DATA", "552 5.3.4 too large", "permanent"),
        ("DATA", "nonsense", "unknown"),
        ("DATA", CUT, "unknown"),
    ],
)
async def test_a_reply_is_classified_and_not_retried(mailer, server, command, answer, kind):
    server.answer(command, answer)
    assert (await failure_of(mailer())).kind == kind


@pytest.mark.parametrize(("command", "kind"), [("RCPT", "transient"), ("DATA", "unknown")])
async def test_silence_is_unknown_only_after_the_mail_has_left(mailer, server, command, kind):
    server.answer(command, HANG)
    assert (await failure_of(mailer(timeout=0.3))).kind == kind


async def test_a_server_that_is_down_is_transient(mailer):
    with closed_port() as port:
        assert (await failure_of(mailer(port=port, timeout=1))).kind == "transient"


@pytest.mark.parametrize("answer", ["554 no", CUT])
async def test_acceptance_stands_when_quit_fails(mailer, server, answer):
    server.answer("QUIT", answer)
    assert await mailer().send(delivery())


@pytest.mark.parametrize(("offer", "tls"), [("starttls", "auto"), ("tls", "Implicit")])
async def test_the_sender_logs_in_over_verified_tls(mailer, certificate, offer, tls):
    async with smtp_server(logins=LOGINS, **{offer: certificate.context}) as server:
        settings = {"port": server.port, "tls": tls, "password": "hunter2"}
        assert "certificate" in str(await failure_of(mailer(**settings)))
        assert server.received.empty()
        await mailer(**settings, ca_file=certificate.ca_file).send(delivery())
    mail = server.received.get_nowait()
    assert (mail.encrypted, mail.login) == (True, SENDER)


async def test_required_starttls_never_falls_back_to_clear_text(mailer, server):
    failure = await failure_of(mailer(tls="starttls"))
    assert (failure.kind, server.received.qsize()) == ("permanent", 0)
    assert "STARTTLS" in str(failure)


async def test_a_local_relay_needs_no_trusted_certificate(mailer, certificate):
    async with smtp_server(starttls=certificate.context) as server:
        await mailer(port=server.port).send(delivery())
    assert not server.received.get_nowait().encrypted


async def test_a_wrong_password_is_permanent(mailer):
    async with smtp_server(logins=LOGINS) as server:
        failure = await failure_of(mailer(port=server.port, password="wrong"))
    assert failure.kind == "permanent"
    assert "535" in str(failure)


async def test_a_password_that_the_server_echoes_is_not_shown(mailer):
    encoded = base64.b64encode(f"\0{SENDER}\0hunter2".encode()).decode()
    async with smtp_server(logins=LOGINS) as server:
        server.answer("MAIL", f"554 saw hunter2 in {encoded}")
        failure = await failure_of(mailer(port=server.port, password="hunter2"))
    assert str(failure).endswith("554 saw *** in ***")
    assert failure.__context__ is None


@pytest.mark.parametrize(
    ("settings", "port", "security"),
    [
        ({}, 587, "starttls"),
        ({"port": 25}, 25, "starttls"),
        ({"port": 465}, 465, "implicit"),
        ({"tls": "implicit"}, 465, "implicit"),
        ({"tls": "none"}, 587, "none"),
        ({"host": "localhost.example.com"}, 587, "starttls"),
        ({"host": "::1"}, 587, "none"),
    ],
)
def test_a_remote_host_gets_tls_unless_told_otherwise(settings, port, security):
    checked = SmtpSettings(**{"host": "smtp.example.com", "sender": SENDER} | settings)
    assert (checked.server_port, checked.security) == (port, security)


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({"host": "smtp.example.com", "tls": "none", "password": "hunter2"}, "in clear"),
        ({"host": "smtp.example.com:587"}, "host: .* no port"),
        ({"username": "bot"}, "needs a `password`"),
        ({"sender": "bot"}, "sender: must be one email address"),
        ({"ca_file": "missing.pem"}, "ca_file: cannot read"),
        ({"imap": IMAP}, "`imap` needs a `password`"),
        ({"imap": IMAP, "password": IMAP["secret"]}, "must not be a password"),
        ({"imap": {**IMAP, "secret": "hunter2"}, "password": "x"}, "imap.secret: .*16"),
        ({"imap": {**IMAP, "tls": "none"}, "password": "hunter2"}, "in clear"),
    ],
)
async def test_unsafe_or_unusable_settings_are_refused_at_start(mailer, settings, rule):
    with pytest.raises(ConfigError, match=rule) as caught:
        mailer(**settings)
    assert "hunter2" not in str(caught.value)
