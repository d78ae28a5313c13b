import random

import pytest
from pydantic import ValidationError

from reach_fabric import Message
from reach_fabric.protocols.markup.versions import Versions
from tests.content.reading import Page, awkward_texts, squeezed

REPORT = """\
# Sales

Up **12%**, see [the chart](https://example.com/c?a=1&b=2) and `q_3`.  
Second line, ~~wrong~~ *right*.

3. three
4. four
   - inner

> quoted

```python
if a:
    b()
```

| Item | Count |
| - | - |
| a\\|b | 2 |"""  # noqa: W291


def test_markdown_gives_text_that_keeps_its_structure_and_its_links():
    assert Message(markdown=REPORT).plain == (
        "Sales\n\nUp 12%, see the chart (https://example.com/c?a=1&b=2) and q_3.\n"
        "Second line, ~wrong~ right.\n\n"
        "3. three\n4. four\n   - inner\n\n> quoted\n\nif a:\n    b()\n\nItem | Count\na|b | 2"
    )


def test_html_gives_back_the_markdown_that_it_came_from():
    assert Versions(html=Versions(markdown=REPORT).as_html()).as_markdown() == REPORT


def test_a_version_that_is_given_is_used_as_it_is():
    versions = Versions("t", "_m_", "<p>h</p>")
    assert (versions.as_text(), versions.as_markdown(), versions.as_html()) == ("t", "_m_", "<p>h</p>")


def test_text_keeps_its_lines_and_addresses_and_ordinary_words_are_not_escaped():
    versions = Versions("Hi ann_b@example.com, Q&A:\n  see https://example.com/a_(b)_.")
    link = "https://example.com/a_(b)_"
    assert versions.as_markdown() == f"Hi ann_b@example.com, Q&A:  \n\xa0\xa0see <{link}>."
    assert (
        versions.as_html()
        == f'<p>Hi ann_b@example.com, Q&amp;A:<br>\xa0\xa0see <a href="{link}">{link}</a>.</p>'
    )


def test_a_bare_address_in_markdown_is_a_link_except_in_code():
    html = Versions(markdown="http://a.org/?b&c, `http://b.org` [http://c.org](http://d.org)").as_html()
    assert html == (
        '<p><a href="http://a.org/?b&amp;c">http://a.org/?b&amp;c</a>, <code>http://b.org</code> '
        '<a href="http://d.org">http://c.org</a></p>\n'
    )


def test_text_stays_text_in_markdown_and_html():
    for text in awkward_texts(1500):
        versions = Versions(text)
        for page in Page.of_markdown(versions.as_markdown()), Page(versions.as_html()):
            assert (page.tags, page.links, squeezed(page.text)) == ([], [], squeezed(text)), text


def test_an_item_that_begins_with_a_blank_line_stays_an_item():
    assert Versions(html="<ol><li>&nbsp;<br>a</ol>").as_markdown() == "1. a"


def test_text_mentions_nobody_in_markdown():
    assert Versions("@everyone <@1> <!here>").as_markdown() == r"\@everyone \<\@1\> \<!here\>"


def test_the_words_of_any_html_survive_as_markdown_and_gain_no_link():
    chance, texts = random.Random(2), iter(awkward_texts(20_000, seed=2))
    tags = [
        "b",
        "i",
        "del",
        "code",
        "pre",
        "p",
        "div",
        "h2",
        "blockquote",
        "ul><li",
        "ol><li",
        "table><tr><th",
    ]
    tags += ['a href="https://example.com/own"']

    def element(depth):
        if not depth or chance.random() < 0.3:
            return Versions(next(texts).replace("://", "")).as_html()[3:-4]
        tag = chance.choice(tags)
        closers = "".join(f"</{name.split()[0]}>" for name in reversed(tag.split("><")))
        return f"<{tag}>{''.join(element(depth - 1) for _ in range(chance.randint(1, 3)))}{closers}"

    for _ in range(400):
        versions = Versions(html=element(3) + element(2))
        page, given = Page.of_markdown(versions.as_markdown()), Page(versions.as_html())
        assert set(page.links) <= {"https://example.com/own"}, versions.html
        shown, meant = (squeezed(p.text).replace("(https://example.com/own)", "") for p in (page, given))
        assert shown.replace("https://example.com/own", "") == meant, versions.html


@pytest.mark.parametrize(
    "markup",
    [
        {
            "html": '<p onclick="x()">a<script>x()</script>'
            '<a href="javascript:x()">b</a><iframe src="//e"></iframe>'
        },
        {"markdown": "<script>x()</script> [b](javascript:x()) [c](data:text/html;base64,AA)"},
        {"html": '<a href=" da&#9;ta:text/html,x">a</a><a href="data:image/png;base64,AA">b</a>'},
    ],
)
def test_no_markup_brings_a_script(markup):
    page = Page(Versions(**markup).as_html())
    assert (set(page.tags) - {"a"}, page.links) == (set(), [])


def test_html_keeps_its_looks():
    html = '<style>p>b { color: red }</style><p class="x" style="margin: 0"><img src="cid:logo.png"></p>'
    html += '<img src="data:image/png;base64,AA==">'
    assert Versions(html=html).as_html() == html


@pytest.mark.parametrize(
    "markdown",
    [
        "> " * 60 + "deep",
        "".join("  " * level + "- deep\n" for level in range(60)),
        "[" * 100_000,
        ("|a" * 300 + "\n" + "|-" * 300 + "\n" + "a\n" * 300 + "\n") * 50,
        f"[a]: https://example.com/{'x' * 100_000}\n\n" + "[a] " * 100,
        "*long* " * 100_000,
    ],
    ids=["quotes", "lists", "brackets", "sparse tables", "references", "long"],
)
def test_markdown_that_is_too_intricate_is_shown_whole_as_text(markdown):
    assert Message(markdown=markdown).plain == markdown


@pytest.mark.parametrize(
    ("html", "cause"),
    [
        ("<div>" * 101, "100 levels"),
        ("<span/>" * 101, "100 levels"),
        ("<ul><li>" * 101, "100 levels"),
        ("<div><!--</div>-->" * 101, "100 levels"),
        ("<p>" + "<b>" * 90 + "<p>a" * 5000, "unclosed"),
        ("a" * 2_000_001, "2,000,000 characters"),
        ("<br>" * 40_001, "40,000 tags"),
        ("<p " + "a " * 2000 + ">", "outside quotes"),
    ],
    ids=range(8),
)
def test_html_that_would_be_slow_to_parse_is_refused(html, cause):
    with pytest.raises(ValidationError, match=cause):
        Message(html=html)


def test_long_but_ordinary_html_is_accepted():
    image = f'<svg>{"<path/>" * 200}</svg><img alt="" src="data:image/png;base64,{"A" * 50_000}">'
    assert Message(html=image + "<table>" + "<tr><td><b>a</b><td>b" * 500).plain == "\n".join(["a b"] * 500)
