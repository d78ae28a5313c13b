"""Our tools over streamable HTTP. It keeps no session, so any gateway can take any request."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from reach_fabric.adapters.gateway.body import replaying
from reach_fabric.adapters.gateway.door import Gateway, caller_of
from reach_fabric.adapters.mcp.server import Asked, make_server
from reach_fabric.adapters.mcp.serving import Desk, Guest
from reach_fabric.fabric.store.link import settle
from reach_fabric.protocols.identity import random_id
from reach_fabric.protocols.mcp import check_wait

_SESSION = "mcp-session-id"
_GUEST = "mcp_guest"


class _Cancellation(msgspec.Struct):
    class Params(msgspec.Struct, rename="camel"):
        request_id: int | str

    method: str
    params: Params


class HttpServer:
    """Clients from before 2026 cancel a call by another request, and by a number unique only to them.

    So they are given a session id, which serves for nothing else and never expires.
    """

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._desk = gateway, Desk(gateway.session)
        self._stops: dict[tuple[str, str, object], asyncio.Future[Any]] = {}
        own = urlsplit(gateway.settings.url)
        self._manager = StreamableHTTPSessionManager(
            make_server(gateway.session.store.app, self._desk, _guest_of, self._stopping),
            stateless=True,
            # A token stands in for the check of the Host header, which a proxy may change.
            security_settings=TransportSecuritySettings(
                validate_host=False, allowed_origins=[f"{own.scheme}://{own.netloc}"]
            ),
            max_request_body_size=gateway.settings.body,
        )

    async def run(self, started: asyncio.Event) -> None:
        async with self._manager.run():
            started.set()
            try:
                await asyncio.Future()
            finally:
                self._desk.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, caller = Request(scope, receive), caller_of(scope)
        key, wait = request.query_params.get("key") or f"mcp:{caller.name}", request.query_params.get("wait")
        scope[_GUEST] = Guest(
            caller.name, caller.fabric, key, check_wait(wait), caller.may_send_to, caller.may("notify")
        )
        if request.headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS:
            return await self._manager.handle_request(scope, receive, send)
        if session := request.headers.get(_SESSION):
            body = await request.body()
            self._heed_cancellation(caller.name, session, body)
            return await self._manager.handle_request(scope, replaying(body, receive), send)

        async def send_with_session(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 200:
                message["headers"] = [*message["headers"], (_SESSION.encode(), random_id().encode())]
            await send(message)

        return await self._manager.handle_request(scope, receive, send_with_session)

    def _heed_cancellation(self, caller: str, session: str, body: bytes) -> None:
        with suppress(msgspec.DecodeError):
            said = msgspec.json.decode(body, type=_Cancellation)
            stop = self._stops.get((caller, session, said.params.request_id))
            if stop and said.method == "notifications/cancelled":
                settle(stop, True)

    @contextmanager
    def _stopping(self, ctx: Asked) -> Iterator[asyncio.Future[Any]]:
        request: Any = ctx.request
        stop = self._gateway.session.loop.create_future()
        name = caller_of(request).name, request.headers.get(_SESSION) or random_id(), ctx.request_id
        self._stops[name] = stop
        self._gateway.waits.add(stop)
        try:
            yield stop
        finally:
            self._gateway.waits.discard(stop)
            self._stops.pop(name, None)


def _guest_of(ctx: Asked) -> Guest:
    request: Any = ctx.request
    guest: Guest = request.scope[_GUEST]
    return guest
