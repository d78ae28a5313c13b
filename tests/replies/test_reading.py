from datetime import datetime
from enum import Enum
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, TypeAdapter

from reach_fabric.fabric.replies.reading import choice_of, read, the_point
from reach_fabric.fabric.replies.shapes import Shape, Unfitting

ORIGINAL = "Refund it?\n1 yes, 2 no. Reply with #K7Q2"
QUOTED = "\n".join(f"> {line}" for line in ORIGINAL.splitlines())
ON_MONDAY = "On Mon, Jan 4, 2027 at 9:00 AM Shop <bot@example.com>"


def chosen(text, choices=("yes", "no")):
    return choice_of(the_point(read(text).without("K7Q2"), "ann Ann Lee"), choices)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "yes",
            "Yes.",
            " YES!! ",
            "y",
            "Yep",
            "👍🏽",
            "\uff59\uff45\uff53",
            '"yes"',
            "*yes*",
            "\ufeffyes\r\n",
        ),
        *("1", "1.", "1)", "#1", "option 1", "1 - yes", "1. Yes", "\uff11", "Yes please", "yes, thanks!"),
        *("yes #K7Q2", "#k7q2 yes", "K7Q2: 1", "Yes (#K7Q2)", "yes, code K7Q2", "K7Q2\nyes", "1#K7Q2"),
        *("Hi team,\n\nYes.\n\nBest regards,\nAnn Lee", "Yes\n\n- Ann"),
        *("Yes\n-- \nAnn, who says no", "yes\n\nSent from my iPhone", "Yes\nThanks\nAnn\nHead of Sales"),
    ],
)
def test_yes_as_people_type_it(text):
    assert chosen(text) == "yes"


@pytest.mark.parametrize(
    "text",
    [
        f"Yes\n\n{ON_MONDAY} wrote:\n{QUOTED}",
        f"Yes\r\n\r\n{ON_MONDAY}\r\nwrote:\r\n\r\n{QUOTED}",
        f"1\n{ON_MONDAY} wrote:\n{ORIGINAL}",
        f"{ON_MONDAY} wrote:\n{QUOTED}\n\nYes",
        f"Yes\n\n-----Original Message-----\nFrom: Shop\n\n{ORIGINAL}",
        f"Yes\n\n________________________________\nFrom: Shop\nSent: Monday\n\n{ORIGINAL}",
        f"Yes\n\nFrom: Shop <bot@example.com>\nSent: Monday\n\n{ORIGINAL}",
        f"Yes\n\nAm 04.01.2027 um 09:00 schrieb Shop:\n{QUOTED}",
        f"Yes\n\nLe 4 janv. 2027 à 09:00, Shop a écrit :\n{QUOTED}",
        f"Yes\n\n在 2027年1月4日 Shop 写道\uff1a\n{QUOTED}",
        f"Yes\n\nSent from my iPhone\n\n> {ON_MONDAY} wrote:\n{QUOTED}",
    ],
)
def test_quoted_mail_names_the_question_and_says_nothing(text):
    typed = read(text)
    assert (chosen(text), typed.codes, typed.quoted_codes) == ("yes", (), ("K7Q2",))


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "yes?",
            "not yes",
            "yes no",
            "1 2",
            "0",
            "3",
            "-1",
            ".1",
            "1.5",
            "1 no",
            "yesterday",
            "yes and no",
        ),
        *("Yes, but only half", "Yes\nbut only half", "Yes\nThanks\nactually, wait", "Yes\nNo", QUOTED),
        *("Yes\nThanks\nNo", "Yes\nThanks\nWait for me", "Yes\n?"),
    ],
)
def test_doubt_is_no_choice(text):
    assert chosen(text) is None


@pytest.mark.parametrize(
    ("text", "choices", "choice"),
    [
        ("2", ["2", "4"], "2"),
        ("1", ["2", "4"], None),
        ("c++", ["C", "C++"], "C++"),
        ("go!", ["Go.", "Go"], None),
        ("ok", ["approve", "reject"], None),
        ("No, thanks", ["No", "No, thanks"], "No, thanks"),
        ("同意。", ["同意", "拒绝"], "同意"),
        ("STRASSE", ["Straße"], "Straße"),
        ("2", ["1 hour", "2 days"], "2 days"),
        ("2", ["2 days", "1 hour"], None),
    ],
)
def test_choices_that_look_like_something_else(text, choices, choice):
    assert chosen(text, choices) == choice


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(), st.text())
def test_no_text_breaks_reading_and_a_quote_never_adds_words(text, quoted):
    quote = "\n".join(f"> {line}" for line in quoted.splitlines())
    assert chosen(text) in ("yes", "no", None)
    assert read(f"x\n{quote}").words == "x"


@pytest.mark.parametrize(
    "piece", ["1 ", "On 1 wrote ", "a2", "#", "\n", "thanks\n", "- ", "<a@", " ", "1:\n"]
)
def test_the_longest_message_is_read_to_its_end(piece):
    assert chosen(piece * (200_000 // len(piece)) + "but:") is None


class Size(Enum):
    SMALL, LARGE = "small", "large"


class Order(BaseModel):
    size: Size
    gift_wrap: bool = False
    parts: list[int] = []
    due: datetime | None


@pytest.mark.parametrize(
    ("kind", "words", "value"),
    [
        (int, "-42.", -42),
        (float, "0.5", 0.5),
        (str, '"42"', '"42"'),
        (bool, "Nope", False),
        (Literal[1, 2], "2", 2),
        (int | None, "3", 3),
        (int | str, "three", "three"),
        (Any, "plain words", "plain words"),
        (None, "Done.", None),
        (list[str], "[“a”]", ["a"]),
        (Order, "Size: LARGE\ngift wrap: yes", {"size": "large", "gift_wrap": True, "due": None}),
        (Order, '{"size": "small", "due": "2027-01-04T09:00"}', {"size": "small", "due": "2027-01-04T09:00"}),
    ],
)
def test_typed_values(kind, words, value):
    assert Shape(TypeAdapter(kind).json_schema()).from_text(words) == value


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        *((int, words) for words in ("1,000", "1.000", "1.5", "1 2", "9" * 5000, "1e9")),
        (float, "nan"),
        (list[float], "[NaN]"),
        (list[Any], "[" * 10_000),
        (Order, "size: huge"),
        (Order, "size: small\nsize: large"),
        (Order, "size: small\ncolour: red"),
        (Order, "size: small\ndue: Monday"),
    ],
)
def test_what_does_not_fit_is_named(kind, words):
    with pytest.raises(Unfitting):
        Shape(TypeAdapter(kind).json_schema()).from_text(words)


def test_a_reference_outside_the_schema_is_not_followed(tmp_path):
    (other := tmp_path / "other.json").write_text('{"type": "integer"}')
    with pytest.raises(Unfitting, match="reference"):
        Shape({"$ref": other.as_uri()}).check(1)
