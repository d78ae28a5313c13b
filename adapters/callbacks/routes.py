"""What the callback server answers: the page behind a link, and each channel's endpoint."""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

from reach_fabric.adapters.callbacks.page import HEADERS, form_page, given_in, notice_page
from reach_fabric.fabric.delivery.receipts import record_receipt
from reach_fabric.fabric.replies.answering import Answering, Closed, Results
from reach_fabric.fabric.replies.intake import Intake
from reach_fabric.fabric.replies.links import LINK_PATH
from reach_fabric.fabric.replies.shapes import Unfitting
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.channel import Channel, Receipt, excerpt
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.inbound import Callback, Unauthentic

logger = logging.getLogger("reach_fabric")

LARGEST_BODY = 1_000_000
PATIENCE = 15
"""Seconds for a whole request. A provider that is told to try again later is not heard twice."""
_MOST_FIELDS = 1000


def build_app(session: Session, channels: Mapping[str, Channel[Any]], results: Results) -> FastAPI:
    # A link's path is its secret, and FastAPI's own telemetry would record it.
    untraced: Any = {"exclude": lambda _: True, "tracing": False, "metrics": False, "logs": False}
    app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=untraced)
    routes, router = _Routes(session, channels, results), APIRouter()
    router.add_api_route(LINK_PATH + "{token}", _in_time(routes.link), methods=["GET", "HEAD", "POST"])
    router.add_api_route("/channels/{name}", _in_time(routes.channel), methods=["POST"])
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
        self._session, self._channels = session, channels
        self._answering, self._intake = Answering(session, results), Intake(session, results)

    async def link(self, request: Request) -> Response:
        # Mail clients take the full stop after a link for a part of it.
        token = request.path_params["token"].rstrip(".,)>").lower()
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
                by = record.to.removeprefix(PERSON) if record.to.startswith(PERSON) else None
                await self._answering.accept(record, given_in(form, entered), by, channel)
            except Unfitting as problem:
                return _page(form_page(form, proof, entered, str(problem)), 422)
        except Closed as closed:
            return _page(notice_page("Nothing to answer", str(closed)), 410)
        return _page(notice_page("Thank you", "Your answer was received."))

    async def channel(self, request: Request) -> Response:
        name = request.path_params["name"]
        if (channel := self._channels.get(name)) is None:
            raise HTTPException(404)
        url = f"{self._session.settings.callbacks.public_url}/channels/{name}"
        query = request.scope["query_string"].decode("latin-1")
        callback = Callback(
            dict(request.headers), await _body_of(request), f"{url}?{query}" if query else url
        )
        try:
            items = await channel.receive(callback)
        except NotImplementedError:
            raise HTTPException(404) from None
        except Unauthentic:
            raise HTTPException(401) from None
        except ValueError as error:
            raise HTTPException(400, excerpt(str(error), channel.settings)) from None
        except Exception as error:
            # Its traceback could quote a secret.
            fault = excerpt(f"{type(error).__name__}: {error}", channel.settings)
            logger.warning("channel %s could not read a callback: %s", name, fault)
            raise HTTPException(500) from None
        for item in items:
            if isinstance(item, Receipt):
                await record_receipt(self._session, name, item)
            else:
                await self._intake.take(name, item)
        # Some providers show a response's body to the person, or act on it.
        return Response(status_code=204)


def _form_entries(body: bytes) -> dict[str, str]:
    try:
        return dict(parse_qsl(body.decode(), errors="strict", max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise HTTPException(400, "not a form in UTF-8") from None
