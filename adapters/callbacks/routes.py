"""What the callback server answers: the pages behind links, and each channel's endpoint."""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

from reach_fabric.adapters.callbacks.limit import CallbackLimit
from reach_fabric.adapters.callbacks.page import (
    HEADERS,
    button_page,
    form_entries,
    form_page,
    given_in,
    notice_page,
)
from reach_fabric.adapters.callbacks.tracked import answer_to, is_a_reader
from reach_fabric.fabric.delivery.incoming import Incoming, fault_of
from reach_fabric.fabric.delivery.tracking import Visits
from reach_fabric.fabric.delivery.unsubscribe import subscription_in, unsubscribe
from reach_fabric.fabric.replies.answering import Answering, Closed, Results, addressee_of
from reach_fabric.fabric.replies.links import LINK_PATH, TRACKING_PATH, UNSUBSCRIBE_PATH
from reach_fabric.fabric.replies.shapes import Unfitting
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.channel import Channel
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.inbound import Ack, Callback, Unauthentic

logger = logging.getLogger("reach_fabric")

LARGEST_BODY = 1_000_000
PATIENCE = 15
"""Seconds for a whole request. A provider that is told to try again later is not heard twice."""
_INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "default-src 'none'"}
"""An acknowledgement may echo a challenge."""


def build_app(session: Session, channels: Mapping[str, Channel[Any]], results: Results) -> FastAPI:
    # A link's path is its secret, and FastAPI's own telemetry would record it.
    untraced: Any = {"exclude": lambda _: True, "tracing": False, "metrics": False, "logs": False}
    app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=untraced)
    routes, router = _Routes(session, channels, results), APIRouter()
    router.add_api_route(LINK_PATH + "{token}", _in_time(routes.link), methods=["GET", "HEAD", "POST"])
    router.add_api_route("/channels/{name}", _in_time(routes.channel), methods=["GET", "POST"])
    router.add_api_route(
        UNSUBSCRIBE_PATH + "{token}", _in_time(routes.unsubscribe), methods=["GET", "HEAD", "POST"]
    )
    router.add_api_route(TRACKING_PATH + "{token}", _in_time(routes.tracked), methods=["GET", "HEAD"])
    app.include_router(router)
    # A proxy may or may not strip the path of the public URL.
    if path := urlsplit(session.settings.callbacks.public_url or "").path:
        app.include_router(router, prefix=path)
    return app


def _in_time(route: Callable[[Request], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
    async def serve(request: Request) -> Response:
        try:
            async with asyncio.timeout(PATIENCE):
                return await route(request)
        except ClientDisconnect:
            return Response(status_code=400)
        except (TimeoutError, ReachError) as error:
            logger.warning("a callback could not be served: %s", str(error) or "it took too long")
            return _page(notice_page("Please try again", "This could not be done just now."), 503)

    return serve


def _page(html: str, status: int = 200) -> Response:
    return HTMLResponse(html, status, HEADERS)


def _token_in(request: Request) -> str:
    """Mail clients take the full stop after a link for a part of it."""
    return str(request.path_params["token"]).rstrip(".,)>")


async def _body_of(request: Request) -> bytes:
    too_large = HTTPException(413, f"a body has at most {LARGEST_BODY:,} bytes", {"Connection": "close"})
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise too_large
    return bytes(body)


class _Routes:
    def __init__(self, session: Session, channels: Mapping[str, Channel[Any]], results: Results) -> None:
        self._session, self._answering = session, Answering(session, results)
        self._incoming = {name: Incoming(session, channel, results) for name, channel in channels.items()}
        self._visits = Visits(session)
        self._limits = {name: CallbackLimit() for name in channels}

    async def link(self, request: Request) -> Response:
        token = _token_in(request).lower()
        found = await self._answering.questions.by_link(token)
        if found is None:
            return _page(
                notice_page("Nothing to answer", "This link is incomplete, or its question is long over."),
                404,
            )
        (record, channel), proof = found, derived_id("page", token)
        try:
            form = await self._answering.form(record)
            if request.method != "POST":
                return _page(form_page(form, proof, {}))
            entered = _form_entries(await _body_of(request))
            # Only the page holds the proof, so a scanner that posts to every link it sees answers nothing.
            if not hmac.compare_digest(entered.get("proof", "").encode(), proof.encode()):
                return _page(form_page(form, proof, {}, "Please answer on this page."), 403)
            try:
                given = await form.fitted(given_in, form, entered)
                await self._answering.accept(record, given, addressee_of(record), channel)
            except Unfitting as problem:
                return _page(form_page(form, proof, entered, str(problem)), 422)
        except Closed as closed:
            return _page(notice_page("Nothing to answer", str(closed)), 410)
        return _page(notice_page("Thank you", "Your answer was received."))

    async def unsubscribe(self, request: Request) -> Response:
        """Scanners open links, so only a POST acts. A mail provider's has no cookie, and needs no proof."""
        found = await subscription_in(self._session, _token_in(request))
        if found is None:
            return _page(notice_page("Nothing was changed", "This link is incomplete, or too old."), 404)
        what = f"{found.intent} messages" if found.intent else "messages"
        if request.method != "POST":
            return _page(
                button_page("Unsubscribe", f"Stop getting {what} from us at this address?", "Unsubscribe")
            )
        await unsubscribe(self._session, found)
        return _page(notice_page("You are unsubscribed", f"You will get no more {what} at this address."))

    async def tracked(self, request: Request) -> Response:
        visit = await self._visits.read(_token_in(request))
        if visit is None:
            return _page(notice_page("This link does not work", "It is incomplete, or too old."), 404)
        if is_a_reader(request):
            await self._visits.count(visit)
        return answer_to(visit)

    async def channel(self, request: Request) -> Response:
        name = request.path_params["name"]
        if (incoming := self._incoming.get(name)) is None:
            raise HTTPException(404)
        url = f"{self._session.settings.callbacks.public_url}/channels/{name}"
        query = request.scope["query_string"].decode("latin-1")
        body = await _body_of(request)
        callback = Callback(dict(request.headers), body, f"{url}?{query}" if query else url, request.method)
        ack, nonce = await _verified(incoming.channel, callback)
        # Where a signature leaves the body out, a copy of it can come with any body.
        digest = derived_id(content=body)
        if not self._limits[name].admits(derived_id(nonce) if nonce else digest):
            raise HTTPException(429, headers={"Retry-After": "1"})
        if nonce and not await incoming.store.bind_nonce(derived_id(nonce), digest):
            raise HTTPException(401)
        await incoming.take_callback(callback)
        # Some providers show a response's body to the person, or act on it.
        if ack is None:
            return Response(status_code=204)
        return Response(ack.body, media_type=ack.media_type, headers=_INERT)


async def _verified(channel: Channel[Any], callback: Callback) -> tuple[Ack | None, str | None]:
    try:
        return await channel.verify(callback), channel.nonce(callback)
    except NotImplementedError:
        raise HTTPException(404) from None
    except Unauthentic:
        raise HTTPException(401) from None
    except ValueError as error:
        raise HTTPException(400, fault_of(error, channel.settings)) from None
    except Exception as error:
        logger.warning(
            "channel %s could not verify a callback: %s", channel.name, fault_of(error, channel.settings)
        )
        raise HTTPException(500) from None


def _form_entries(body: bytes) -> dict[str, str]:
    try:
        return form_entries(body)
    except ValueError:
        raise HTTPException(400, "not a form in UTF-8") from None
