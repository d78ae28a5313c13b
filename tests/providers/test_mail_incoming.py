"""What becomes of each arriving mail. tests/services/test_imap.py reads them from a real server."""

import base64
import random

import pytest

from reach_fabric.adapters.channels.mail.imap import Arrival
from reach_fabric.adapters.channels.mail.incoming import Incoming
from reach_fabric.adapters.channels.mail.settings import SmtpSettings
from reach_fabric.adapters.channels.mail.threads import Signer, Thread
from reach_fabric.fabric.replies.reading import read
from tests.providers.mails import BOT, ED, mail, multipart, report, returned

SECRET, DELIVERY, DESK = "a-secret-of-some-length", "5f1c0de5", "desk@example.org"
SIGNER = Signer(SECRET, "example.com")
OURS = SIGNER.message_id(DELIVERY, "Ed@Example.org")
VOUCHED = (
    "mx.example.com;\n dkim=pass header.i=@example.org header.s=s1;\n spf=pass (example.com: domain of "
    f"{ED} designates 192.0.2.1 as permitted sender) smtp.mailfrom={ED};\n"
    " dmarc=pass (p=NONE sp=NONE dis=NONE) header.from=example.org"
)


def take(raw, *, is_backlog=False, fetch=None, **imap):
    imap = {"host": "imap.example.com", "secret": SECRET, **imap}
    settings = SmtpSettings(host="smtp.example.com", sender=BOT, password="hunter2", to=DESK, imap=imap)
    head = raw.partition(b"\r\n\r\n")[0]
    return Incoming("mail", settings, SIGNER).take(Arrival(1, head, is_backlog, fetch or (lambda n: raw[:n])))


def reply(body="yes", **headers):
    return mail(body, **{"In_Reply_To": OURS, "References": OURS} | headers)


GMAIL = multipart(
    "alternative",
    (
        'text/plain; charset="UTF-8"\nContent-Transfer-Encoding: quoted-printable',
        f"Gr=C3=BCn\n\nOn Mon, Jan 4, 2027 at 9:00=E2=80=AFAM Bot <\n{BOT}> wrote:\n\n> Reply with #K7Q2\n>",
    ),
    ("text/html", "<div>not this</div>"),
    In_Reply_To=OURS,
)
OUTLOOK = reply(
    base64.encodebytes(
        f"Grün\r\n\r\n{'_' * 32}\r\nFrom: {BOT}\r\nSent: Monday\r\n\r\nReply with #K7Q2".encode("cp1252")
    ),
    From=f'"Lee, Ed (Sales)" <{ED.upper()}>',
    Content_Type='text/plain; charset="Windows-1252"',
    Content_Transfer_Encoding="base64",
)
IPHONE = multipart(
    "alternative",
    (
        "text/html; charset=utf-8",
        '<html><body dir="auto">Gr&uuml;n<br><div>Sent from my iPhone</div><div><br><blockquote type="cite">'
        f"On Jan 4, 2027, at 09:00, {BOT} wrote:<br></blockquote></div>"
        "<blockquote>Reply with #K7Q2</blockquote>",
    ),
    In_Reply_To=OURS,
)
THUNDERBIRD = reply(
    f"On 1/4/27 09:00, {BOT} wrote:\n> Reply with \n> #K7Q2\n\nGr \nün\n-- \nEd",
    Content_Type="text/plain; charset=UTF-8; format=flowed; delsp=yes",
)
QQ = reply(
    f"Grün\n\n{'-' * 18} 原始邮件 {'-' * 18}\n发件人: {BOT}\n\nReply with #K7Q2".encode("gb18030"),
    From=f"=?gb18030?B?sKy1wg==?= <{ED}>",
    Content_Type='text/plain;\n\tcharset="gb18030"',
)
WITH_FILES = multipart(
    "mixed",
    ('text/plain\nContent-Disposition: attachment; filename="a.txt"', "STOP"),
    ("message/rfc822", "From: x@example.net\n\nSTOP"),
    ("text/plain; charset=utf-8", "Grün\n\n> Reply with #K7Q2"),
    References=f"<root@example.com>\n\t{OURS}\n\t<their-own@example.org>",
)
CLIENTS = {"Gmail": GMAIL, "Outlook": OUTLOOK, "iPhone": IPHONE, "Thunderbird": THUNDERBIRD, "QQ": QQ}


