"""The callback server and the webhook channel, over real sockets."""

import asyncio
import json
import logging
import re
import socket
from contextlib import AsyncExitStack
from datetime import UTC, date, datetime
from html.parser import HTMLParser
from typing import Literal

import httpx
import pytest
from aiohttp import web
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, Field
from standardwebhooks import Webhook

from reach_fabric import App, ConfigError, Message, Permanent, Question
from reach_fabric.adapters.callbacks.server import serve_callbacks
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.testing.capture import Outbox
from reach_fabric.testing.kit import run_in_process
from tests.servers import closed_port, http_server
from tests.support import until

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"


class Site:
    """An app with a real webhook channel, and a browser."""

    def __init__(self, stack, hook, browser):
        self.stack, self.hook, self.browser = stack, hook, browser
        with closed_port() as self.port:
            self.url = f"http://127.0.0.1:{self.port}/reach"
        channel = {"type": "webhook", "url": hook.url, "secret": SECRET, "abilities": {"receipts": ["read"]}}
        self.config = {
            "channels": {"hook": channel, "console": {"type": "console"}},
            "people": {"ann": {"addresses": {"hook": "a1"}}},
            "callbacks": {"public_url": f"{self.url}/", "port": self.port},
            "limits": {"backoff": 0.005},
        }
        self.app = App("site", config=self.config)

    async def start(self, serving=True):
        self.plan = self.app.plan()
        self.fabric = await self.stack.enter_async_context(run_in_process(self.plan, Outbox()))
        if serving:
            await self.stack.enter_async_context(self.serve())
        return self.fabric

    def serve(self):
        return serve_callbacks(self.fabric._session, self.plan.hosted)

    async def ask(self, payload, address="person:ann"):
        task = await self.fabric.submit(address, payload)
        return task, (await self.hook.received.get()).json["data"]

    async def post_back(self, id, kind, secret=SECRET, /, **data):
        body, now = json.dumps({"type": kind, "data": data}), datetime.now(UTC)
        headers = {"webhook-id": id, "webhook-timestamp": str(int(now.timestamp()))}
        headers["webhook-signature"] = Webhook(secret).sign(id, now, body)
        return (
            await self.browser.post(f"{self.url}/channels/hook", content=body, headers=headers)
        ).status_code

    async def submit(self, link, **entered):
        page = await self.browser.get(link)
        return await self.browser.post(link, data={"proof": proof_in(page), **entered})


def proof_in(page):
    return re.search(r'name="proof" value="(\w+)"', page.text)[1]


def tags_in(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page.text)
    return tags


@pytest.fixture
async def site():
    async with (
        http_server() as hook,
        httpx.AsyncClient(trust_env=False) as browser,
        AsyncExitStack() as stack,
    ):
        yield Site(stack, hook, browser)


async def test_opening_a_link_changes_nothing_and_its_page_answers_once(site):
    await site.start()
    task, sent = await site.ask(Question("<script>x</script>", title="<i>t", choices=['"><b>', "drop"]))
    link = sent["question"]["url"]
    page = await site.browser.get(link)
    assert not {"script", "b", "i"} & {tag for tag, _ in tags_in(page)} and "&lt;script&gt;x" in page.text
    assert page.headers["referrer-policy"] == "no-referrer" and page.headers["cache-control"] == "no-store"
    looks = [("HEAD", link), ("GET", f"{link}?choice=0&proof={proof_in(page)}"), ("GET", f"{link}.")]
    looks.append(("GET", link.replace("/reach/", "/")))
    assert [(await site.browser.request(*look)).status_code for look in looks] == [200] * 4
    assert (await site.browser.post(link, data={"choice": "0"})).status_code == 403
    assert (await site.browser.post(link, content=b"\xff")).status_code == 400
    assert (await site.submit(link, choice="2")).status_code == 422
    assert (await site.browser.get(link[:-1])).status_code == 404
    assert (await task.status()).state == "waiting"

    posts = [site.browser.post(link, data={"proof": proof_in(page), "choice": choice}) for choice in "01"]
    statuses = [response.status_code for response in await asyncio.gather(*posts)]
    answer = await task.result()
    assert sorted(statuses) == [200, 410] and answer.choice == ['"><b>', "drop"][statuses.index(200)]
    assert (answer.by, answer.channel) == ("ann", "hook")
    assert "already been answered" in (await site.browser.get(link)).text


class Trip(BaseModel):
    nights: int = Field(ge=1, description="<b>at least one")
    start: date
    seat: Literal["aisle", "window"] = "window"
    insured: bool
    stops: list[str] = []
    note: str | None = None


async def test_a_schema_is_a_form_that_keeps_what_was_typed(site):
    await site.start()
    task, sent = await site.ask(Question("Your trip?", schema=Trip))
    link = sent["question"]["url"]
    tags = tags_in(await site.browser.get(link))
    controls = [given.get("type", tag) for tag, given in tags if given.get("name", "").startswith("field")]
    assert controls == ["number", "date", "select", "select", "textarea", "textarea"]
    assert [given["value"] for _, given in tags if "selected" in given] == ["window"]

    entered = ["0", "2027-05-01", "aisle", "no", '["Oslo"]', "</textarea><b>\r\né"]
    entered = {f"field{place}": value for place, value in enumerate(entered)}
    refused = await site.submit(link, **entered)
    assert refused.status_code == 422 and "Nights: 0 is less than" in refused.text
    assert 'value="2027-05-01"' in refused.text and "b" not in dict(tags_in(refused))
    assert (await site.submit(link, **entered | {"field0": "3"})).status_code == 200
    trip = {"seat": "aisle", "insured": False, "stops": ["Oslo"], "note": "</textarea><b>\né"}
    assert (await task.result()).value == Trip(nights=3, start=date(2027, 5, 1), **trip)


