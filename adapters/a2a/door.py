"""A2A in the gateway. The SDK is loaded by the first request that needs it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response

from reach_fabric.adapters.a2a import questions, sdk
from reach_fabric.adapters.gateway.answers import Refusal
from reach_fabric.adapters.gateway.door import Door, Gateway

if TYPE_CHECKING:
    from reach_fabric.adapters.a2a.server import Server

_CARD = "/.well-known/agent-card.json"
_CARDS = _CARD, f"/a2a/{{agent}}{_CARD}"


def _load(gateway: Gateway) -> "Server":
    if not sdk.is_installed():
        raise Refusal(501, "not_installed", "serving A2A needs the extra: pip install 'reach-fabric[a2a]'")
    sdk.load()
    sdk.keep_requests_out_of_logs()
    from reach_fabric.adapters.a2a.server import Server

    return Server(gateway)


@asynccontextmanager
async def open_door(gateway: Gateway) -> AsyncIterator[Door]:
    server: Server | None = None
    loading = asyncio.Lock()

    def endpoint(method: str) -> Callable[[Request], Awaitable[Response]]:
        async def serve(request: Request) -> Response:
            nonlocal server
            if server is None:
                async with loading:
                    server = server or await asyncio.to_thread(_load, gateway)
            response: Response = await getattr(server, method)(request)
            return response

        return serve

    router = APIRouter()
    router.include_router(questions.router)
    for path in _CARDS:
        router.add_route(path, endpoint("card"), ["GET"], include_in_schema=False)
    router.add_route("/a2a", endpoint("cards"), ["GET"], include_in_schema=False)
    for path in ("/a2a/{agent}", "/a2a/{agent}/{path:path}"):
        router.add_route(path, endpoint("serve"), ["GET", "POST", "DELETE"], include_in_schema=False)
    yield Door(router, public=_CARDS)