@pytest.mark.parametrize("raw", [*CLIENTS.values(), WITH_FILES], ids=[*CLIENTS, "attachments"])
def test_a_reply_gives_its_own_words_and_the_code_in_its_quote(raw):
    inbound = take(raw)
    typed = read(inbound.text)
    assert (inbound.address, inbound.thread) == (ED, DELIVERY)
    assert (typed.words, typed.quoted_codes) == ("Grün", ("K7Q2",))


def test_a_reply_carries_what_our_answer_needs():
    ancestors = [f"<{number}@example.org>" for number in range(500)]
    raw = reply(
        References="\n ".join([*ancestors, OURS]), Subject="AW: =?utf-8?q?Gr=C3=BC?=\n =?utf-8?q?n?= ok"
    )
    thread = Thread.parse(take(raw).reply_to)
    assert thread == ((ancestors[0], *ancestors[-2:], OURS, "<r1@example.org>"), "AW: Grün ok")


def test_utf_7_is_read_and_gives_text_that_can_be_stored():
    raw = reply("Gr+APw-n +2D0-", Content_Type="text/plain; charset=unicode-1-1-utf-7")
    assert take(raw).text == "Grün \ufffd"


def test_a_second_copy_has_the_same_id_and_nobody_elses_mail_has():
    other = {"From": "eve@example.org", "In_Reply_To": SIGNER.message_id("aa", "eve@example.org")}
    assert take(reply()).id == take(reply(Received="by another way")).id != take(reply(**other)).id
    assert take(reply(Message_ID=None, Date="1")).id != take(reply(Message_ID=None, Date="2")).id


@pytest.mark.parametrize(
    "headers",
    [
        {"Auto_Submitted": "auto-replied (vacation)"},
        {"Auto_Submitted": "Auto-Generated"},
        {"Precedence": "bulk"},
        {"X_Autoreply": "yes"},
        {"Return_Path": "<>"},
        {"Subject": "Automatic reply: Publish?"},
        {"Subject": "=?utf-8?B?6Ieq5Yqo5Zue5aSNOiBQdWJsaXNoPw==?="},
        {"Content_Type": "multipart/report; report-type=disposition-notification"},
    ],
)
def test_an_automatic_reply_is_left_out(headers):
    assert take(reply("I am away. 550 5.1.1 user unknown", **headers)) is None


@pytest.mark.parametrize(
    "headers",
    [
        {"Auto_Submitted": "No"},
        {"Subject": "Re: Out of office: who covers?"},
        {"Subject": "=?unknown-8bit?q?=FF?="},
        {"From": f"Ed, the postmaster <{ED}>"},
        {"From": f"{ED} (Ed)"},
        {"From": f"{ED} <{ED}>"},
    ],
)
def test_a_person_is_not_taken_for_a_machine(headers):
    assert take(reply(**headers)).address == ED


def test_a_postmaster_may_reply_like_anyone():
    address = "postmaster@example.org"
    raw = reply("Yes, giving up on it", From=address, In_Reply_To=SIGNER.message_id("aa", address))
    assert take(raw).text == "Yes, giving up on it"


@pytest.mark.parametrize(
    "raw",
    [
        mail("STOP"),
        mail("#K7Q2 yes", In_Reply_To=f"<{DELIVERY}@example.com>"),
        mail(In_Reply_To=Signer("another secret", "example.com").message_id(DELIVERY, ED)),
        mail(In_Reply_To=SIGNER.message_id(DELIVERY, "eve@example.org")),
        mail(In_Reply_To=OURS.replace(DELIVERY, "5f1c0de6")),
        mail(Authentication_Results=VOUCHED),
        reply(From="eve@example.org"),
        reply(From=f'"{ED}" <eve@example.org>'),
        reply(From=f"eve@example.org, Ed <{ED}>"),
        reply(From=f"{ED}\nFrom: eve@example.org"),
    ],
)
def test_by_default_a_from_header_alone_counts_for_nothing(raw):
    assert take(raw, fetch=lambda size: pytest.fail("the body was fetched")) is None


