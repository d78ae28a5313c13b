"""The reports, each with its chart."""

from typing import Any
from urllib.parse import urlencode

from fastapi import Response

from reach_fabric.adapters.console.charts import drawing_of
from reach_fabric.adapters.console.visit import Visit
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.reports import MOST_ROWS, REPORTS
from reach_fabric.protocols.wording import suggest


async def show(visit: Visit) -> Response:
    name = visit.given("report") or next(iter(REPORTS))
    if (offer := REPORTS.get(name)) is None:
        raise Rejected(f"there is no report {name!r}. {suggest(name, REPORTS)}")
    parts = "by", "since", "until", "metric", *offer.filters
    query: dict[str, Any] = {part: given for part in parts if (given := visit.given(part))}
    found, problem = None, ""
    if query.keys() >= set(offer.needs):
        try:
            found = await visit.fabric.report(name, **query)
        except (Rejected, ConfigError) as refusal:
            problem = str(refusal)
    return await visit.show(
        "reports",
        400 if problem else 200,
        offers=REPORTS.values(),
        offer=offer,
        query=query,
        report=found,
        drawing=found and drawing_of(found),
        problem=problem,
        archive=await visit.fabric.history.status(),
        download=f"/v1/reports/{name}?" + urlencode({**query, "limit": MOST_ROWS, "format": "csv"}),
    )
