import random
from html.parser import HTMLParser

import pytest

from reach_fabric import Message
from reach_fabric.adapter_kit import Dialect
from reach_fabric.protocols.markup.markdown import render


def written(markdown, dialect=Dialect):
    return dialect().render(Message(markdown=markdown).versions)


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("# **A**\n\n1. *b*\n   - ***c***\n\n> d\n>\n> e", "# A\n\n1. *b*\n   - ***c***\n\n> d\n> \n> e"),
        (
            "[a](!here) [b](tel:12) ![c](https://c.example/(d))",
            "a (!here) b (tel:12) [c](https://c.example/%28d%29)",
        ),
        ("|a|名前|\n|-|-|\n|one|2|", "```\na    名前\n---  ----\none  2\n```"),
        ("|a|b|\n|-|-|\n|[c](https://c.example)|2|", "a \\| b\n[c](https://c.example) \\| 2"),
        ("````\n```\n````", "````\n```\n````"),
    ],
)
def test_an_outline_is_spelt_as_markdown_by_default(markdown, expected):
    assert written(markdown) == expected


def test_a_style_that_a_dialect_lacks_is_dropped_but_struck_words_stay_marked():
    class Bare(Dialect):
        bold = strike = None
        line_break = "<br>"

        def escape(self, words):
            return words

    assert written("**a** ~~b~~\nc\n\nd", Bare) == "a ~b~<br>c\n\nd"


def test_any_text_is_read_back_as_the_same_words():
    class Shown(HTMLParser):
        words = ""

        def handle_starttag(self, tag, attrs):
            assert tag in ("p", "br"), text

        def handle_data(self, data):
            self.words += data

    pieces = [*"*_~`[]()<>#-+=|!&@\\:.1a \n", "    ", "&amp;", "```", "\n\n"]
    chance = random.Random(7)
    for _ in range(300):
        text = "a" + "".join(chance.choices(pieces, k=12))
        (shown := Shown()).feed(render(Dialect().render(Message(text).versions)))
        assert shown.words.split() == text.split()
