"""What a reader would see, by parsers that allow everything, and text that looks like markup."""

import random
from html.parser import HTMLParser
from urllib.parse import unquote

from markdown_it import MarkdownIt

_PIECES = [
    *"*_`~[]()<>!#+-=|\\&;:.\"'@/{}%",
    *("**", "```", "~~", "](", "![", "---", "===", "1.", "2)", "- ", "> ", "# ", "|-|", ":-", "<!--", "-->"),
    *(
        " ",
        " ",
        "  ",
        "    ",
        "\t",
        "\n",
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        "a",
        "word",
        "7",
        "é",
        "字",
        "。",
        "😀",
    ),
    *("&amp;", "&#60;", "amp;", "<b>", "</p>", "</a>", "<script>", '" onclick="x', "{{ 7*7 }}", "{% raw %}"),
    *(
        "https://example.com/a_b",
        "http://example.org",
        "[x](https://example.net)",
        "[x]: https://example.net",
    ),
    *("<https://example.net>", "javascript:x", "@everyone", "<@1>", "ann_b@example.com"),
]
_lenient = MarkdownIt("commonmark", {"html": True}).enable(["table", "strikethrough"])
_lenient.validateLink = lambda url: True
_lenient.normalizeLinkText = lambda link: link


def awkward_texts(count, seed=1):
    chance = random.Random(seed)
    return ["".join(chance.choices(_PIECES, k=chance.randint(1, 14))) for _ in range(count)]


def squeezed(text):
    return "".join(text.split())


class Page(HTMLParser):
    """`tags` has each tag with its attributes' names, and `links` the targets that are not shown."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text, self._link = [], [], "", None
        self.feed(html)
        self.close()

    @classmethod
    def of_markdown(cls, markdown):
        return cls(_lenient.render(markdown))

    def handle_starttag(self, tag, attrs):
        if tag == "a" and len(attrs) == 1:
            self._link = attrs[0][1], len(self.text)
        elif tag not in ("p", "br"):
            self.tags.append(" ".join([tag, *dict(attrs)]))

    def handle_endtag(self, tag):
        if tag == "a" and self._link:
            (url, start), self._link = self._link, None
            if unquote(url) != unquote(self.text[start:]) and "xn--" not in url:
                self.links.append(url)

    def handle_data(self, data):
        self.text += data

    def handle_comment(self, data):
        self.tags.append("comment")
