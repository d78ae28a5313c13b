import asyncio
import json
import logging
import time
from datetime import UTC, datetime
from email.utils import formatdate

import pytest
from aiohttp import web
from pydantic import SecretStr
from standardwebhooks import Webhook

from reach_fabric import Attachment, Button, Callback, Inbound, Press, Question, Receipt, Unauthentic
from reach_fabric import Reply as Ways
from reach_fabric.adapters.channels.webhook import sign, signing_key
from reach_fabric.protocols.channel import MAX_RETRY_AFTER
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.errors import ConfigError
from tests.channels.sending import DELIVERY_ID, delivery, failure_of
from tests.servers import CUT, HANG, HOST, Reply, closed_port, http_server

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"


@pytest.fixture
async def server():
    async with http_server() as running:
        yield running


@pytest.fixture
def hook(open_channel, server):
    return lambda **settings: open_channel(type="webhook", **{"url": server.url, "secret": SECRET} | settings)


def posted_back(kind, data, secret=SECRET, age=0):
    body, at = json.dumps({"type": kind, "data": data}), int(time.time()) - age
    signature = Webhook(secret).sign("msg_1", datetime.fromtimestamp(at, UTC), body)
    headers = {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(at),
        "webhook-signature": f"v1,old {signature}",
    }
    return Callback(headers, body.encode())


async def receive(channel, callback):
    await channel.verify(callback)
    return await channel.parse(callback)


async def test_a_question_and_its_attachments_are_data(hook, server):
    question = Question("Ship?", choices=["yes"], attachments=[Attachment("a.csv", "1,2")], mentions=["ann"])
    ways = Ways(code="K7", url="https://example.com/a/t", buttons=[Button(label="yes", data="q:0")])
    await hook().send(delivery(question, reply=ways))
    data = json.loads(server.received.get_nowait().body)["data"]
    assert data["attachments"] == [{"name": "a.csv", "media_type": "text/csv", "base64": "MSwy", "url": None}]
    assert data["mentions"] == ["ann"]
    assert data["question"] == {"choices": ["yes"], "schema": None, **ways.model_dump(mode="json")}


@pytest.mark.parametrize(
    ("kind", "data", "read"),
    [
        (
            "reply",
            {"address": 7, "text": "hi", "thread": "t"},
            Inbound(id="msg_1", address="7", text="hi", thread="t"),
        ),
        ("press", {"address": "ed", "data": "q:0"}, Press(id="msg_1", address="ed", data="q:0")),
        ("receipt", {"id": DELIVERY_ID, "status": "read"}, Receipt(DELIVERY_ID, "read")),
    ],
)
async def test_what_the_official_library_signs_comes_back(hook, kind, data, read):
    assert await receive(hook(), posted_back(kind, data)) == [read]


async def test_a_callback_that_is_unsigned_altered_or_stale_is_unauthentic(hook):
    data = {"address": "ed", "text": "no"}
    sound = posted_back("reply", data)
    for callback in (
        Callback({}, sound.body),
        Callback(sound.headers, sound.body.replace(b"no", b"ok")),
        Callback({**sound.headers, "webhook-signature": "v1,é"}, sound.body),
        posted_back("reply", data, secret="whsec_b3RoZXI="),
        posted_back("reply", data, age=400),
        posted_back("reply", data, age=-400),
    ):
        with pytest.raises(Unauthentic):
            await receive(hook(), callback)


@pytest.mark.parametrize(("kind", "field"), [("reply", "text"), ("message", "type")])
async def test_a_callback_of_another_shape_names_the_field(hook, kind, field):
    with pytest.raises(ValueError, match=field):
        await receive(hook(), posted_back(kind, {"address": "ed"}))


