"""The rules are tested as a pure function. Requests go only to loopback servers that the test starts."""

import ssl

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer

from reach_fabric import App, Rejected
from reach_fabric.adapters.http import guard
from reach_fabric.adapters.http.guard import UrlGuard, UrlRules, parse_url
from reach_fabric.protocols.channel import SendFailed
from tests.gateway.support import refusal, running_gateway

PRIVATE = """
    127.0.0.1 127.255.0.1 0.0.0.0 0.1.2.3 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
    168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1%1 fec0::1
    fd00:ec2::254 ff0e::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1
"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_an_address_that_is_not_public_is_refused(address):
    assert not UrlRules().allow("example.com", address)


@pytest.mark.parametrize("address", ["93.184.216.34", "172.32.0.1", "2606:2800::1", "64:ff9b::5db8:d822"])
def test_a_public_address_is_allowed(address):
    assert UrlRules().allow("example.com", address)


def test_the_config_allows_only_what_it_lists():
    rules = UrlRules(["hooks.internal", "10.1.0.0/16"])
    assert rules.allow("Hooks.Internal.", "192.168.0.1") and rules.allow("other", "::ffff:10.1.2.3")
    assert not rules.allow("a.hooks.internal", "192.168.0.1") and not rules.allow("other", "10.2.0.1")


@pytest.mark.parametrize(
    "url",
    [
        "file:///tmp/x",
        "/tmp/x",
        "ftp://a/",
        "http://",
        "http://u:p@a/",
        "http://a b/",
        "http://a:0",
        "http://a:99999",
        "http://[",
        "http://a/\r\nx",
        "http://xn--/",
        "http://a/" + "x" * 8000,
    ],
)
def test_only_a_plain_web_address_is_a_url(url):
    with pytest.raises(Rejected):
        parse_url(url)


@pytest.fixture
async def server():
    async def handle(request):
        served.heard.append((request.headers["host"], request.path_qs, await request.read()))
        return web.Response(status=307, headers={"location": "/elsewhere"})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with TestServer(app, host="127.0.0.1") as served:
        served.heard = []
        yield served


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
async def test_loopback_is_not_reached_however_it_is_spelled(server, host):
    with pytest.raises(Rejected):
        await UrlGuard().request("POST", f"http://{host}:{server.port}/")
    assert server.heard == []


async def test_it_connects_to_the_address_that_it_checked_and_follows_no_redirect(server, monkeypatch):
    answers = [["127.0.0.1"], ["127.0.0.1", "127.0.0.2"]]

    async def look_up(host):
        return answers.pop(0)

    monkeypatch.setattr(guard, "look_up", look_up)
    urls, host = UrlGuard(["127.0.0.1"]), f"localhost:{server.port}"
    assert (await urls.request("POST", f"http://{host}/in?a=1", body=b"news")).status == 307
    with pytest.raises(Rejected, match="allow_urls"):
        await urls.request("POST", f"http://{host}/in")
    await urls.aclose()
    assert server.heard == [(host, "/in?a=1", b"news")]


async def test_the_certificate_is_held_to_the_urls_host(tmp_path, monkeypatch):
    async def look_up(host):
        return ["127.0.0.1"]

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("hooks.test", "127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(guard, "look_up", look_up)
    secure, urls = TestServer(web.Application(), host="127.0.0.1"), UrlGuard(["127.0.0.1"])
    await secure.start_server(ssl=tls)
    try:
        assert (await urls.request("POST", f"https://hooks.test:{secure.port}/")).status == 404
        with pytest.raises(SendFailed, match=r"other\.test"):
            await urls.request("POST", f"https://other.test:{secure.port}/")
    finally:
        await urls.aclose()
        await secure.close()


async def test_a_persons_address_cannot_aim_a_channel(server):
    app = App("aimed")

    @app.channel
    async def push(delivery):
        pass

    channels = {"push": {"type": "push"}, "hook": {"type": "apprise", "url": "json://{address}/in"}}
    async with running_gateway(app, {"channels": channels}) as gate:
        token = await gate.token("crm", ["people"])
        async with gate.client(token) as http:

            async def give(**addresses):
                return await http.put("/v1/people/ann", json={"addresses": addresses})

            assert refusal(await give(push=f" HTTP://127.0.0.1:{server.port}/")) == (400, "rejected")
            assert refusal(await give(push=f"file://{__file__}")) == (400, "rejected")
            assert refusal(await give(Hook=f"127.0.0.1:{server.port}")) == (403, "forbidden")
            assert (await give(push="device-7")).status_code == 200
