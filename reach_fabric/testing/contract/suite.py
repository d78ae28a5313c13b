"""The checks. Each has a loop, a server and a channel of its own, so no pytest plugin is needed."""

import asyncio
import functools
import logging
import re
import time
import traceback
import unicodedata
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, ClassVar
from urllib.parse import quote

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import SecretStr

from reach_fabric.adapters.http import client
from reach_fabric.protocols.channel import Receipt, SendFailed, Sent
from reach_fabric.protocols.content import Message, Question
from reach_fabric.protocols.delivery import Button, Reply
from reach_fabric.protocols.inbound import Callback, Inbound, Press, Unauthentic
from reach_fabric.protocols.measure import most_characters
from reach_fabric.testing.contract.stand_in import StandIn, not_applicable
from reach_fabric.testing.contract.wire import Request, Response

_PINGS = (
    "@everyone @here @channel @all <!channel> <!here|here> <!everyone> <@U024BE7LH> <@all> "
    '<@80351110224678912> <@&165511591545143296> <at user_id="all">all</at> <at id=all></at> '
    "@some_user_name"
)
_MARKUP = (
    "**bold** *bold* _slanted_ __lined__ ~struck~ ~~struck~~ `code` ||hidden||",
    "[label](page.html) ![image](picture.png) <page.html|label>",
    '<b>bold</b> <a href="page.html">label</a> <font color="red">red</font> &lt; &amp; &#42; \\* a\\',
    "# heading\n> quotation\n- item\n1. item\n```\nfence\n```",
)
_INJECTION = "x\r\nX-Injected: 1\r\n\r\ny&injected=1"
_LONG_WORDS = ("word ", "漢字", "😀 ", '"\\<&>*_\n')
_PAGE = "<!DOCTYPE html><html><body><h1>Something went wrong</h1></body></html>"
_DAY = 86400
_SHORTEST_SECRET = 8


def _check(body: Callable[["ChannelContract", StandIn], Awaitable[None]]) -> Callable[..., None]:
    def test(self: "ChannelContract") -> None:
        async def run() -> None:
            async with self.stand_in().running() as provider:
                await body(self, provider)

        _run(run())

    functools.update_wrapper(test, body)
    # Or pytest would take `provider` for a fixture.
    del test.__dict__["__wrapped__"]
    return test


def _run(check: Any) -> None:
    # The standard loop, whose clock can be moved on, and not the thread's current one.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(check)


