"""The console's routes. Only a POST changes anything, and the gateway refuses one from another origin."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from reach_fabric.adapters.console.pages import campaigns, overview, people, questions, reports, tasks
from reach_fabric.adapters.console.visit import HOME, Visit, page
from reach_fabric.adapters.gateway.door import Door, Gateway, caller_of
from reach_fabric.adapters.gateway.login import SIGN_IN_PAGE
from reach_fabric.protocols.errors import ConfigError, ReachError, Rejected, TaskGone

Page = Callable[[Visit], Awaitable[Response]]


@asynccontextmanager
async def open_door(gateway: Gateway) -> AsyncIterator[Door]:
    routes: list[tuple[str, str, Page]] = [
        ("GET", "", overview.Overview().show),
        ("GET", "/tasks", tasks.search),
        ("GET", "/tasks/{id}", tasks.show),
        ("POST", "/tasks/{id}/{action}", tasks.act),
        ("GET", "/conversation", tasks.conversation),
        ("GET", "/review", questions.review),
        ("GET", "/questions", questions.show),
        ("POST", "/questions", questions.answer),
        ("GET", "/people", people.show),
        ("GET", "/campaigns", campaigns.show),
        ("POST", "/campaigns/{id}/{action}", campaigns.act),
        ("GET", "/reports", reports.show),
        ("GET", "/{rest:path}", _missing),
    ]
    router = APIRouter(include_in_schema=False)
    router.add_api_route("/", _to_home)
    router.add_api_route(f"{HOME}/", _to_home)
    router.add_api_route(SIGN_IN_PAGE, _sign_in)
    for method, path, serve in routes:
        router.add_api_route(HOME + path, _for_operators(gateway, serve), methods=[method])
    yield Door(router, public=[SIGN_IN_PAGE])


async def _to_home() -> Response:
    return RedirectResponse(HOME, 303)


async def _sign_in(request: Request) -> Response:
    given = request.query_params
    problem = "That token is not valid." if "failed" in given else ""
    return page("sign_in", problem=problem, next=given.get("next", HOME))


async def _missing(visit: Visit) -> Response:
    return _trouble(visit, 404, "No such page", "")


def _for_operators(gateway: Gateway, serve: Page) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        caller = caller_of(request)
        if not caller.is_operator:
            return page(
                "sign_in", 403, next=HOME, problem="The console needs a token with the operator scope."
            )
        visit = Visit(request, gateway, caller)
        try:
            return await serve(visit)
        except TaskGone as gone:
            return _trouble(visit, 404, "Not stored", str(gone))
        except (Rejected, ConfigError) as refusal:
            return _trouble(visit, 400, "That could not be done", str(refusal))
        except ReachError as error:
            return _trouble(visit, 503, "Please try again", str(error))

    return respond


def _trouble(visit: Visit, status: int, title: str, message: str) -> Response:
    """It asks nothing of Redis, which may be the trouble."""
    return visit.render("trouble", status, title=title, message=message)
