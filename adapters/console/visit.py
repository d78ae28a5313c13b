"""One operator's request, and the page that answers it."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from reach_fabric.adapters.callbacks.page import answer_forms, form_entries, source_hash
from reach_fabric.adapters.console.formats import FILTERS
from reach_fabric.adapters.gateway.caller import Caller
from reach_fabric.adapters.gateway.door import Gateway
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.questions import Questions
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import instant

HOME = "/console"
PAGE_SIZE = 25

# A link names one of these, so that nobody can make a link that puts words of their own on a page.
_DONE = {
    "answer": "The answer was given.",
    "replay": "The task runs again.",
    "discard": "The failure was discarded.",
    "cancel": "It was cancelled.",
    "pause": "The campaign is paused.",
    "resume": "The campaign goes on.",
    "nothing": "Nothing was changed: it had already moved on.",
}


@cache
def _site() -> tuple[Environment, dict[str, str]]:
    """The style and the script are inline, so that no file is served without a token."""
    style, script = (
        (files(__package__) / "assets" / name).read_text("utf-8") for name in ("console.css", "live.js")
    )
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(FILTERS)
    templates.globals.update(
        style=Markup(style), script=Markup(script), answer_forms=answer_forms, page_size=PAGE_SIZE
    )
    policy = (
        f"default-src 'none'; style-src {source_hash(style)}; script-src {source_hash(script)}; "
        "img-src data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    )
    return templates, {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-store",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }


def page(template: str, status: int = 200, /, **values: Any) -> Response:
    templates, headers = _site()
    html = templates.get_template(f"{template}.html").render(values)
    return HTMLResponse(html.encode(errors="backslashreplace"), status, headers)


@dataclass(frozen=True)
class Visit:
    request: Request
    gateway: Gateway
    caller: Caller

    @property
    def fabric(self) -> Fabric:
        return self.caller.fabric

    @property
    def session(self) -> Session:
        return self.gateway.session

    def given(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def place(self, name: str = "skip") -> int:
        """Where in a list the page starts."""
        typed = self.given(name) or "0"
        if not (typed.isascii() and typed.isdigit() and len(typed) < 12):
            raise Rejected(f"{name} must be a whole number, 0 or more")
        return int(typed)

    def link(self, **changes: object) -> str:
        """To this page, with its query changed. None takes a parameter out."""
        query = {**self.request.query_params, "done": None, **changes}
        kept = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return self.request.url.path + (kept and f"?{kept}")

    async def entries(self) -> dict[str, str]:
        try:
            return form_entries(await self.request.body())
        except ValueError:
            raise Rejected("the body is not a form in UTF-8") from None

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        usual = {"visit": self, "counts": {}, "done": _DONE.get(self.given("done"))}
        return page(template, status, **usual | values)

    async def show(self, template: str, status: int = 200, /, **values: Any) -> Response:
        store = self.session.store
        overview = values.pop("overview", None) or await self.fabric.overview()
        asked, handed = await Questions(store).counts()
        counts = {"review": overview.review + handed, "questions": asked, "handed": handed}
        return self.render(
            template, status, now=instant(await store.now()), overview=overview, counts=counts, **values
        )

    async def go_back(self, done: str) -> Response:
        """To the page whose form was posted, which is one of the console's whatever the form says."""
        path, _, query = (await self.entries()).get("back", "").partition("?")
        if not path.startswith(f"{HOME}/"):
            path, query = HOME, ""
        return RedirectResponse(f"{path}?{urlencode([*parse_qsl(query), ('done', done)])}", 303)
