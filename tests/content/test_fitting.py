import random

import pytest

from reach_fabric import Abilities, Action, Attachment, Delivery, Message, Question, Reply
from reach_fabric.fabric.content.digest import digest, digest_size
from reach_fabric.fabric.content.inspect import fingerprint, readable_text
from reach_fabric.fabric.content.prepare import Unfit, prepare, shortfall
from reach_fabric.protocols.markup.text import beginning
from reach_fabric.protocols.measure import length_of
from tests.content.reading import Page, awkward_texts, squeezed

ALL = ("text", "markdown", "html")
REPLY = Reply(code="K7Q2", url="https://example.com/a/token_")


def sent(message, reply=None, language=None, whole_on=None, **abilities):
    delivery = Delivery(id="1", message=message, reply=reply, language=language, whole_on=whole_on)
    return prepare(delivery, "out", Abilities(**abilities))


def lack(message, public_url=None, **abilities):
    return shortfall(Delivery(id="1", message=message), "out", Abilities(**abilities), public_url)


def seen(message, format):
    body = getattr(message, format)
    return {"text": str, "markdown": lambda b: Page.of_markdown(b).text, "html": lambda b: Page(b).text}[
        format
    ](body)


@pytest.mark.parametrize(
    ("text", "unit", "length"),
    [
        ("é😀", "characters", 2),
        ("é😀", "utf16", 3),
        ("é😀", "bytes", 6),
        ("a" * 160, "sms", 1),
        ("a" * 159 + "€", "sms", 2),
        ("a" * 306, "sms", 2),
        ("a" * 152 + "€" + "a" * 152, "sms", 3),
        ("字" * 70, "sms", 1),
        ("a" * 69 + "😀", "sms", 2),
    ],
)
def test_length_is_counted_as_the_provider_does(text, unit, length):
    assert length_of(text, unit) == length


@pytest.mark.parametrize(
    ("text", "length", "kept"),
    [
        ("pay 1,000,000 now", 9, "pay"),
        ("see https://example.com/" + "a" * 90, 80, "see"),
        ("见https://example.com/" + "a" * 90, 80, "见"),
        ("你好世界", 3, "你好世"),
        ("x" * 100, 60, "x" * 60),
        ("e\u0301" * 50, 61, "e\u0301" * 30),
        ("👨‍👩‍👧👨‍👩‍👧", 8, "👨‍👩‍👧"),
        ("👍🏽👍🏽", 3, "👍🏽"),
        ("🇩🇪" * 30, 43, "🇩🇪" * 21),
    ],
)
def test_a_cut_splits_no_word_address_or_emoji(text, length, kept):
    assert beginning(text, length) == kept


def test_a_channel_gets_the_formats_that_it_shows_and_always_text():
    message = sent(Message(markdown="**a**"), formats=("html",)).message
    assert (message.text, message.markdown, message.html) == ("a", None, "<p><strong>a</strong></p>\n")


def test_a_bare_text_stays_bare_where_text_is_shown():
    assert sent("*a*", formats=ALL).message == Message("*a*")
    assert sent("*a*", formats=("markdown",)).message.markdown == r"\*a\*"


def test_what_just_fits_is_whole_and_one_more_is_cut_with_a_notice():
    assert (sent("ab " * 13 + "c", size=40).cut, lack("ab " * 13 + "c", size=40)) == (False, None)
    cut = sent("ab " * 13 + "cd", size=40)
    assert (cut.cut, cut.message.text) == (True, "ab ab ab ab ab ab ab ab\n\n(Cut to fit.)")
    assert lack("ab " * 13 + "cd", size=40).reason == "it is longer than the channel's limit of 40 characters"


def test_the_notice_is_in_the_readers_language_and_says_where_the_whole_is():
    text = sent("Wort " * 99, size=1, unit="sms", language="de-AT", whole_on="mail").message.text
    assert text == "Wort " * 25 + "Wort\n\n(Gekürzt. Ganzer Text: mail.)"


def test_naming_the_other_channel_never_costs_the_room_that_the_router_counted_on():
    assert sent("word " * 99, size=25, whole_on="mail").message.text == "word word\n\n(Cut to fit.)"


def test_a_plainer_format_that_fits_is_better_than_a_cut():
    delivery = sent(Message(markdown="<" * 30), size=40, formats=ALL)
    assert (delivery.cut, delivery.message.text, delivery.message.html) == (False, "<" * 30, None)


def test_a_huge_text_is_not_written_out_three_times():
    text = "* " * 300_000
    whole, cut = (
        sent(Message(text, title="t"), formats=ALL, title=False),
        sent(text, formats=("html",), size=40),
    )
    assert (whole.cut, whole.message.text, whole.message.markdown, whole.message.html) == (
        False,
        f"t\n\n{text}",
        None,
        None,
    )
    assert (cut.cut, cut.message.html) == (True, "<p>* * * * * *</p><p>(Cut to fit.)</p>\n")


def test_a_title_that_cannot_travel_apart_leads_the_body_and_counts():
    message = sent(Message("body", title="*News*"), title=False, formats=ALL).message
    assert (message.title, message.text, message.markdown) == (
        None,
        "*News*\n\nbody",
        "**\\*News\\***\n\nbody",
    )
    assert lack(Message("b" * 40, title="News"), title=False, size=40)


