"""The gateway's routes for reports."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from reach_fabric.adapters.gateway.answers import Refusal, json_response
from reach_fabric.adapters.gateway.door import Door, Gateway, caller_of, needs
from reach_fabric.adapters.gateway.schema import returns
from reach_fabric.fabric.reports.cells import to_csv
from reach_fabric.fabric.reports.client import report
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.reports import MOST_ROWS, REPORTS, Offer, Report
from reach_fabric.protocols.wording import clip, suggest

_AT_ONCE = 2
"""Each uses every core."""
_MOMENT = "A span such as 24h or 7d, today, yesterday, a date, or an ISO 8601 time."


@dataclass(frozen=True)
class Offers:
    reports: list[Offer]


class Asked(BaseModel, extra="forbid"):
    by: list[str] = Field(default=[], description="What to group by, also with commas.")
    since: str | None = Field(default=None, description=f"{_MOMENT} The default is 30d.")
    until: str | None = Field(default=None, description=f"{_MOMENT} A date is included.")
    channel: str | None = None
    template: str | None = None
    variant: str | None = None
    campaign: str | None = None
    agent: str | None = None
    action: str | None = None
    intent: str | None = None
    arm: str | None = None
    person: str | None = Field(default=None, description="It needs the scope `people` too.")
    metric: str | None = Field(default=None, description="What experiments compare.")
    limit: int | None = Field(default=None, ge=1, le=MOST_ROWS)
    format: Literal["json", "csv"] = "json"


@asynccontextmanager
async def open_door(gateway: Gateway) -> AsyncIterator[Door]:
    router = APIRouter(prefix="/v1/reports", tags=["reports"], dependencies=[needs("reports")])
    turns = asyncio.Semaphore(_AT_ONCE)

    @router.get("", responses=returns(Offers))
    async def list_reports() -> Response:
        """The reports, and what each can be asked."""
        return json_response(Offers(list(REPORTS.values())))

    @router.get("/{name}", responses=_answers())
    async def get_report(request: Request, name: str, asked: Annotated[Asked, Query()]) -> Response:
        """A report over everybody's tasks. As CSV, `Reach-More-Rows` counts the rows past the limit."""
        if name not in REPORTS:
            raise Refusal(404, "unknown", f"there is no report {clip(name, 60)!r}. {suggest(name, REPORTS)}")
        if asked.person:
            caller_of(request).require("people")
        query = asked.model_dump(exclude={"format"}, exclude_defaults=True)
        if asked.format == "csv":
            query.setdefault("limit", MOST_ROWS)
        try:
            async with turns:
                found = await report(gateway.session, name, **query)
        except ConfigError as error:
            raise Refusal(409, "no_history", str(error)) from None
        return json_response(found) if asked.format == "json" else await asyncio.to_thread(_download, found)

    yield Door(router)


def _answers() -> dict[int | str, dict[str, Any]]:
    answers = returns(Report)
    answers[200]["content"]["text/csv"] = {"schema": {"type": "string"}}
    return answers


def _download(found: Report) -> Response:
    headers = {
        "content-disposition": f'attachment; filename="{found.name}.csv"',
        "cache-control": "no-store",
        "x-content-type-options": "nosniff",
        "reach-more-rows": str(found.more),
    }
    return Response(to_csv(found), headers=headers, media_type="text/csv")
