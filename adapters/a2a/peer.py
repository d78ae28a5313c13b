"""The connection to one remote agent, whose errors are sorted by what can be done about them."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import Any, cast

import httpx
from a2a import types
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.utils import errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH

from reach_fabric.adapters.a2a.bounded import BoundedTransport
from reach_fabric.adapters.a2a.protobuf import ParseError
from reach_fabric.protocols.channel import excerpt
from reach_fabric.protocols.loopback import is_loopback
from reach_fabric.protocols.outcomes import Permanent
from reach_fabric.protocols.remote_agents import RemoteAgent

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_TIMEOUTS = httpx.Timeout(60, connect=10)
_CARD_FRESH_FOR = 300
_PASSING_STATUSES = (408, 425, 429)
_PASSING = (A2AClientError, errors.InternalError, errors.InvalidAgentResponseError)

Headers = Mapping[str, str]


class OutOfReach(ConnectionError):
    """No valid answer came, and one may come later."""


class Refused(Permanent):
    """It answered that it will not do this."""

    def __init__(self, message: str, kind: type[Exception]) -> None:
        super().__init__(message)
        self.kind = kind


def _is_same_site(one: httpx.URL, other: httpx.URL) -> bool:
    is_same_host = one.host == other.host or (is_loopback(one.host) and is_loopback(other.host))
    return is_same_host and (one.scheme, one.port) == (other.scheme, other.port)


class Peer:
    def __init__(self, name: str, settings: RemoteAgent) -> None:
        self.name, self.settings = name, settings
        self.transport = BoundedTransport()
        headers = {"user-agent": "reach-fabric", "accept-encoding": "identity", **settings.all_headers()}
        self._http = httpx.AsyncClient(transport=self.transport, headers=headers, timeout=_TIMEOUTS)
        self._client: Client | None = None
        self._stale_at = 0.0
        self._reading: asyncio.Task[None] | None = None
        self._streams = False

    async def aclose(self) -> None:
        await self._http.aclose()

    def quote(self, text: str) -> str:
        """Its words, short and with none of our secrets."""
        return excerpt(text, cast(Any, self.settings))

    @contextmanager
    def _sorting_errors(self) -> Iterator[None]:
        try:
            yield
        except (errors.A2AError, httpx.HTTPError, ParseError, ValueError) as error:
            cause = error.__cause__
            status = cause.response.status_code if isinstance(cause, httpx.HTTPStatusError) else None
            if isinstance(error, errors.A2AError) and not isinstance(error, _PASSING):
                raise Refused(f"{self.name} refused: {self.quote(str(error))}", type(error)) from None
            self._stale_at = 0
            if status is None or isinstance(error, errors.InternalError):
                why = self.quote(str(cause if isinstance(cause, httpx.TransportError) else error))
                raise OutOfReach(f"no valid answer from {self.name}: {why or type(cause).__name__}") from None
            if status >= 500 or status in _PASSING_STATUSES:
                raise OutOfReach(f"{self.name} answered HTTP {status}") from None
            setting = "`token` and `headers`" if status in (401, 403) else "`url`"
            raise Refused(
                f"{self.name} answered HTTP {status}. Check its {setting}.", A2AClientError
            ) from None

    async def _connected(self) -> Client:
        """Tasks that find the card stale share one request for it."""
        if self._client is None or asyncio.get_running_loop().time() > self._stale_at:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read_card(), context=contextvars.Context())
                self._reading.add_done_callback(lambda reading: reading.cancelled() or reading.exception())
            await asyncio.shield(self._reading)
        assert self._client
        return self._client

    async def _read_card(self) -> None:
        if self.settings.url is None:
            raise Permanent(f"a2a.{self.name} has no url: `app.test` reads no ${{NAME}}, so use `replace`")
        url = self.settings.url
        base, _, path = (
            url.rpartition("/") if url.endswith(".json") else (url, "", AGENT_CARD_WELL_KNOWN_PATH)
        )
        with self._sorting_errors():
            card = await A2ACardResolver(self._http, base, path).get_agent_card()
        self._keep_safe_interfaces(card, httpx.URL(url))
        config = ClientConfig(polling=True, httpx_client=self._http, supported_protocol_bindings=_BINDINGS)
        try:
            self._client = ClientFactory(config).create(card)
        except ValueError:
            raise Permanent(f"the card of {self.name} offers neither JSON-RPC nor HTTP+JSON") from None
        self._streams = card.capabilities.streaming
        self._stale_at = asyncio.get_running_loop().time() + _CARD_FRESH_FOR

    def _keep_safe_interfaces(self, card: types.AgentCard, source: httpx.URL) -> None:
        """A card must not send our requests, and our credentials with them, to some other server."""
        offered = [one for one in card.supported_interfaces if one.protocol_binding in _BINDINGS]
        safe = []
        for interface in offered:
            with suppress(httpx.InvalidURL):
                if self.settings.endpoint or _is_same_site(httpx.URL(interface.url), source):
                    interface.url = self.settings.endpoint or interface.url
                    safe.append(types.AgentInterface.FromString(interface.SerializeToString()))
        if offered and not safe:
            raise Permanent(
                f"the card of {self.name} sends requests to another server, {self.quote(offered[0].url)}. "
                f"Set a2a.{self.name}.endpoint to where they should go."
            )
        card.ClearField("supported_interfaces")
        card.supported_interfaces.extend(safe)

    async def _sorted(
        self, responses: AsyncIterator[types.StreamResponse]
    ) -> AsyncGenerator[types.StreamResponse]:
        with self._sorting_errors():
            async with aclosing(cast(AsyncGenerator[types.StreamResponse], responses)):
                async for response in responses:
                    yield response

    async def send(self, message: types.Message, headers: Headers) -> AsyncGenerator[types.StreamResponse]:
        """Without streaming, the one response comes as soon as there is a task."""
        request = types.SendMessageRequest(message=message, configuration={"history_length": 0})
        return self._sorted((await self._connected()).send_message(request, context=_with(headers)))

    async def watch(self, task_id: str, headers: Headers) -> AsyncGenerator[types.StreamResponse] | None:
        """None if its card offers no streaming."""
        client, request = await self._connected(), types.SubscribeToTaskRequest(id=task_id)
        return self._sorted(client.subscribe(request, context=_with(headers))) if self._streams else None

    async def get(self, task_id: str, headers: Headers) -> types.Task:
        client = await self._connected()
        with self._sorting_errors():
            return await client.get_task(
                types.GetTaskRequest(id=task_id, history_length=0), context=_with(headers)
            )

    async def cancel(self, task_id: str) -> None:
        client = await self._connected()
        with self._sorting_errors(), suppress(errors.TaskNotFoundError, errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=task_id))


def _with(headers: Headers) -> ClientCallContext:
    return ClientCallContext(service_parameters=dict(headers))
