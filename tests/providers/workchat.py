"""What the stand-ins for DingTalk, WeCom and Feishu share: a reader of markup, a clock, and a live app."""

import time
from collections import defaultdict
from contextlib import asynccontextmanager
from html.parser import HTMLParser
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from markdown_it import MarkdownIt

from reach_fabric import App, Context, SendFailed
from reach_fabric.adapters.callbacks.server import serve_callbacks
from reach_fabric.testing.capture import Outbox
from reach_fabric.testing.contract import StandIn
from reach_fabric.testing.kit import run_in_process
from tests.servers import closed_port

REPORT = """\
# Sales

Up **12%**, *at last*: see [the chart](https://example.com/a_(1)) or `sum(x)`.
Second line

- north
- south

| Region | Sales |
| - | - |
| 华北 | 12 |

![Chart](https://example.com/c.png)
"""

_COMMONMARK = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Shown(HTMLParser):
    """Markdown as the most eager client would read it, HTML included."""

    def __init__(self, markdown):
        super().__init__()
        self.text, self.tags = "", []
        self.feed(_COMMONMARK.render(markdown))
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def encrypt(key, iv, plain, block):
    padding = block - len(plain) % block
    return Cipher(algorithms.AES(key), modes.CBC(iv)).encryptor().update(plain + bytes([padding]) * padding)


class Paced(StandIn):
    """The engine keeps the rates, so they count only when it sends, by a clock that moves with its own."""

    type = None
    counts = False

    def __init__(self):
        self.ahead, self.arrivals, self.excess = 0, defaultdict(list), 0

    def now(self):
        return time.time() + self.ahead

    def is_over(self, who, *limits):
        self.arrivals[who].append(now := self.now())
        over = self.counts and any(
            sum(now - at < per for at in self.arrivals[who]) > most for most, per in limits
        )
        self.excess += over
        return over


def each(stand_ins):
    return pytest.mark.parametrize("stand_in", stand_ins, ids=lambda stand_in: stand_in.type)


async def failure_of(sending):
    with pytest.raises(SendFailed) as caught:
        await sending
    return caught.value


@asynccontextmanager
async def live(stand_in, **changes):
    """An app whose channel `out` is real, in which `ann` has the stand-in's address and `desk` echoes."""
    async with stand_in.running() as provider, httpx.AsyncClient(trust_env=False, verify=False) as client:
        provider.counts = True
        with closed_port() as port:
            url = f"http://127.0.0.1:{port}"
        config = {
            "channels": {"out": {"type": provider.type, **provider.settings(), **changes}},
            "people": {"ann": {"addresses": {"out": provider.address or "group"}}},
            "callbacks": {"public_url": url, "port": port},
            "limits": {"backoff": 0.005},
        }
        app, heard = App("office", config=config), []

        @app.agent(subscribes="channel:out")
        async def desk(ctx: Context, text: str) -> None:
            heard.append(text)
            ctx.tell(ctx.sender, f"You said: {text}")

        @app.agent
        async def worker(ctx: Context, notes: list[str]) -> None:
            for note in notes:
                ctx.progress(note)
                await ctx.sleep(100)

        async def post(callback):
            target = f"{url}/channels/out?{urlsplit(callback.url).query}"
            return await client.request(
                callback.method, target, headers=callback.headers, content=callback.body
            )

        async def advance(seconds):
            provider.ahead += seconds
            await fabric.advance(seconds)

        plan = app.plan()
        async with run_in_process(plan, Outbox()) as fabric, serve_callbacks(fabric._session, plan.hosted):
            yield SimpleNamespace(provider=provider, fabric=fabric, post=post, advance=advance, heard=heard)