def test_cut_markup_is_closed():
    code = sent(Message(markdown="```\n" + "line\n" * 99), size=40, formats=("markdown",)).message.markdown
    assert code == "```\nline\nline\nline\n```\n\n(Cut to fit.)"
    html = sent(Message(html="<div><b>" + "a&amp;b " * 99), size=60, formats=("html",)).message.html
    assert html == "<div><b>a&amp;b a&amp;b</b></div><p>(Cut to fit.)</p>\n"


def test_a_question_shows_its_choices_code_and_link():
    assert sent(Question("Ship?", choices=["yes", "no"]), REPLY).message.text == (
        f"Ship?\n\n1. yes\n2. no\nReply with your answer and #K7Q2\nAnswer here: {REPLY.url}"
    )
    assert sent(Question("How many?", choices=["2", "1"])).message.text == "How many?\n\n- 2\n- 1"


def test_whatever_is_cut_fits_and_keeps_the_ways_to_answer():
    chance, texts = random.Random(3), awkward_texts(3000, seed=3)
    cuts = 0
    for _ in range(250):
        body = {chance.choice(ALL): "go " + " ".join(chance.sample(texts, chance.randint(1, 40)))}
        question = Question(**body, title=chance.choice(texts), choices=["*yes*", "[no](x)"])
        format, unit = chance.choice(ALL), chance.choice(["characters", "bytes", "utf16"])
        abilities = {
            "formats": (format,),
            "size": chance.randint(400, 700),
            "unit": unit,
            "title": chance.random() < 0.5,
        }
        delivery = sent(question, REPLY, **abilities)
        message, cuts = delivery.message, cuts + delivery.cut
        assert length_of(getattr(message, format), unit) <= abilities["size"]
        shown = seen(message, format)
        assert all(part in shown for part in ("*yes*", "[no](x)", "#K7Q2", REPLY.url)), body
        assert ("(Cut to fit.)" in shown) == delivery.cut
        asked = Delivery(id="1", message=question, reply=REPLY)
        assert bool(shortfall(asked, "out", Abilities(**abilities))) == delivery.cut
    assert 50 < cuts < 200


def test_a_question_with_no_room_beside_its_choices_cannot_go():
    question = Question("Which of these do you want?", choices=["a" * 30, "b" * 30])
    with pytest.raises(Unfit, match="its choices"):
        sent(question, size=70)
    assert lack(question, size=70).fatal


def test_the_router_keeps_room_for_a_code_and_a_link():
    question = Question("word " * 20)
    assert lack(question, size=160, replies=True) is None
    assert lack(question, "https://example.com", size=160, replies=True)


def test_links_outlast_the_body_and_files_that_cannot_go_are_named():
    files = [
        Attachment("big.pdf", b"x" * 11),
        Attachment("a.csv", "1,2"),
        Attachment("b", url="https://e.com/b"),
    ]
    message = Message("word " * 99, attachments=files, action=Action("Pay", "https://e.com/pay"))
    delivery = sent(message, size=120, attachments=10)
    assert delivery.message.attachments == (files[1],)
    assert delivery.message.text.endswith(
        "word\n\n(Cut to fit.)\n\nPay (https://e.com/pay)\nb (https://e.com/b)\n\nNot attached here: big.pdf"
    )
    assert sent(message).cut
    assert lack(message).reason == "the channel takes no attachments"
    assert lack(message, attachments=14) is None


def test_a_digest_drops_nothing_and_one_member_cannot_swallow_the_next():
    file = Attachment("a.csv", "1,2")
    members = [
        Message(markdown="```\nopen fence", title="First", mentions=["ann"]),
        Message("*plain* <b>", attachments=[file], action=Action("Pay", "https://e.com/pay")),
        Message(html="<table><td><i>unclosed<!--", test_only=True),
        Message("last", attachments=[Attachment("b", url="https://e.com/b")]),
    ]
    merged = sent(digest(members, "out", None), formats=ALL, attachments=99).message
    assert (merged.title, merged.attachments, merged.mentions, merged.test_only) == (
        "4 messages",
        (file,),
        ("ann",),
        True,
    )
    assert merged.text == (
        "First\n\nopen fence\n\n---\n\n*plain* <b>\n\nPay (https://e.com/pay)\n\n---\n\nunclosed\n\n---\n\n"
        "last\n\nb (https://e.com/b)"
    )
    for page in Page.of_markdown(merged.markdown), Page(merged.html):
        assert squeezed(page.text) == "Firstopenfence*plain*<b>Payunclosedlastb"
        assert page.links == ["https://e.com/pay", "https://e.com/b"]


def test_a_digest_takes_as_many_as_fit_whole():
    notes = [Message(f"note number {number}") for number in range(500)]
    for size in (10, 40, 200, 3000):
        count = digest_size(notes, "out", None, Abilities(size=size))
        assert count == 1 or lack(digest(notes[:count], "out", None), size=size) is None
        assert lack(digest(notes[: count + 1], "out", None), size=size)
    assert digest_size(notes, "out", None, Abilities()) == 500
    assert digest_size([Message("x" * 400_000)] * 9, "out", None, Abilities()) == 2


def test_rules_see_words_through_markup_and_content_apart_from_its_terms():
    assert "secret" in readable_text(Message("fine", markdown="se**cr**&#101;t"))
    assert "secret" in readable_text(Question(html="fine", choices=["secret"]))
    assert fingerprint(Message("a", intent="x", channels=["b"])) == fingerprint(Message("a"))
    assert fingerprint(Message("a", attachments=[Attachment("f", "1")])) != fingerprint(
        Message("a", attachments=[Attachment("f", "2")])
    )
