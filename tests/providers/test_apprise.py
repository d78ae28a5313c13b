"""Only plugins whose URL names the host, which is always a server on loopback."""

import base64
import html
import logging
import re
import sys

import pytest
from markdown_it import MarkdownIt

from reach_fabric import App, Attachment, Message
from reach_fabric.adapters.channels.apprise import AppriseChannel, AppriseSettings
from reach_fabric.protocols.channel import SendFailed
from reach_fabric.testing.capture import Outbox
from reach_fabric.testing.contract import ChannelContract, Response, StandIn
from reach_fabric.testing.kit import run_in_process
from tests.servers import HOST, closed_port, http_server, smtp_server

TOKEN, PASSWORD = "T0KEN-in-the-path", "a-long-password"
LOGIN = "Basic " + base64.b64encode(f"bot:{PASSWORD}".encode()).decode()


class JsonStandIn(StandIn):
    adapter = AppriseChannel
    has_success_body = False
    options = "retry=3&wait=0&optional=yes"

    def settings(self, password=PASSWORD):
        return {"url": f"json://bot:{password}@{self.url.removeprefix('http://')}/{TOKEN}?{self.options}"}

    def wrong_settings(self):
        return self.settings("another-password")

    def handle(self, request):
        if request.headers["authorization"] != LOGIN:
            return Response("who are you?", 401)
        title, body = request.json["title"], request.json["message"]
        if len(title) > 250 or len(body) > 32768:
            return Response("too long", 413)
        pings = re.findall(r"@(?:everyone|here|channel|all)\b|<[!@]|<at ", title + body)
        self.accept(f"{title}\n{self.shown(body)}", pings=pings)
        return Response({})

    def shown(self, body):
        return body

    def throttled(self):
        return Response("slow down", 429, {"Retry-After": "7"})

    def errors(self):
        kinds = {400: "permanent", 503: "transient", 504: "unknown"}
        redirect = Response("", 307, {"Location": f"{self.url}/moved"})
        return [(redirect, "permanent"), *((Response("no", status), kind) for status, kind in kinds.items())]


class MarkdownStandIn(JsonStandIn):
    options = "format=markdown"

    def shown(self, body):
        return html.unescape(re.sub("<[^>]*>", "", MarkdownIt().enable("strikethrough").render(body)))


class TestApprise(ChannelContract):
    stand_in = JsonStandIn


class TestAppriseInMarkdown:
    stand_in = MarkdownStandIn
    test_text_adds_no_markup = ChannelContract.test_text_adds_no_markup
    test_text_mentions_nobody = ChannelContract.test_text_mentions_nobody


def at(provider, template):
    provider.open_channel({"url": template.format(host=provider.url.removeprefix("http://"))})


async def test_an_app_reaches_a_person_at_their_own_address():
    async with http_server() as server:
        channel = {"type": "apprise", "url": f"ntfy://{HOST}:{server.port}/{{address}}?mode=private"}
        app = App(
            "test", config={"channels": {"push": channel}, "people": {"ed": {"addresses": {"push": "eds"}}}}
        )
        async with run_in_process(app.plan(), Outbox()) as fabric:
            record = await fabric.ask("person:ed", Message("Hello", title="News"))
    posted = server.received.get_nowait().json
    assert (record.channel, posted["topic"], posted["title"], posted["message"]) == (
        "push",
        "eds",
        "News",
        "Hello",
    )


async def test_rich_text_and_attachments_arrive():
    async with MarkdownStandIn().running() as provider:
        await provider.send(Message(markdown="**Hi**", attachments=[Attachment("a.bin", b"\0\xff")]))
    posted = provider.requests[0].json
    assert (posted["message"], base64.b64decode(posted["attachments"][0]["base64"])) == ("**Hi**", b"\0\xff")


def test_the_plugin_gives_the_abilities_and_the_pace():
    def profile(**settings):
        return AppriseChannel.profile(AppriseSettings(url=f"mmost://{HOST}/{TOKEN}", **settings))

    abilities, pace = profile().abilities, profile().pace
    assert (abilities.size, abilities.title, pace.bucket.amount) == (4000, False, 1)
    assert profile(rate="100/minute").pace.bucket is None


@pytest.mark.parametrize("address", [None, "a,b", "a/b", "a?mode=cloud", "not!a!topic"])
async def test_an_address_that_is_not_one_target_sends_nothing(address):
    async with JsonStandIn().running() as provider:
        at(provider, "ntfy://{host}/{{address}}?mode=private")
        with pytest.raises(SendFailed) as caught:
            await provider.send(address=address)
    assert (caught.value.kind, provider.requests) == ("permanent", [])


async def test_a_failure_after_one_target_of_two_is_unknown():
    async with http_server() as server, JsonStandIn().running() as provider:
        server.answer(200, 503)
        at(provider, f"ntfy://{HOST}:{server.port}/one/two?mode=private")
        with pytest.raises(SendFailed) as caught:
            await provider.send()
    assert (caught.value.kind, server.received.qsize()) == ("unknown", 2)


async def test_without_http_only_a_failure_to_connect_is_certain():
    async with smtp_server() as server, JsonStandIn().running() as provider:
        server.answer("DATA", "451 later")
        with closed_port() as closed:
            for port, kind in ((closed, "transient"), (server.port, "unknown")):
                at(provider, f"mailto://{HOST}:{port}?from=bot@example.com&to=ed@example.com")
                with pytest.raises(SendFailed) as caught:
                    await provider.send()
                assert caught.value.kind == kind


async def test_no_part_of_the_url_is_logged_or_told(caplog):
    caplog.set_level(logging.DEBUG)
    async with JsonStandIn().running() as provider:
        provider.fail_next(Response(f"{TOKEN} {PASSWORD} {LOGIN}", 400))
        with pytest.raises(SendFailed, match="HTTP 400") as caught:
            await provider.send()
    assert not re.search(f"{TOKEN}|{PASSWORD}|{LOGIN}", f"{caught.value} {caplog.text}")


@pytest.mark.parametrize("url", [f"jsn://{HOST}/{TOKEN}", f"json://{HOST}/{TOKEN}?method={TOKEN}", TOKEN])
def test_a_bad_url_is_refused_and_not_shown(url, caplog):
    with pytest.raises(ValueError, match="Apprise does not accept it") as caught:
        AppriseSettings(url=url)
    assert TOKEN.lower() not in f"{caught.value} {caplog.text}".lower()


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ValueError, match=r"pip install 'reach-fabric\[apprise\]'"):
        AppriseSettings(url=f"json://{HOST}/apprise")