async def test_a_handed_task_has_a_page_with_its_result_and_two_buttons(site):
    @site.app.agent(handoff="person:ann")
    async def count(ctx, _: None) -> int:
        raise Permanent("cannot")

    await site.start()
    task, sent = await site.ask(None, count)
    assert (await site.submit(sent["question"]["url"], choice="0")).status_code == 200
    link = (await site.hook.received.get()).json["data"]["question"]["url"]
    assert (await site.browser.get(sent["question"]["url"])).status_code == 410
    assert (await site.submit(link, field0="7")).status_code == 200
    assert await task.result() == 7


async def test_a_link_outlives_its_server_and_the_next_waits_for_the_port(site):
    fabric = await site.start(serving=False)
    task, sent = await site.ask(Question("Your name?"))
    cancelled, other = await site.ask(Question("Never mind?"))
    await cancelled.cancel()
    async with AsyncExitStack() as old:
        await old.enter_async_context(site.serve())
        proof = proof_in(await site.browser.get(sent["question"]["url"]))
        await site.stack.enter_async_context(site.serve())
    await fabric.restart()

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", site.port)) == 0

    await until(listens)
    assert "was cancelled" in (await site.browser.get(other["question"]["url"])).text
    await site.browser.post(sent["question"]["url"], data={"proof": proof, "text": " Ann "})
    assert (await task.result()).text == "Ann"


async def test_replies_presses_and_receipts_need_the_channels_signature_and_count_once(site):
    heard = []

    @site.app.agent(subscribes="channel:hook")
    async def desk(ctx, text: str) -> None:
        heard.append(text)

    fabric = await site.start()
    (first, one), (second, two) = [await site.ask(Question(text, choices=["yes", "no"])) for text in "AB"]
    assert (
        await site.post_back("0", "reply", "whsec_b3RoZXI=", address="a1", text="no", thread=one["id"]) == 401
    )
    assert await site.post_back("1", "reply", address="a1") == 204
    assert await site.post_back("2", "press", address="a1", data=two["question"]["buttons"][1]["data"]) == 204
    assert await site.post_back("3", "reply", address="a1", text="Yes.", thread=one["id"]) == 204
    assert [(await task.result()).choice for task in (first, second)] == ["yes", "no"]

    await asyncio.gather(*(site.post_back("4", "reply", address="a1", text="hello") for _ in range(3)))
    notice, sent = await site.ask(Message("News", until="read"))
    assert await site.post_back("5", "receipt", id=sent["id"], status="read") == 204
    assert (await notice.result()).status == "read"
    await fabric.settle()
    assert heard == ["hello"]
    for name in ("console", "none"):
        assert (await site.browser.post(f"{site.url}/channels/{name}")).status_code == 404


async def test_a_large_body_is_refused_whether_or_not_it_says_its_size(site):
    await site.start()
    head = b"POST /channels/hook HTTP/1.1\r\nHost: x\r\n"
    chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (1_000_001, b"x" * 1_000_001)
    for rest in (b"Content-Length: 1000001\r\n\r\n", chunked):
        reader, writer = await asyncio.open_connection("127.0.0.1", site.port)
        writer.write(head + rest)
        assert b" 413 " in await reader.readline()
        writer.close()


async def test_an_answer_joins_the_trace_and_no_link_is_kept_anywhere(site, monkeypatch, caplog):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    caplog.set_level(logging.DEBUG)

    @site.app.agent
    async def asker(ctx, _: None) -> str:
        return (await ctx.ask("person:ann", Question("Why?"))).text

    async def echo(request):
        return web.Response(status=500, text=json.loads(await request.read())["data"]["question"]["url"])

    fabric = await site.start()
    site.hook.answer(echo)
    task, failed = await site.ask(None, asker)
    links = [failed["question"]["url"], (await site.hook.received.get()).json["data"]["question"]["url"]]
    await site.browser.get(links[0])
    await fabric.settle()
    await site.post_back("1", "reply", address="a1", text=f"Because. {links[1]}", thread=failed["id"])
    assert (await task.result()).startswith("Because.")
    await fabric.settle()

    spans = exporter.get_finished_spans()
    assert "answer from person:ann" in {span.name for span in spans}
    assert {f"{span.context.trace_id:032x}" for span in spans} == {(await task.status()).trace_id}
    await ask_once(fabric.redis_url, "CONFIG", "SET", "rdbcompression", "no")
    stored = [
        await ask_once(fabric.redis_url, "DUMP", key) for key in await ask_once(fabric.redis_url, "KEYS", "*")
    ]
    logged = [record.getMessage() for record in caplog.records if not record.name.startswith("http")]
    kept = repr([stored, logged, [span.to_json() for span in spans]])
    assert "Why?" in kept and "/a/***" in kept
    assert not any(link[-26:] in kept for link in links)


async def test_nothing_listens_without_a_public_url(site):
    del site.config["callbacks"]["public_url"]
    await site.start()
    assert (await site.ask(Question("Go?")))[1]["question"]["url"] is None
    with socket.create_server(("127.0.0.1", site.port)):
        pass


@pytest.mark.parametrize(
    "url", ["example.com", "https://a:b@example.com", "https://example.com/?x", "ftp://x"]
)
def test_a_public_url_is_checked(url):
    with pytest.raises(ConfigError, match=r"callbacks\.public_url"):
        App("site", config={"callbacks": {"public_url": url}}).plan()