def test_a_reader_of_the_channels_own_address_replies_only_in_its_name():
    assert take(mail(In_Reply_To=SIGNER.message_id(DELIVERY, DESK))).address == DESK


@pytest.mark.parametrize(
    ("results", "is_taken"),
    [
        (VOUCHED, True),
        ("MX.example.com 1; dkim=pass (2048-bit key) header.d=example.org; dmarc=none", True),
        (None, False),
        (VOUCHED.replace("mx.example.com", "mx.example.net"), False),
        (VOUCHED.replace("dmarc=pass", "dmarc=fail"), False),
        (VOUCHED.replace("example.org", "example.org.example.net"), False),
        ("mx.example.com; spf=pass smtp.mailfrom=example.org", False),
        (f"mx.example.com; dmarc=fail header.from=example.org\nAuthentication-Results: {VOUCHED}", False),
        ("mx.example.com; spf=pass (a (b); dmarc=pass header.from=example.org ) smtp.helo=x", False),
        ('mx.example.com; spf=pass smtp.mailfrom="; dmarc=pass header.from=example.org "@example.net', False),
    ],
)
def test_outside_a_thread_the_receiving_server_must_vouch(results, is_taken):
    inbound = take(mail("Hello", Authentication_Results=results), authserv_id="MX.example.com")
    assert (inbound and (inbound.address, inbound.thread)) == ((ED, None) if is_taken else None)


def test_vouched_mail_must_be_new_and_written_to_us():
    vouched, trusting = {"Authentication_Results": VOUCHED}, {"authserv_id": "mx.example.com"}
    assert take(mail(To="eve@example.org", **vouched), **trusting) is None
    assert take(mail(**vouched), is_backlog=True, **trusting) is None
    assert (
        take(mail("", To="a@example.org", Cc=f"Bot<{BOT}>", Subject="Stop", **vouched), **trusting).text
        == "Stop"
    )


