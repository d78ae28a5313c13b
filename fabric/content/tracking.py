"""Which opens and clicks are tracked, and a message with its links sent round by the callback server."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from html import escape, unescape

from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.markup.html import CLEAN_TAG
from reach_fabric.protocols.markup.outline import Run
from reach_fabric.protocols.markup.text import split_addresses
from reach_fabric.protocols.markup.versions import Versions
from reach_fabric.protocols.markup.writing import write_markdown
from reach_fabric.protocols.templates import Template, Templates

_SITE = re.compile(r"https?://(\w(?:[\w.-]*\w)?(?::\d+)?)(?![\w{@:-]|\.[\w{])", re.I)
_HREF = re.compile(r'<a(?: [^\s="]+="[^"]*")*? href="([^"]*)"')
_LONGEST_URL = 2000
"""Characters. Its link is a third longer, and proxies refuse long ones."""
_MOST_LINKS = 200


def tracking_template(message: Message, templates: Templates) -> Template | None:
    """The config decides, so no sender can turn tracking on."""
    template = templates.get(message.origin.template) if message.origin else None
    return template if template and template.track else None


def tracks_opens(
    message: Message, abilities: Abilities, templates: Templates, public_url: str | None
) -> bool:
    """Only a mail reader fetches an image when it shows a message."""
    template = tracking_template(message, templates)
    is_mail = abilities.address == "email" and "html" in abilities.formats
    return bool(public_url and is_mail and template and "opens" in template.track)


def with_pixel(message: Message, url: str) -> Message:
    image = f'<img src="{escape(url)}" alt="" width="1" height="1" style="border:0">'
    return message.model_copy(update={"html": (message.html or message.versions.as_html()) + image})


def sites_of(template: Template) -> frozenset[str]:
    """The hosts that it spells out in full."""
    return frozenset(site.lower() for site in _SITE.findall(template.model_dump_json()))


@dataclass(frozen=True)
class Rerouting:
    """A link with a label is the template's doing. A bare address may be anybody's, such as a name that a
    user typed, so it is signed only if it leads to one of the template's own `sites`.
    """

    sign: Callable[[str], str]
    sites: frozenset[str]

    def applied_to(self, message: Message) -> Message:
        """The message must have no variants left."""
        links: dict[str, str] = {}
        action = message.action
        return message.model_copy(
            update={
                "action": action and action.model_copy(update={"url": self._link(action.url, links)}),
                "text": message.text and self._in_text(message.text, links),
                "markdown": message.markdown and self._in_markdown(message.markdown, links),
                "html": message.html and self._in_html(message.html, links),
            }
        )

    def _link(self, url: str, links: dict[str, str], is_bare: bool = False) -> str:
        site = _SITE.match(url)
        if not site or len(url) > _LONGEST_URL or (is_bare and site[1].lower() not in self.sites):
            return url
        if url not in links and len(links) < _MOST_LINKS:
            links[url] = self.sign(url)
        return links.get(url, url)

    def _in_text(self, text: str, links: dict[str, str]) -> str:
        pieces = split_addresses(text)
        pieces[1::2] = [self._link(address, links, is_bare=True) for address in pieces[1::2]]
        return "".join(pieces)

    def _in_markdown(self, markdown: str, links: dict[str, str]) -> str:
        outline, is_changed = Versions(markdown=markdown).as_outline(), False
        for block in outline:
            if block.kind != "pre":
                runs = [self._in_run(run, links) for run in block.runs]
                block.runs, is_changed = runs, is_changed or runs != block.runs
        return write_markdown(outline) if is_changed else markdown

    def _in_run(self, run: Run, links: dict[str, str]) -> Run:
        if run.kind == "words":
            return replace(run, text=self._in_text(run.text, links))
        if run.kind != "link":
            return run
        is_bare = run.text == run.url
        url = self._link(run.url, links, is_bare)
        return replace(run, url=url, text=url if is_bare else run.text)

    def _in_html(self, html: str, links: dict[str, str]) -> str:
        pieces = CLEAN_TAG.split(Versions(html=html).as_html())
        for place in range(1, len(pieces), 2):
            if found := _HREF.match(tag := pieces[place]):
                url = unescape(found[1])
                is_bare = unescape(pieces[place + 1]).strip() == url
                link = escape(self._link(url, links, is_bare))
                pieces[place] = tag[: found.start(1)] + link + tag[found.end(1) :]
                # Mail filters distrust a link that shows one address and leads to another.
                pieces[place + 1] = link if is_bare else pieces[place + 1]
        return "".join(pieces)
