"""Tracked links, over real sockets."""

import base64
import re
from contextlib import asynccontextmanager

import httpx
import pytest

from reach_fabric import Action, App, Message
from reach_fabric.adapters.callbacks.server import serve_callbacks
from reach_fabric.fabric.content.tracking import Rerouting, sites_of
from reach_fabric.fabric.delivery.signing import Signer
from reach_fabric.protocols.errors import TaskGone
from reach_fabric.protocols.templates import Template
from tests.servers import closed_port

SHOP = "https://shop.example.com/sale?a=1&b=%C3%A9#top"
WORDS = {"text": "Hello {{ name }}", "action": {"label": "Shop", "url": SHOP}}
TEMPLATES = {
    "both": {**WORDS, "track": True},
    "opens": {**WORDS, "track": "Opens"},
    "clicks": {**WORDS, "track": ["clicks"]},
    "plain": WORDS,
}


@asynccontextmanager
async def site():
    with closed_port() as port:
        callbacks = {"public_url": f"http://127.0.0.1:{port}", "port": port}
    channels = {
        "mail": {"type": "smtp", "host": "localhost", "sender": "bot@example.com"},
        "sms": {"type": "console", "abilities": {"size": 1, "unit": "sms"}},
    }
    people = {"ann": {"addresses": {"mail": "ann@example.com"}}, "bo": {"addresses": {"sms": "bo"}}}
    config = {
        "channels": channels,
        "people": people,
        "templates": TEMPLATES,
        "callbacks": callbacks,
        "policy": {"storms": "off"},
    }
    async with App("test", config=config).test() as fabric, httpx.AsyncClient(trust_env=False) as browser:
        yield fabric, browser


def serving(fabric):
    return serve_callbacks(fabric._session, fabric._plan.hosted)


async def send(fabric, template, person="ann", name="you"):
    record = await fabric.ask(f"person:{person}", Message(template=template, params={"name": name}))
    sent = fabric.sent[-1]
    links = re.findall(r"http://[\d.:]+/t/[\w-]+", sent.text)
    return record.id, links, re.findall(r'<img src="([^"]+)"', sent.message.html or "")


async def test_only_what_a_template_turns_on_is_tracked_and_only_readers_count():
    async with site() as (fabric, browser), serving(fabric):
        found = {name: await send(fabric, name) for name in TEMPLATES}
        counts = {name: (len(links), len(images)) for name, (_, links, images) in found.items()}
        assert counts == {"both": (1, 1), "opens": (0, 1), "clicks": (1, 0), "plain": (0, 0)}

        task, [link], [pixel] = found["both"]
        for unread in (
            browser.head(link),
            browser.get(link, headers={"User-Agent": "Slackbot-LinkExpanding 1.0"}),
            browser.get(link, headers={"Sec-Purpose": "prefetch"}),
        ):
            assert (await unread).headers["location"] == SHOP
        assert (await fabric.delivery(task)).status == "sent"
        assert (await browser.get(pixel)).content.startswith(b"GIF89a")
        assert (await fabric.delivery(task)).status == "read"
        assert (await browser.get(link + ".")).headers["location"] == SHOP
        assert (await fabric.delivery(task)).status == "clicked"

        # The link would not fit in one SMS.
        await send(fabric, "both", "bo")
        assert fabric.sent[-1].text == f"Hello you\n\nShop ({SHOP})"


async def test_nobody_else_can_make_a_link_or_have_one_made():
    async with site() as (fabric, browser), serving(fabric):
        _, links, _ = await send(fabric, "clicks", name="https://other.example.net/")
        assert "Hello https://other.example.net/" in fabric.sent[-1].text
        (base, _, token), unsubscribe = links[0].rpartition("/t/"), fabric.sent[-1].delivery.unsubscribe
        whole = base64.urlsafe_b64decode(token + "==")
        changed = base64.urlsafe_b64encode(whole.replace(b"shop.", b"shoq.")).decode()
        foreign = Signer(b"track\0").token(whole[96:])
        for bad in changed, foreign, token[:-9], "é", unsubscribe.rpartition("/")[2]:
            answer = await browser.get(f"{base}/t/{bad}")
            assert (answer.status_code, answer.headers.get("location")) == (404, None)
        assert (await browser.post(f"{base}/u/{token}")).status_code == 404


async def test_a_link_outlives_its_task_and_the_process_that_made_it():
    async with site() as (fabric, browser):
        task, [link], _ = await send(fabric, "both")
        await fabric.history.flush()
        await fabric.advance(3 * 86400)
        await fabric.restart()
        with pytest.raises(TaskGone):
            await fabric.delivery(task)
        async with serving(fabric):
            for _ in range(2):
                assert (await browser.get(link)).headers["location"] == SHOP
        [row] = (await fabric.report("funnel", by="template")).rows
        assert (row["template"], row["sent"], row["opened"], row["clicked"]) == ("both", 1, 1, 1)


@pytest.mark.parametrize(
    ("field", "body", "tracked"),
    [
        (
            "text",
            "See https://own.example/a. Or https://other.example/",
            "See https://t.example/0. Or https://other.example/",
        ),
        ("text", "https://own.example.other.example/", None),
        (
            "markdown",
            "[a](https://other.example/) **https://own.example/b**",
            "[a](https://t.example/0) **<https://t.example/1>**",
        ),
        (
            "markdown",
            "<https://other.example/> `https://own.example` ![i](https://own.example/i) [m](mailto:a@b.c)",
            None,
        ),
        (
            "html",
            '<a title="x" href="https://other.example/?a&amp;b">a</a>',
            '<a title="x" href="https://t.example/0">a</a>',
        ),
        (
            "html",
            '<a href="https://own.example/">https://own.example/</a>',
            '<a href="https://t.example/0">https://t.example/0</a>',
        ),
        ("html", '<a href="https://other.example/">https://other.example/</a><a href="tel:1">1</a>', None),
    ],
)
def test_which_links_are_sent_round(field, body, tracked):
    template = Template(
        text="https://own.example/{{ a }} https://{{ b }}.example https://other.example{{ c }}"
    )
    signed = []
    rerouting = Rerouting(
        lambda url: signed.append(url) or f"https://t.example/{len(signed) - 1}", sites_of(template)
    )
    assert getattr(rerouting.applied_to(Message(**{field: body})), field) == (tracked or body)
    assert "&amp;" not in "".join(signed)


def test_an_action_keeps_its_label():
    message = Message("x", action=Action("Pay", "https://other.example/", id="pay"))
    action = Rerouting(lambda _: "https://t.example/", frozenset()).applied_to(message).action
    assert action == Action("Pay", "https://t.example/", id="pay")
