import json
from datetime import timedelta

import pytest
from pydantic import ValidationError

from reach_fabric import Action, Attachment, Message, Question
from reach_fabric.fabric.target import message_codec
from reach_fabric.protocols.content import parse_message
from reach_fabric.protocols.limits import Limits


def stored(payload):
    return json.loads(message_codec().encode(payload, Limits()))


def test_a_plain_text_is_stored_as_no_more_than_that():
    assert stored("hi") == {"text": "hi"}


@pytest.mark.parametrize(
    "message",
    [
        Question("Anything?"),
        Question(markdown="Go?", choices=["yes", "no"], expires=timedelta(hours=1)),
        Message(
            attachments=[Attachment("a.bin", bytes(range(256)))], action=Action("Go", "https://example.com")
        ),
    ],
)
def test_a_message_is_read_back_as_what_it_was(message):
    assert parse_message(stored(message)) == message


def test_json_with_choices_is_a_question_that_expires_in_a_day():
    assert parse_message(stored({"text": "Go?", "choices": ["yes"]})) == Question(
        "Go?", choices=["yes"], expires=86400
    )


def test_a_file_is_read_at_once_and_its_type_follows_its_name(tmp_path):
    (tmp_path / "a.pdf").write_bytes(b"%PDF")
    file = Attachment.from_file(tmp_path / "a.pdf")
    assert (file.name, file.media_type, file.content, file.size) == ("a.pdf", "application/pdf", b"%PDF", 4)
    assert Attachment("a.csv.gz", b"").media_type == "application/octet-stream"


@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (lambda: Message("a", template="b"), "either a template"),
        (lambda: Message("a", params={"b": 1}), "need a template"),
        (lambda: Message("a", escalate_after=5), "needs until"),
        (lambda: Message("a", choices=["b"]), "choices"),
        (lambda: Question("a", choices="yes"), "choices"),
        (lambda: Question("a", choices=["Yes", "yes"]), "letter case"),
        (lambda: Question("a", choices=["b\n2. c"]), "one line"),
        (lambda: Question("a", choices=["b"], schema=int), "not both"),
        (lambda: Question("a", expires=0), "expires"),
        (lambda: Attachment("../a", b""), "no folder"),
        (lambda: Attachment("a"), "either content or a url"),
        (lambda: Attachment("a", b"", media_type="a/b\r\nBcc: c"), "media_type"),
        (lambda: Action("a", "javascript:b"), "https://"),
    ],
)
def test_a_message_that_makes_no_sense_is_refused(build, rule):
    with pytest.raises(ValidationError, match=rule):
        build()
