"""Routes requests under /a2a to an agent's card, or to the SDK's two bindings."""

import re
from typing import Any

import pydantic_core
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import ServerCallContextBuilder, create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE, VERSION_HEADER
from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.errors import A2AError, ContentTypeNotSupportedError, InvalidRequestError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from reach_fabric.adapters.a2a.call import Call
from reach_fabric.adapters.a2a.cards import Catalog, Served, card_of
from reach_fabric.adapters.a2a.handler import Handler
from reach_fabric.adapters.a2a.parts import JSON, MOST_VALUES, has_too_many_values
from reach_fabric.adapters.a2a.sealing import Seal
from reach_fabric.adapters.gateway.answers import Refusal, json_response
from reach_fabric.adapters.gateway.door import Gateway, caller_of
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.wording import clip

_STATUSES = {"TASK_NOT_CANCELABLE": 409, "CONTENT_TYPE_NOT_SUPPORTED": 415}
"""Where the SDK answers 400, and A2A 1.0.0 says otherwise."""
_CARD_LIFETIME = 60
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")


class _Contexts(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        version = request.headers.get(VERSION_HEADER) or request.query_params.get(VERSION_HEADER)
        return ServerCallContext(state={"call": request.scope["a2a"], "headers": {VERSION_HEADER: version}})


class Server:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._catalog, self._seal = (
            gateway,
            Catalog(gateway.session.store),
            Seal(gateway.data_dir),
        )
        handler, contexts = Handler(), _Contexts()
        routes = [*create_jsonrpc_routes(handler, "/", contexts), *create_rest_routes(handler, contexts)]
        # The rest would serve tenants, which no card names.
        self._routes = [route for route in routes if isinstance(route, Route)]

    async def _find(self, name: str) -> Served:
        if agent := await self._catalog.find(name):
            return agent
        raise Refusal(404, "not_found", f"no agent is called {clip(name, 100)!r}")

    def _card_of(self, agent: Served, request: Request) -> dict[str, Any]:
        return card_of(agent, self._gateway.session.store.app, self._gateway.base_url(request))

    async def cards(self, request: Request) -> Response:
        agents = [agent for agent in await self._catalog.all() if caller_of(request).may_send_to(agent.name)]
        return json_response({"agents": [self._card_of(agent, request) for agent in agents]})

    async def card(self, request: Request) -> Response:
        if name := request.path_params.get("agent"):
            agent = await self._find(name)
        else:
            own = [one for one in await self._catalog.all() if one.name not in self._gateway.config.a2a]
            if len(own) != 1:
                raise Refusal(
                    404, "not_found", "each agent's card is at /a2a/NAME/.well-known/agent-card.json"
                )
            agent = own[0]
        body = pydantic_core.to_json(self._card_of(agent, request))
        headers = {"etag": f'"{derived_id(content=body)}"', "cache-control": f"max-age={_CARD_LIFETIME}"}
        if headers["etag"] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(body, headers=headers, media_type=JSON)

    async def serve(self, request: Request) -> Response:
        name, path = request.path_params["agent"], "/" + request.path_params.get("path", "")
        caller_of(request).require_address(name)
        request.scope["a2a"] = Call(request, await self._find(name), self._seal)
        matches = [(route, found) for route in self._routes if (found := route.path_regex.fullmatch(path))]
        for route, found in matches:
            if request.method in (route.methods or ()):
                request.scope["path_params"] = found.groupdict()
                response = await _early_refusal(request, is_rpc=path == "/") or await route.endpoint(request)
                return response if path == "/" else _as_specified(response, request)
        if matches:
            raise Refusal(405, "method_not_allowed", f"{request.method} does nothing here")
        raise Refusal(404, "not_found", "A2A has no such path")


async def _early_refusal(request: Request, is_rpc: bool) -> Response | None:
    """For what the SDK would let through."""
    media_type = request.headers.get("content-type", JSON).partition(";")[0].strip().lower()
    body = await request.body()
    error: A2AError | None = None
    if body and media_type not in (JSON, A2A_JSON_MEDIA_TYPE):
        error = ContentTypeNotSupportedError(f"send JSON, with the header `Content-Type: {JSON}`")
    elif has_too_many_values(body):
        error = InvalidRequestError(
            f"a request has up to {MOST_VALUES:,} values. Send more as a text part of the type {JSON}."
        )
    elif is_rpc and _has_lone_surrogate(body):
        error = InvalidRequestError("the body is not valid JSON")
    if error is None:
        return None
    return (
        json_response(build_error_response(None, error))
        if is_rpc
        else json_response(build_rest_error_payload(error), 400)
    )


def _has_lone_surrogate(body: bytes) -> bool:
    """In a request's id, one could not be sent back."""
    try:
        if _SURROGATE.search(body):
            pydantic_core.from_json(body)
    except ValueError:
        return True
    return False


def _as_specified(response: Response, request: Request) -> Response:
    """The SDK always answers HTTP+JSON with A2A's own media type, which only some callers know."""
    if response.media_type not in (JSON, A2A_JSON_MEDIA_TYPE):
        return response
    body, status = bytes(response.body), response.status_code
    if status == 400:
        error = pydantic_core.from_json(body)["error"]
        status = error["code"] = _STATUSES.get(error["details"][0]["reason"], status)
        body = pydantic_core.to_json({"error": error})
    knows_it = any(
        A2A_JSON_MEDIA_TYPE in request.headers.get(name, "") for name in ("accept", "content-type")
    )
    return Response(body, status, {"cache-control": "no-store"}, A2A_JSON_MEDIA_TYPE if knows_it else JSON)
