"""The FastAPI app behind the login: every door's routes, health, and errors as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from reach_fabric.adapters.gateway import dry_run, inbox, operations, people, tasks
from reach_fabric.adapters.gateway.answers import (
    INTERNAL,
    JSON,
    ErrorAnswer,
    Refusal,
    encode,
    error_response,
    json_response,
)
from reach_fabric.adapters.gateway.callers import Callers
from reach_fabric.adapters.gateway.door import Door, Gateway
from reach_fabric.adapters.gateway.login import SESSION_PATH
from reach_fabric.adapters.gateway.schema import describe, returns
from reach_fabric.adapters.gateway.sign_in import session_router
from reach_fabric.protocols.errors import ReachError

HEALTH_PATHS = "/healthz", "/readyz"

_CODES = {404: "not_found", 405: "method_not_allowed"}


@dataclass(frozen=True)
class Alive:
    ok: bool


def build_api(gateway: Gateway, callers: Callers, doors: Sequence[Door]) -> FastAPI:
    app = FastAPI(
        title=f"Reach Fabric: {gateway.session.store.app}",
        version="1",
        openapi_url=None,
        redirect_slashes=False,
        # A server's span would hold its URL, and split each conversation's trace.
        telemetry={
            "tracing": False,
            "metrics": False,
            "logs": False,
            "operation_spans": False,
            "auto_configure": False,
        },
        generate_unique_id_function=lambda route: route.name,
    )
    for kind in (ReachError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _answer_error)
    # uvicorn logs what gets this far.
    app.add_exception_handler(Exception, lambda *_: json_response(ErrorAnswer(INTERNAL), 500))

    @app.get("/healthz", tags=["health"], responses=returns(Alive))
    async def live() -> Response:
        """Whether the gateway answers."""
        return json_response(Alive(True))

    @app.get("/readyz", tags=["health"], responses=returns(Alive, 200, 503))
    async def ready() -> Response:
        """Whether Redis answers too, so that tasks can be accepted."""
        is_ready = await gateway.session.store.link.answers()
        return json_response(Alive(is_ready), 200 if is_ready else 503)

    @cache
    def document() -> bytes:
        return encode(describe(app, {("post", SESSION_PATH), *(("get", path) for path in HEALTH_PATHS)}))

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return Response(document(), media_type=JSON)

    own = (
        tasks.router,
        dry_run.router,
        people.router,
        inbox.router,
        operations.router,
        session_router(gateway, callers),
    )
    for router in (*own, *(door.router for door in doors)):
        app.include_router(router)
    return app


async def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = _CODES.get(error.status_code, "rejected")
        error = Refusal(error.status_code, code, str(error.detail), error.headers)
    elif isinstance(error, RequestValidationError) and isinstance(error.body, bytes):
        error = Refusal(415, "not_json", f"send JSON, with the header `Content-Type: {JSON}`")
    elif isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:5])
        error = Refusal(422, "invalid", "; ".join(problems))
    return error_response(error)
