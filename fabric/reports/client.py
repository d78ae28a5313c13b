"""Answering a request for a report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from functools import partial
from typing import TYPE_CHECKING, Unpack

from reach_fabric.fabric.history.client import History
from reach_fabric.fabric.reports import measures
from reach_fabric.fabric.reports.experiments import Experiments
from reach_fabric.fabric.reports.grouped import Grouped
from reach_fabric.fabric.reports.person import Timeline
from reach_fabric.fabric.reports.request import Request, request_for
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.reports import Report, ReportQuery

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MAKERS: dict[str, Grouped | Timeline] = {
    "funnel": measures.FUNNEL,
    "failures": measures.FAILURES,
    "latency": measures.LATENCY,
    "tasks": measures.TASKS,
    "conversations": measures.CONVERSATIONS,
    "value": measures.VALUE,
    "person": Timeline(),
}


async def report(session: Session, name: str, /, **query: Unpack[ReportQuery]) -> Report:
    now = instant(await session.store.now())
    request = request_for(name, query, now, session.limits)
    # A late click outlives its send, and would count against no message.
    kept_from = datetime.combine(now - timedelta(seconds=session.settings.history.retention), time(), UTC)
    request = replace(request, since=min(max(request.since, kept_from), request.until))
    # What came of a message is in the files of later days, so no day after `since` is left out.
    return await History(session).read(partial(answer, request, session.settings), since=request.since.date())


def answer(request: Request, settings: Settings, db: "DuckDBPyConnection") -> Report:
    """It blocks."""
    offer = request.offer
    maker = _MAKERS.get(offer.name) or Experiments(_variants_in(settings))
    table = maker.table(db, request)
    return Report(
        name=offer.name,
        title=_title(request),
        since=request.since,
        until=request.until,
        columns=maker.columns(request),
        rows=table.rows,
        total=table.total,
        more=table.more,
        chart=maker.chart(request),
    )


def _variants_in(settings: Settings) -> Mapping[tuple[str, str], Sequence[str]]:
    order = {("template", name): list(template.experiment) for name, template in settings.templates.items()}
    if routing := settings.policy.experiment:
        order["routing", routing.name] = list(routing.arms)
    return order


def _title(request: Request) -> str:
    title = request.offer.title + (f" by {', '.join(request.by)}" if request.by else "")
    terms = {**request.filters, **({"metric": request.metric} if request.metric else {})}
    return f"{title} ({', '.join(f'{name}: {value}' for name, value in terms.items())})" if terms else title
