"""What all HTTP adapters share: tokens, HTTP/2, spans, and fitting a whole body."""

import asyncio
import time
from typing import ClassVar

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from reach_fabric import Message, Question, Reply, SendFailed
from reach_fabric.adapter_kit import BaseUrl, Credential, HttpChannel, HttpSettings, Token, json_bytes
from reach_fabric.adapters.http import client
from reach_fabric.fabric.content.prepare import Unfit
from reach_fabric.testing.contract import ChannelContract, Response, StandIn, wire

LIMIT = 500


class Gated(HttpChannel):
    class Settings(HttpSettings):
        key: Credential
        base_url: BaseUrl

    http2, token_parameter = True, "token"
    codes: ClassVar = {"ok": [0], "expired": [42]}

    def code_of(self, answer):
        return answer.data.get("code")

    async def fetch_token(self):
        query = {"key": self.settings.key.get_secret_value()}
        answer = await self.call("GET", "/token", query=query, token=False)
        return Token(answer.data["token"], 3600)

    def body(self, delivery):
        return {"title": delivery.message.title, "text": delivery.message.plain}

    def fits(self, delivery):
        return len(json_bytes(self.body(delivery))) <= LIMIT

    async def send(self, delivery):
        await self.call("POST", "/send", json=self.body(delivery))


class Gate(StandIn):
    adapter, http2 = Gated, True
    token_answer = None

    def settings(self):
        return {"key": "a/key+with=signs", "base_url": self.url}

    def handle(self, request):
        if request.path == "/token":
            assert request.query == {"key": "a/key+with=signs"}
            return self.token_answer or Response({"code": "0", "token": self.issue_token()})
        if request.query["token"] not in self.tokens:
            return Response({"code": 42})
        if len(request.body) > LIMIT:
            return Response({"code": 9})
        self.accept(request.json["text"])
        return Response({"code": 0})


class TestGated(ChannelContract):
    stand_in = Gate


@pytest.fixture
async def gate():
    async with Gate().running() as running:
        yield running


@pytest.mark.parametrize("answer", ["hang up", Response({"code": 0}), Response({"code": 0, "token": None})])
async def test_one_failed_fetch_fails_all_its_sends_as_unsent_and_is_not_kept(gate, answer):
    gate.token_answer = answer
    failures = await asyncio.gather(*(gate.send() for _ in range(5)), return_exceptions=True)
    assert ([failure.kind for failure in failures], len(gate.requests)) == (["transient"] * 5, 1)
    gate.token_answer = None
    await gate.send()
    assert len(gate.accepted) == 1


async def test_a_token_is_renewed_once_for_a_send(gate):
    for _ in range(3):
        gate.fail_next(Response({"code": 42}))
    with pytest.raises(SendFailed) as caught:
        await gate.send()
    assert (caught.value.kind, len(gate.issued)) == ("transient", 2)


async def test_a_token_is_renewed_before_it_ends(gate, monkeypatch):
    began = time.time()
    for age, tokens in ((0, 1), (3200, 1), (3400, 2)):
        monkeypatch.setattr(time, "time", lambda age=age: began + age)
        await gate.send()
        assert len(gate.issued) == tokens


async def test_a_cancelled_send_leaves_the_fetch_to_the_others(gate):
    first, second = (asyncio.create_task(gate.send()) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    await second
    assert (len(gate.accepted), len(gate.issued)) == (1, 1)


async def test_each_request_is_one_span_with_no_path(gate, monkeypatch):
    exporter, spans = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    spans.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(client, "_tracer", tracer := spans.get_tracer("test"))
    with tracer.start_as_current_span("attempt") as attempt:
        await gate.send()
    *requests, _ = exporter.get_finished_spans()
    assert [(span.name, span.parent) for span in requests] == [
        (name, attempt.context) for name in ("GET", "POST")
    ]
    assert dict(requests[1].attributes) == {
        "http.request.method": "POST",
        "server.address": "127.0.0.1",
        "http.response.status_code": 200,
    }


async def test_an_http2_connection_that_went_silent_is_not_used_again(gate, monkeypatch):
    await gate.send()
    receive, heard = wire._Http2.data_received, []

    def deaf_on_the_first_connection(connection, data):
        heard.append(connection)
        if connection is heard[0]:
            gate.fell_silent.set()
        else:
            receive(connection, data)

    monkeypatch.setattr(wire._Http2, "data_received", deaf_on_the_first_connection)
    sending = asyncio.create_task(gate.send())
    await gate.fell_silent.wait()
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(loop, "time", lambda clock=loop.time: clock() + gate.channel.settings.timeout)
    with pytest.raises(SendFailed, match="no answer"):
        await sending
    await gate.send()
    assert len(gate.accepted) == 2


async def test_a_header_of_two_lines_is_never_sent(gate):
    with pytest.raises(SendFailed, match="one line"):
        await gate.channel.call("GET", "/", headers={"subject": "a\r\nb: c"}, token=False)
    assert not gate.requests


async def test_a_body_is_cut_to_just_within_its_serialised_limit_and_keeps_the_ways_to_answer(gate):
    delivery = gate.delivery(Question('"é" ' * 50_000, choices=["yes", "no"]), reply=Reply(code="K7Q2"))
    assert delivery.cut
    assert 0.95 * LIMIT < len(json_bytes(gate.channel.body(delivery))) <= LIMIT
    assert "2. no" in delivery.message.text
    assert "#K7Q2" in delivery.message.text


async def test_a_title_that_leaves_no_room_joins_the_body(gate):
    message = gate.delivery(Message("text", title="Title " * LIMIT)).message
    assert (message.title, message.text[:11]) == (None, "Title Title")


async def test_choices_that_cannot_fit_are_an_error_and_never_cut(gate):
    with pytest.raises(Unfit):
        gate.delivery(Question("Which?", choices=[f"choice {number}" for number in range(100)]))