@pytest.mark.parametrize(
    ("raw", "status"),
    [
        (report(OURS), "refused"),
        (report(OURS, copy=("message/rfc822", returned(OURS, "\nIt was delayed."))), "refused"),
        (report(OURS, "5.1.10", "550 5.1.10 RESOLVER.ADR.RecipientNotFound; not found"), "refused"),
        (report(OURS, "5.0.0", "550-5.1.1 The email account does not exist"), "refused"),
        (report(OURS, "5.0.0", "550 No such user here"), "refused"),
        (report(OURS, "5.0.0", "550 relay not permitted from 5.1.1.7"), "failed"),
        (
            report(OURS, "5.2.1", "550-5.2.1 The user is receiving mail at a rate that prevents more"),
            "failed",
        ),
        (report(OURS, "5.2.2", "552 5.2.2 Mailbox full"), "failed"),
        (report(OURS, "5.7.1", "550 5.7.1 user unknown, or we dislike you"), "failed"),
        (report(OURS, "5.1.1", f"550 5.1.1 <{BOT}>: Sender address rejected: User unknown"), "failed"),
        (report(OURS, "4.4.7", "451 timed out for 5 days"), "failed"),
        (report(OURS, final="forwarded@example.net"), "failed"),
        (report(OURS, "4.4.1", "450 4.1.1 user unknown", action="delayed"), None),
        (report(OURS, "2.0.0", "250 OK", action="relayed"), None),
        (report("<theirs@example.com>"), None),
        (report(f"<{DELIVERY}@example.com>"), None),
        (report(SIGNER.message_id(DELIVERY, "eve@example.org")), None),
        (report("<theirs@example.com>", copy=("text/rfc822-headers", f"References: {OURS}")), None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_standard_report(raw, status):
    receipt = take(raw)
    assert (receipt and receipt.status) == status
    assert not receipt or (receipt.delivery_id, receipt.address) == (DELIVERY, ED)


EXIM = f"""This message was created automatically by mail delivery software.

A message that you sent could not be delivered to one or more of its
recipients. This is a permanent error. The following address(es) failed:

  {ED}
    host mx.example.org [192.0.2.1]
    SMTP error from remote mail server after RCPT TO:<{ED}>:
    {{}}

------ This is a copy of the message, including all the headers. ------
"""
EXIM_DELAY = f"""A message that you sent has not yet been delivered to one or more of its
recipients after more than 24 hours on the queue.
The address to which the message has not yet been delivered is:

  {ED}
    450 user unknown

No action is required on your part. Delivery attempts will continue for some time.
"""
QMAIL = f"""Hi. This is the qmail-send program at mx.example.org.
I'm afraid I wasn't able to deliver your message to the following addresses.
This is a permanent error; I've given up. Sorry it didn't work out.

<{ED}>:
Sorry, no mailbox here by that name. (#5.1.1)

--- Below this line is a copy of the message.
"""
YAHOO = f"""Sorry, we were unable to deliver your message to the following address.

<{ED}>:
554: delivery error: dd This user doesn't have a example.org account ({ED}) [0]

--- Below this line is a copy of the message.
"""


@pytest.mark.parametrize(
    ("notice", "status"),
    [
        pytest.param(EXIM.format("550 5.1.1 Unrouteable address"), "refused", id="Exim"),
        pytest.param(EXIM.format("552 mailbox is full"), "failed", id="Exim, full"),
        pytest.param(EXIM_DELAY, None, id="Exim, delay"),
        pytest.param(QMAIL, "refused", id="qmail"),
        pytest.param(YAHOO, "refused", id="Yahoo"),
        pytest.param(f"Your message to {ED} was delivered.", None, id="success"),
    ],
)
def test_a_bounce_in_prose_is_judged_without_the_words_of_our_own_mail(notice, status):
    def bounce(message_id):
        copy = returned(message_id, "\nThe flight was delayed. 550 5.1.1 user unknown")
        return take(mail(f"{notice}\n{copy}", From="MAILER-DAEMON@example.org", Subject="Delivery report"))

    receipt = bounce(OURS)
    assert (receipt and receipt.status) == status
    assert not receipt or "flight" not in receipt.reason
    assert bounce("<theirs@example.com>") is None


def test_a_postmasters_notice_needs_no_mark_of_a_machine():
    notice = f"{ED}\n    The recipient name is not recognized\n\n{returned(OURS)}"
    assert (
        take(mail(notice, From="postmaster@example.org", Subject="Undeliverable: Publish?")).status
        == "failed"
    )


def test_a_bounce_gives_the_servers_reason():
    assert take(report(OURS)).reason == "the mail bounced: 550 5.1.1 User unknown"


@pytest.mark.parametrize(
    "raw",
    [
        reply(Content_Type="text/plain; charset=nonsense"),
        reply(Content_Type="text/plain; charset=punycode"),
        reply("<div>" * 5000, Content_Type="text/html"),
        reply("".join(f"--{n}\nContent-Type: multipart/mixed; boundary={n + 1}\n\n" for n in range(5000))),
        reply("Content-Type: message/rfc822\n\n" * 5000, Content_Type="message/rfc822"),
    ],
    ids=["charset", "codec", "html", "multiparts", "enclosures"],
)
def test_what_cannot_be_read_is_left_with_a_warning(raw, caplog):
    assert take(raw) is None
    assert "ignores the mail with UID 1" in caplog.text


def test_no_damage_to_a_mail_holds_up_the_mailbox():
    chance, taken = random.Random(1), 0
    for _ in range(500):
        raw = bytearray(chance.choice([*CLIENTS.values(), WITH_FILES, report(OURS)]))
        for _ in range(4):
            place = chance.randrange(len(raw))
            raw[place : place + chance.randrange(4)] = chance.choice(
                [b"\xff", b"\0", b"\r\n", b'"', b"=?", b"*0*="]
            )
        if event := take(bytes(raw)):
            taken += 1
            assert event.address == ED
            repr(event).encode()
    assert taken > 100