def test_signing_matches_the_published_vector():
    key = signing_key(SecretStr(SECRET))
    signature = sign(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert signature == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


async def test_the_official_library_verifies_what_is_sent(hook, server):
    await hook().send(delivery(Message(markdown="*你好*", title="News"), address="ed", conversation="c1"))
    request = server.received.get_nowait()
    event = Webhook(SECRET).verify(request.body, request.headers)
    assert request.headers["webhook-id"] == DELIVERY_ID
    assert request.headers["content-type"] == "application/json"
    assert datetime.fromisoformat(event["timestamp"]).timestamp() == pytest.approx(time.time(), abs=60)
    assert event["type"] == "message"
    assert event["data"] == {
        "id": DELIVERY_ID,
        "channel": "out",
        "person": "editor",
        "address": "ed",
        "sender": "planner",
        "conversation": "c1",
        "title": "News",
        "text": "你好",
        "markdown": "*你好*",
        "html": None,
    }


@pytest.mark.parametrize(
    ("secret", "key"), [("pläin text", "pläin text".encode()), ("whsec_YWJjZA\n", b"abcd")]
)
async def test_a_plain_secret_is_its_bytes_and_base64_needs_no_padding(hook, server, secret, key):
    await hook(secret=secret).send(delivery())
    request = server.received.get_nowait()
    Webhook(key).verify(request.body, request.headers)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("secret", ""),
        ("secret", "whsec_"),
        ("secret", "whsec_hunter2!"),
        ("secret", "whsk_hunter2"),
        ("url", "localhost/hunter2"),
        ("url", "ftp://localhost/hunter2"),
        ("url", "http://localhost:99999/hunter2"),
        ("url", "http://localhost/a\nhunter2"),
    ],
)
async def test_a_bad_setting_is_named_but_not_shown(hook, field, value):
    with pytest.raises(ConfigError, match=f"channels.out: {field}: ") as caught:
        hook(**{field: value})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (410, "refused"),
        (429, "throttled"),
        (502, "throttled"),
        (504, "throttled"),
        (401, "transient"),
        (500, "transient"),
        (Reply(307, {"location": "/elsewhere"}), "permanent"),
        (CUT, "unknown"),
    ],
)
async def test_an_answer_is_classified_after_exactly_one_request(hook, server, answer, kind):
    channel = hook()
    # The second request reuses a connection, which is when HTTP libraries retry on their own.
    server.answer(204, answer)
    await channel.send(delivery())
    assert (await failure_of(channel)).kind == kind
    assert server.received.qsize() == 2


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("9" * 400, MAX_RETRY_AFTER),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 0),
        ("Sun, 06 Nov 99999999999 08:49:37 GMT", None),
        ("soon", None),
    ],
    ids=["seconds", "huge", "past", "no such year", "nonsense"],
)
async def test_retry_after_is_honoured_within_bounds(hook, server, header, seconds):
    server.answer(Reply(503, {"Retry-After": header}))
    assert (await failure_of(hook())).retry_after == seconds


async def test_retry_after_may_be_a_date(hook, server):
    server.answer(Reply(429, {"Retry-After": formatdate(time.time() + 600, usegmt=True)}))
    assert (await failure_of(hook())).retry_after == pytest.approx(600, abs=30)


async def test_a_request_that_never_left_is_transient(hook):
    with closed_port() as port:
        failure = await failure_of(hook(url=f"http://{HOST}:{port}/in", timeout=1))
    assert failure.kind == "transient"
    assert "cannot connect" in str(failure)


async def test_a_handshake_that_stalls_is_transient(hook):
    with_no_tls = await asyncio.get_running_loop().create_server(asyncio.Protocol, HOST, 0)
    try:
        url = f"https://{HOST}:{with_no_tls.sockets[0].getsockname()[1]}/in"
        assert (await failure_of(hook(url=url, timeout=0.4))).kind == "transient"
    finally:
        with_no_tls.close()


async def test_silence_after_the_request_is_unknown(hook, server):
    server.answer(HANG)
    assert (await failure_of(hook(timeout=0.3))).kind == "unknown"


@pytest.mark.parametrize(("body", "timeout"), [("endless", 600), ("stalled", 0.3), ("cut", 600)])
async def test_success_stands_whatever_becomes_of_the_body(hook, server, body, timeout):
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"ok")
        while body == "endless":
            await response.write(b"x" * 65536)
        if body == "cut":
            request.transport.close()
        await asyncio.Event().wait()

    server.answer(answer)
    await asyncio.wait_for(hook(timeout=timeout).send(delivery()), 10)


async def test_https_needs_a_trusted_certificate(hook, certificate, monkeypatch):
    async with http_server(tls=certificate.context) as server:
        failure = await failure_of(hook(url=server.url))
        assert (failure.kind, server.received.qsize()) == ("transient", 0)
        assert "certificate" in str(failure)
        monkeypatch.setenv("SSL_CERT_FILE", certificate.ca_file)
        await hook(url=server.url).send(delivery())
        assert server.received.qsize() == 1


async def test_no_secret_reaches_an_error_a_repr_or_a_log(hook, server, caplog):
    caplog.set_level(logging.DEBUG)

    async def garble(request):
        request.transport.write(b"not HTTP\r\n\r\n")
        await asyncio.Event().wait()

    channel = hook(url=f"{server.url}/T0KEN-in-path?key=T0KEN-in-query")
    server.answer(200, Reply(404, body=f"Cannot POST /in/T0KEN-in-path with {SECRET[6:]}"), CUT, garble)
    await channel.send(delivery())
    failures = [await failure_of(channel) for _ in range(3)]
    assert server.received.get_nowait().path == "/in/T0KEN-in-path?key=T0KEN-in-query"
    assert "404: Cannot POST" in str(failures[0])
    assert [failure.__context__ for failure in failures] == [None] * 3
    shown = f"{failures!r} {channel.settings!r} {caplog.text}"
    assert "T0KEN" not in shown
    assert SECRET[6:] not in shown
