"""A local stand-in for a provider: it enforces the documented rules, and notes what a person would see."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn, Self

import pytest

from reach_fabric.fabric.content.prepare import prepare
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.channel import Channel
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Callback
from reach_fabric.testing.contract.wire import Request, Response, Silence, serving

Fault = Response | Silence | Callable[[Request], Response]


def not_applicable(reason: str) -> NoReturn:
    pytest.skip(f"not applicable: {reason}")


@dataclass(frozen=True)
class Accepted:
    id: str
    text: str
    pings: list[str]
    buttons: list[str]
    key: str | None
    thread: str | None
    replaces: str | None
    request: Request


class _Interrupted(Exception):
    def __init__(self, answer: Response | Silence) -> None:
        self.answer = answer


class StandIn(ABC):
    """A subclass gives `adapter`, `settings` and `handle`. A check that needs any other hook is skipped."""

    adapter: ClassVar[type[Channel[Any]]]
    address: str | None = None
    """A recipient that it knows. None where the channel has one destination."""
    mention: str | None = None
    """Someone who can be named in `mentions`."""
    http2 = False
    says_how_long = True
    """Whether `throttled` asks for a wait, of 7 seconds."""
    signs_time = True
    """Whether a callback's age can be told."""
    has_success_body = True
    """False where any 2xx is a success, whatever it holds."""
    callback_url = "https://reach.example/channels/out"

    url: str
    channel: Any
    abilities: Abilities
    requests: list[Request]
    accepted: list[Accepted]
    tokens: set[str]
    """Those that are still valid."""
    issued: list[str]

    @abstractmethod
    def settings(self) -> Mapping[str, Any]:
        """The channel's entry, pointed at `self.url`."""

    @abstractmethod
    def handle(self, request: Request) -> Response:
        """Answer as the provider does, calling `accept` for a message that keeps its rules."""

    def accept(
        self,
        text: str,
        *,
        pings: Sequence[str] = (),
        buttons: Sequence[str] = (),
        key: str | None = None,
        thread: str | None = None,
        replaces: str | None = None,
    ) -> str:
        """Note a message and return a new id for it. The suite's faults strike here.

        `text` is what the reader sees once the provider has read the markup, and `pings` whom it notifies.
        """
        request, fault = self.requests[-1], self._faults.pop(0) if self._faults else None
        if fault is not None and not isinstance(fault, str):
            raise _Interrupted(fault if isinstance(fault, Response) else fault(request))
        number = str(len(self.accepted) + 1)
        self.accepted.append(Accepted(number, text, [*pings], [*buttons], key, thread, replaces, request))
        if fault:
            self.fell_silent.set()
            raise _Interrupted(fault)
        return number

    def issue_token(self) -> str:
        self.issued.append(token := f"token-{secrets.token_hex(12)}")
        self.tokens.add(token)
        return token

    def expire_tokens(self) -> None:
        if not self.issued:
            not_applicable("the provider issues no tokens")
        self.tokens.clear()

    def message(self, text: str) -> Message:
        return Message(text)

    def wrong_settings(self) -> Mapping[str, Any]:
        not_applicable("the stand-in gives no wrong credential")

    def throttled(self) -> Response:
        not_applicable("the stand-in does not throttle")

    def errors(self) -> Sequence[tuple[Response, str]]:
        """The documented errors, each with its kind of failure."""
        not_applicable("the stand-in lists no errors")

    def reply(self, text: str, at: float) -> Callback:
        """A person's message, signed at that time. The same text again is the provider's resend."""
        not_applicable("the stand-in passes on no replies")

    def press(self, data: str, at: float) -> Callback:
        not_applicable("the stand-in passes on no presses")

    def receipt(self, provider_id: str, at: float) -> Callback:
        not_applicable("the stand-in posts no receipts")

    def forged(self, callback: Callback) -> Sequence[Callback]:
        """What someone without the secret could make of a true callback."""
        return [replace(callback, body=callback.body + b" "), Callback({}, callback.body)]

    def deliver(self, provider_id: str) -> None:
        """From now on a query finds that message delivered."""
        not_applicable("the stand-in answers no status queries")

    @asynccontextmanager
    async def running(self, *, listening: bool = True, **changes: Any) -> AsyncIterator[Self]:
        """Serve, with `channel` built from the settings and these changes."""
        self.requests, self.accepted, self.tokens, self.issued = [], [], set(), []
        self.fell_silent = asyncio.Event()
        self._faults: list[Fault] = []
        self._channels: list[Channel[Any]] = []
        crashes: list[BaseException] = []

        def answer(request: Request) -> Response | Silence:
            self.requests.append(request)
            try:
                return self.handle(request)
            except _Interrupted as interruption:
                return interruption.answer
            except Exception as error:
                crashes.append(error)
                return Response("the stand-in failed", 500)

        async with serving(answer, http2=self.http2, listening=listening) as self.url:
            try:
                self.open_channel({**self.settings(), **changes})
                yield self
            finally:
                for channel in self._channels:
                    await channel.aclose()
                # Or a broken stand-in would pass for the provider's failure that a check expects.
                if crashes:
                    raise crashes[0]

    def open_channel(self, entry: Mapping[str, Any]) -> None:
        settings = self.adapter.Settings.model_validate(entry)
        self.channel, self.abilities = self.adapter("out", settings), self.adapter.profile(settings).abilities
        self._channels.append(self.channel)

    def fail_next(self, fault: Fault) -> None:
        """The next message gets this answer and is not accepted. After "hang" or "hang up" it is."""
        self._faults.append(fault)

    def delivery(self, message: Message | str = "Hello", **fields: Any) -> Delivery:
        """As the engine gives it to the adapter."""
        usual = {"id": secrets.token_hex(16), "address": self.address, "callback_url": self.callback_url}
        content = self.message(message) if isinstance(message, str) else message
        delivery = Delivery.model_validate({**usual, "message": content, **fields})
        return prepare(delivery, "out", self.abilities, self.channel.fits)

    async def keyed(self, delivery: Delivery) -> Delivery:
        if delivery.provider_key or not self.channel.defines("issue_key"):
            return delivery
        return delivery.model_copy(update={"provider_key": await self.channel.issue_key()})

    async def send(self, message: Message | str = "Hello", **fields: Any) -> Any:
        return await self.channel.send(await self.keyed(self.delivery(message, **fields)))
