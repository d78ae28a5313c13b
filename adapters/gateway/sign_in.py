"""A browser's sign-in: it trades a token for a cookie that scripts cannot read."""

import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.responses import RedirectResponse

from reach_fabric.adapters.gateway.answers import JSON, json_response
from reach_fabric.adapters.gateway.callers import Callers
from reach_fabric.adapters.gateway.door import Gateway, caller_of
from reach_fabric.adapters.gateway.login import SESSION_PATH, SIGN_IN_PAGE, cookie_name, unauthorized
from reach_fabric.adapters.gateway.schema import returns, takes
from reach_fabric.adapters.gateway.tokens import SIGN_IN_SECONDS, Tokens, hash_of

_OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")


class SignIn(BaseModel):
    token: str


@dataclass(frozen=True)
class Identity:
    name: str
    scopes: tuple[str, ...]


def session_router(gateway: Gateway, callers: Callers) -> APIRouter:
    router, tokens, cookie = APIRouter(tags=["access"]), Tokens(gateway.session), cookie_name(gateway)

    @router.post(SESSION_PATH, responses=returns(Identity), openapi_extra=takes(SignIn, JSON))
    async def sign_in(request: Request) -> Response:
        """Trade a token for a cookie. Posted as a form, it redirects to the form's `next`."""
        body, token = await request.body(), ""
        form = dict(parse_qsl(body.decode("latin-1")))
        with suppress(ValidationError):
            token, form = SignIn.model_validate_json(body).token, {}
        hashed = hash_of(form.get("token", token).strip().encode())
        grant, target = await tokens.find(hashed), form.get("next", "")
        goes_on = {"next": target} if _OWN_PATH.fullmatch(target) else {}
        if not (grant and (secret := await tokens.sign_in(hashed))):
            if "token" in form:
                return RedirectResponse(f"{SIGN_IN_PAGE}?{urlencode({'failed': 1, **goes_on})}", 303)
            raise unauthorized("the token is not valid: it is mistyped, revoked or expired")
        response = json_response(Identity(grant.name, grant.scopes))
        if form:
            response = RedirectResponse(goes_on.get("next", "/console"), 303)
        is_secure = request.headers.get("origin", gateway.settings.url).startswith("https:")
        response.set_cookie(
            cookie, secret, SIGN_IN_SECONDS, secure=is_secure, httponly=True, samesite="strict"
        )
        return response

    @router.get(SESSION_PATH, responses=returns(Identity))
    async def identify(request: Request) -> Response:
        """The token's name and scopes."""
        grant = caller_of(request).grant
        return json_response(Identity(grant.name, grant.scopes))

    @router.delete(SESSION_PATH, status_code=204)
    async def sign_out(request: Request) -> Response:
        """End the cookie's sign-in. Its token stays valid."""
        hashed = hash_of(request.cookies.get(cookie, "").encode())
        await tokens.sign_out(hashed)
        callers.distrust(hashed)
        response = Response(status_code=204)
        response.delete_cookie(cookie, httponly=True, samesite="strict")
        return response

    return router
