import re
from itertools import pairwise
from urllib.parse import urlsplit

from tests.docs.pages import PAGES, ROOT, inline, tokens


def anchors(page):
    """As GitHub makes them from headings."""
    titles = [text.content for start, text in pairwise(tokens(page)) if start.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for token in inline(page, "link_open", "image"):
        url = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if not url.scheme:
            yield (page.parent / url.path).resolve() if url.path else page, url.fragment


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_or_the_list_of_channels_leads_to_every_page():
    listed = {target for page in ("README.md", "docs/channels.md") for target, _ in links(ROOT / page)}
    assert set(PAGES) - listed == {ROOT / "README.md"}