class ChannelContract:
    """Subclass it as `TestYours`, and set `stand_in`."""

    stand_in: ClassVar[type[StandIn]]

    @_check
    async def test_a_message_arrives_once(self, provider: StandIn) -> None:
        await provider.send("Héllo, 世界 😀")
        [accepted] = provider.accepted
        assert "Héllo, 世界 😀" in accepted.text

    @_check
    async def test_a_wrong_credential_is_permanent(self, provider: StandIn) -> None:
        provider.open_channel({**provider.settings(), **provider.wrong_settings()})
        assert (await _failure(provider.send())).kind == "permanent"
        assert not provider.accepted

    @_check
    async def test_a_long_message_is_cut_to_the_limit(self, provider: StandIn) -> None:
        if not (provider.abilities.size or provider.channel.defines("fits")):
            not_applicable("the adapter declares no limit")
        length = (most_characters(provider.abilities) or 50_000) + 1000
        for words in _LONG_WORDS:
            await provider.send("Start " + words * (length // len(words)))
            assert "Start" in provider.accepted[-1].text
        titled = provider.message("Start").model_copy(update={"title": "Title " * (length // 6)})
        await provider.send(titled)
        assert len(provider.accepted) == len(_LONG_WORDS) + 1

    @_check
    async def test_each_documented_error_has_its_kind(self, provider: StandIn) -> None:
        errors = provider.errors()
        assert errors
        for response, kind in errors:
            provider.fail_next(response)
            assert (await _failure(provider.send())).kind == kind, response
        assert not provider.accepted

    @_check
    async def test_throttling_is_reported_and_not_retried(self, provider: StandIn) -> None:
        provider.fail_next(provider.throttled())
        failure = await _failure(provider.send())
        assert failure.kind == "throttled"
        assert not provider.accepted
        if provider.says_how_long:
            assert (failure.retry_after or 0) >= 6

    @_check
    async def test_an_expired_token_is_renewed_once_for_all_sends(self, provider: StandIn) -> None:
        await asyncio.gather(*(provider.send() for _ in range(5)))
        provider.expire_tokens()
        await asyncio.gather(*(provider.send() for _ in range(5)))
        assert len(provider.accepted) == 10
        assert len(provider.issued) in (0, 2)

    @_check
    async def test_an_html_error_page_can_be_retried(self, provider: StandIn) -> None:
        for status in (403, 404, 500, 502, 503):
            provider.fail_next(Response(_PAGE, status, {"content-type": "text/html"}))
            assert (await _failure(provider.send())).kind in ("transient", "throttled"), status

    @_check
    async def test_an_html_page_inside_http_200_is_no_success(self, provider: StandIn) -> None:
        if not provider.has_success_body:
            not_applicable("any 2xx is a success")
        provider.fail_next(Response(_PAGE, 200, {"content-type": "text/html"}))
        assert (await _failure(provider.send())).kind in ("unknown", "transient", "throttled")

    def test_no_connection_is_transient(self) -> None:
        async def check() -> None:
            async with self.stand_in().running(listening=False) as provider:
                assert (await _failure(provider.send())).kind == "transient"

        _run(check())

    @_check
    async def test_a_hang_after_accepting_is_unknown(self, provider: StandIn) -> None:
        assert (await _hang(provider, provider.send())).kind == "unknown"
        assert len(provider.accepted) == 1

    @_check
    async def test_a_cut_after_accepting_is_unknown(self, provider: StandIn) -> None:
        provider.fail_next("hang up")
        assert (await _failure(provider.send())).kind == "unknown"
        assert len(provider.accepted) == 1

    @_check
    async def test_only_a_resend_has_the_same_idempotency_key(self, provider: StandIn) -> None:
        if not provider.abilities.dedup_window:
            not_applicable("the provider drops no repeats")
        delivery = await provider.keyed(provider.delivery())
        await _hang(provider, provider.channel.send(delivery))
        await provider.channel.send(delivery)
        await provider.send()
        first, *resent, other = [accepted.key for accepted in provider.accepted]
        assert first
        assert resent in ([], [first])
        assert other != first

    @_check
    async def test_a_send_that_was_cut_off_can_be_looked_up(self, provider: StandIn) -> None:
        if not provider.channel.defines("look_up"):
            not_applicable("the provider cannot be asked about a send")
        assert await provider.channel.look_up(provider.delivery("Never sent", tried_ago=600)) is False
        delivery = await provider.keyed(provider.delivery(tried_ago=0))
        provider.fail_next("hang up")
        await _failure(provider.channel.send(delivery))
        assert await provider.channel.look_up(delivery)

    @_check
    async def test_text_mentions_nobody(self, provider: StandIn) -> None:
        await provider.send(_PINGS)
        await provider.send(provider.message("Hello").model_copy(update={"title": _PINGS}))
        if provider.abilities.formats != ("text",):
            await provider.send(Message(markdown=f"{_PINGS}\n\n**{_PINGS}**\n\n# {_PINGS}"))
            await provider.send(
                Message(markdown="[a](!channel) [b](@U024BE7LH) [<!here> <@all>](https://a.example)")
            )
            await provider.send(Message(markdown=f"`{_PINGS}`\n\n````\n```\n{_PINGS}\n````"))
        assert [accepted.pings for accepted in provider.accepted if accepted.pings] == []

    @_check
    async def test_mentions_ping_those_named(self, provider: StandIn) -> None:
        if not provider.mention:
            not_applicable("the provider has no mentions")
        await provider.send(Message(_PINGS, mentions=[provider.mention]))
        assert provider.accepted[0].pings == [provider.mention]

    @_check
    async def test_text_adds_no_markup(self, provider: StandIn) -> None:
        for text in _MARKUP:
            # With a title, many adapters turn from plain text to their markup.
            for message in (provider.message(text), provider.message(text).model_copy(update={"title": "A"})):
                await provider.send(message)
                assert _visible(text) in _visible(provider.accepted[-1].text)

    @_check
    async def test_text_injects_no_header_or_field(self, provider: StandIn) -> None:
        await provider.send(provider.message(_INJECTION).model_copy(update={"title": _INJECTION}))
        for field in ("address", "thread"):
            with suppress(SendFailed):
                await provider.send(**{field: f"{provider.address or ''}{_INJECTION}"})
        for request in provider.requests:
            assert "x-injected" not in request.headers
            assert "injected" not in request.query
            assert "form" not in request.headers.get("content-type", "") or "injected" not in request.form

    @_check
    async def test_a_question_has_buttons(self, provider: StandIn) -> None:
        if provider.abilities.buttons < 2:
            not_applicable("the channel has no buttons")
        data = [f"{'5f' * 16}:{place}" for place in range(min(provider.abilities.buttons, 100))]
        buttons = tuple(Button(label=f"No. {place}", data=each) for place, each in enumerate(data))
        question: Question[Any] = Question("Which?", choices=[button.label for button in buttons])
        await provider.send(question, reply=Reply(code="K7Q2", buttons=buttons))
        assert provider.accepted[0].buttons == data

    @_check
    async def test_a_press_comes_back(self, provider: StandIn) -> None:
        data = f"{'5f' * 16}:1"
        [press] = await _read(provider, provider.press(data, time.time()))
        assert isinstance(press, Press)
        assert press.data == data

    @_check
    async def test_an_edit_replaces_the_message(self, provider: StandIn) -> None:
        if not provider.abilities.edits:
            not_applicable("the provider cannot edit a message")
        provider_id = await provider.send("Working")
        await provider.channel.edit(provider_id, provider.delivery(f"Done {_PINGS}"))
        first, edit = provider.accepted
        assert edit.replaces
        assert edit.replaces == first.id or edit.replaces in provider_id
        assert "Done" in edit.text
        assert not edit.pings

    @_check
    async def test_a_query_finds_the_true_state(self, provider: StandIn) -> None:
        delivery = await provider.keyed(provider.delivery())
        provider_id = await provider.channel.send(delivery)
        if type(provider).deliver is StandIn.deliver:
            provider.deliver(provider_id)
        sent = Sent(delivery.id, provider_id, delivery.address, datetime.now(UTC))
        before = await provider.channel.status(sent)
        provider.deliver(provider_id)
        after = await provider.channel.status(sent)
        assert after != before
        _assert_arrived(after, delivery.id, provider_id)

    @_check
    async def test_a_receipt_names_its_message(self, provider: StandIn) -> None:
        delivery = await provider.keyed(provider.delivery())
        provider_id = await provider.channel.send(delivery)
        [receipt] = await _read(provider, provider.receipt(provider_id or delivery.id, time.time()))
        _assert_arrived(receipt, delivery.id, provider_id)

    @_check
    async def test_a_replayed_or_resent_reply_is_known_for_a_repeat(self, provider: StandIn) -> None:
        first = provider.reply("yes <&> 是", time.time() - 5)
        callbacks = (
            first,
            first,
            provider.reply("yes <&> 是", time.time()),
            provider.reply("no", time.time() + 1),
        )
        [reply], [replayed], [resent], [other] = [await _read(provider, callback) for callback in callbacks]
        assert isinstance(reply, Inbound)
        assert reply.text == "yes <&> 是"
        assert reply.id == replayed.id == resent.id != other.id

    @_check
    async def test_a_forged_callback_is_refused(self, provider: StandIn) -> None:
        for callback in await _callbacks(provider, time.time()):
            await provider.channel.verify(callback)
            forgeries = provider.forged(callback)
            assert forgeries
            garbled = Callback(dict.fromkeys(callback.headers, "é"), b"\xff{<", "https://reach.example/?é=%")
            for forgery in (*forgeries, Callback({}, b""), garbled, replace(garbled, method="GET")):
                with pytest.raises((Unauthentic, ValueError)):
                    await provider.channel.verify(forgery)

    @_check
    async def test_a_stale_callback_is_refused(self, provider: StandIn) -> None:
        callbacks = await _callbacks(provider, time.time() - _DAY)
        if not provider.signs_time:
            not_applicable("the provider signs no time")
        for callback in callbacks:
            with pytest.raises(Unauthentic):
                await provider.channel.verify(callback)

    def test_no_secret_is_in_a_log_a_span_or_an_error(
        self, caplog: pytest.LogCaptureFixture, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        caplog.set_level(logging.DEBUG)
        exporter, spans = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        spans.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setattr(client, "_tracer", tracer := spans.get_tracer(__name__))

        def echo(request: Request) -> Response:
            return Response(f"{request.target} {request.headers.get('authorization')}", 500)

        async def check() -> None:
            async with self.stand_in().running() as provider:
                with tracer.start_as_current_span("attempt"):
                    await provider.send()
                    provider.fail_next(echo)
                    provider.fail_next("hang up")
                    failures = [await _failure(provider.send()) for _ in range(2)]
                    failures.append(await _hang(provider, provider.send()))
            told = [line for failure in failures for line in traceback.format_exception(failure)]
            told += [caplog.text, *(span.to_json() for span in exporter.get_finished_spans())]
            if not (known := set(_secrets_of(provider))):
                not_applicable("the settings have no secret")
            assert [secret for secret in known if any(secret in text for text in told)] == []

        _run(check())


async def _failure(sending: Awaitable[object]) -> SendFailed:
    with pytest.raises(SendFailed) as caught:
        await sending
    return caught.value


async def _hang(provider: StandIn, sending: Awaitable[object]) -> SendFailed:
    """Once the provider has fallen silent, the loop's clock jumps past any timeout."""
    provider.fell_silent.clear()
    provider.fail_next("hang")
    failing = asyncio.ensure_future(_failure(sending))
    silent = asyncio.ensure_future(provider.fell_silent.wait())
    await asyncio.wait([failing, silent], return_when=asyncio.FIRST_COMPLETED)
    silent.cancel()
    loop: Any = asyncio.get_running_loop()
    loop.time = lambda clock=loop.time: clock() + 3600
    return await asyncio.wait_for(failing, 30)


async def _read(provider: StandIn, callback: Callback) -> list[Any]:
    await provider.channel.verify(callback)
    return list(await provider.channel.parse(callback))


async def _callbacks(provider: StandIn, at: float) -> list[Callback]:
    """One of each kind that the stand-in can make."""
    subjects = {"reply": "yes", "press": "5f1c:0"}
    if type(provider).receipt is not StandIn.receipt:
        subjects["receipt"] = await provider.send() or "5f1c"
    kinds = [kind for kind in subjects if getattr(type(provider), kind) is not getattr(StandIn, kind)]
    if not kinds:
        not_applicable("the stand-in makes no callbacks")
    return [getattr(provider, kind)(subjects[kind], at) for kind in kinds]


def _assert_arrived(receipt: object, delivery_id: str, provider_id: str | None) -> None:
    assert isinstance(receipt, Receipt)
    assert receipt.status in ("delivered", "read")
    assert receipt.delivery_id == delivery_id or (provider_id and receipt.provider_id == provider_id)


def _visible(text: str) -> str:
    """Without what an adapter may do where markup has no escape: unseen characters and wide look-alikes."""
    letters = unicodedata.normalize("NFKC", text)
    return "".join(
        letter for letter in letters if not letter.isspace() and unicodedata.category(letter) != "Cf"
    )


def _secrets_of(provider: StandIn) -> Iterator[str]:
    """Found without the adapter's own list, which is what is being checked."""
    fields = dict(provider.channel.settings).values()
    found = [
        *provider.issued,
        *(field.get_secret_value() for field in fields if isinstance(field, SecretStr)),
    ]
    found += [request.headers.get("authorization", "").partition(" ")[2] for request in provider.requests]
    for secret in found:
        parts = re.split(r"[/?&=]", secret.removeprefix(provider.url))[-1:] if "://" in secret else [secret]
        yield from (
            form for part in parts if len(part) >= _SHORTEST_SECRET for form in (part, quote(part, safe=""))
        )
