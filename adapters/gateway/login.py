"""The login in front of every door. It refuses whatever has no token, but for the paths named public."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

from starlette.requests import ClientDisconnect, cookie_parser
from starlette.responses import RedirectResponse
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from reach_fabric.adapters.gateway.answers import Refusal, error_response, too_fast
from reach_fabric.adapters.gateway.body import check_depth, read_body, replaying
from reach_fabric.adapters.gateway.callers import Callers, Pass
from reach_fabric.adapters.gateway.door import Gateway
from reach_fabric.adapters.gateway.submitting import submit_directly
from reach_fabric.adapters.gateway.tokens import hash_of
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.gateway import Forbidden
from reach_fabric.protocols.identity import derived_id

SESSION_PATH, SIGN_IN_PAGE = "/v1/session", "/console/sign-in"

# What one token with a rate may have open, so that it takes neither every connection nor all memory.
MOST_OPEN, MOST_BODIES = 1000, 8
_LARGEST_WITH_NO_TOKEN, _PATIENCE_WITH_NO_TOKEN = 4096, 30
_READS = ("GET", "HEAD")

Headers = Mapping[bytes, bytes]


def cookie_name(gateway: Gateway) -> str:
    """Browsers share cookies between a host's ports, where other apps may be."""
    return f"reach_{derived_id(gateway.session.store.app, gateway.settings.port)[:8]}"


def unauthorized(message: str) -> Refusal:
    return Refusal(401, "unauthorized", message, {"www-authenticate": "Bearer"})


class Login:
    """Plain ASGI, since every request pays for it."""

    def __init__(self, app: ASGIApp, gateway: Gateway, callers: Callers, public: Iterable[str]) -> None:
        self._app, self._gateway, self._callers = app, gateway, callers
        self._public = [compile_path(path)[0] for path in public]
        self._cookie = cookie_name(gateway)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, scope["gateway"] = dict(scope["headers"]), self._gateway
        try:
            if not self._is_public(scope, headers):
                hashed = self._credential(scope, headers)
                found = hashed and (self._callers.trusted(hashed) or await self._callers.look_up(hashed))
                if found:
                    return await self._admit(found, scope, headers, receive, send)
                if _is_browsing(scope, headers):
                    return await _to_sign_in(scope)(scope, receive, send)
                raise unauthorized(
                    "the token is not valid: it is mistyped, revoked or expired"
                    if hashed
                    else "send a token, as `Authorization: Bearer TOKEN`"
                )
            body = await _strangers_body(headers, receive)
            await self._app(scope, replaying(body, receive), send)
        except ReachError as error:
            await error_response(error)(scope, receive, send)
        except ClientDisconnect:
            pass

    def _is_public(self, scope: Scope, headers: Headers) -> bool:
        if scope["method"] in _READS:
            return any(path.fullmatch(scope["path"]) for path in self._public)
        if scope["path"] != SESSION_PATH or scope["method"] != "POST":
            return False
        # Another site could otherwise sign the browser in as somebody else.
        if b"origin" in headers or b"sec-fetch-site" in headers:
            self._require_same_origin(headers)
        return True

    def _credential(self, scope: Scope, headers: Headers) -> str | None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            return hash_of(token.strip())
        if not (secret := cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(self._cookie)):
            return None
        if scope["method"] not in _READS:
            self._require_same_origin(headers)
        return hash_of(secret.encode())

    def _require_same_origin(self, headers: Headers) -> None:
        """SameSite is not enough: to a browser, every port of a host is the same site."""
        if (site := headers.get(b"sec-fetch-site")) == b"same-origin":
            return
        ours = headers.get(b"host", b"").decode("latin-1"), urlsplit(self._gateway.settings.url).netloc
        with suppress(ValueError):
            origin = urlsplit(headers.get(b"origin", b"").decode("latin-1")).netloc
            if site is None and origin and origin in ours:
                return
        raise Forbidden("a browser may change something only from the gateway's own pages")

    async def _admit(self, found: Pass, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        caller = scope["user"] = found.caller
        if rate := caller.grant.rate:
            if caller.open_requests >= MOST_OPEN:
                raise too_fast(1, f"the token {caller.name} has {MOST_OPEN:,} requests open")
            if seconds := caller.spend():
                raise too_fast(seconds, f"the token {caller.name} may make {rate:,} requests a minute")
        task, most, held = asyncio.current_task(), self._gateway.settings.body, 0
        assert task

        def hold(size: int) -> None:
            nonlocal held
            held, caller.held_bytes = held + size, caller.held_bytes + size
            if caller.held_bytes > MOST_BODIES * most:
                raise too_fast(1, f"the open requests of the token {caller.name} are too large together")

        found.requests[task] = scope
        caller.open_requests += 1
        try:
            body = await read_body(receive, headers.get(b"content-length"), most, hold if rate else None)
            await check_depth(body, self._gateway.session.limits)
            if not await submit_directly(scope, headers, body, receive, send):
                await self._app(scope, replaying(body, receive), send)
        except asyncio.CancelledError:
            if "is_cut" not in scope:
                raise
            # Once uvicorn has seen the connection go, it expects no answer.
            while (await receive())["type"] != "http.disconnect":
                pass
        finally:
            del found.requests[task]
            caller.open_requests -= 1
            caller.held_bytes -= held


async def _strangers_body(headers: Headers, receive: Receive) -> bytes:
    try:
        async with asyncio.timeout(_PATIENCE_WITH_NO_TOKEN):
            return await read_body(receive, headers.get(b"content-length"), _LARGEST_WITH_NO_TOKEN)
    except TimeoutError:
        raise Refusal(408, "too_slow", "the body did not come in time", {"connection": "close"}) from None


def _is_browsing(scope: Scope, headers: Headers) -> bool:
    is_page = scope["path"] == "/" or scope["path"].startswith("/console")
    wants_html = scope["method"] == "GET" and b"text/html" in headers.get(b"accept", b"")
    return is_page and wants_html and scope["path"] != SIGN_IN_PAGE


def _to_sign_in(scope: Scope) -> RedirectResponse:
    wanted = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]]))
    return RedirectResponse(SIGN_IN_PAGE + ("" if wanted == b"/" else f"?{urlencode({'next': wanted})}"), 303)
