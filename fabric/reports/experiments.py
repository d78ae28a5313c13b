"""Each template variant and routing arm against the first of its experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

from reach_fabric.fabric.reports.intervals import Interval, Sample, difference, rate_of
from reach_fabric.fabric.reports.request import Request
from reach_fabric.fabric.reports.scan import Rows, Table, fetch, source
from reach_fabric.protocols.reports import Chart, Column, Kind

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_COLUMNS: dict[str, Kind] = {
    **dict.fromkeys(("split", "experiment", "variant"), "text"),
    **dict.fromkeys(("people", "sent", "hits"), "count"),
    **dict.fromkeys(("rate", "low", "high", "difference", "difference_low", "difference_high"), "rate"),
    "verdict": "text",
    "cost_per_send": "amount",
}
_SPLITS = {
    "template": (("template", "variant"), "template", "variant"),
    "routing": (("arm",), "split_part(arm, '/', 1)", "split_part(arm, '/', 2)"),
}
"""The columns of each, and in them the names of the experiment and of the variant."""


@dataclass(frozen=True)
class Experiments:
    order: Mapping[tuple[str, str], Sequence[str]]
    """The variants of each split and experiment, as the config lists them."""

    def columns(self, request: Request) -> tuple[Column, ...]:
        titles = {"hits": request.metric}
        return tuple(
            Column(name=name, title=titles.get(name, name.replace("_", " ")), kind=kind)
            for name, kind in _COLUMNS.items()
        )

    def chart(self, request: Request) -> Chart:
        return Chart(kind="intervals", x=("experiment", "variant"), y=("rate",), low="low", high="high")

    def table(self, db: "DuckDBPyConnection", request: Request) -> Table:
        rows: Rows = []
        for split in _SPLITS:
            found = fetch(db, _sql(split, request), request)
            for experiment, variants in groupby(found, key=lambda row: row["experiment"]):
                rows += self._compared(split, experiment, list(variants))
        return Table(rows[: request.limit], more=max(len(rows) - request.limit, 0))

    def _compared(self, split: str, experiment: str, variants: Rows) -> Rows:
        places = {name: place for place, name in enumerate(self.order.get((split, experiment), ()))}
        variants.sort(key=lambda row: places.get(row["variant"], len(places)))
        rates = [rate_of(Sample(*(row[field] for field in Sample._fields))) for row in variants]
        gaps = [None, *(difference(rate, rates[0]) for rate in rates[1:])]
        return [_row(split, *parts) for parts in zip(variants, rates, gaps, strict=True)]


def _row(split: str, found: dict[str, Any], rate: Interval, gap: Interval | None) -> dict[str, Any]:
    verdict = "baseline" if not gap else "higher" if gap.low > 0 else "lower" if gap.high < 0 else "unclear"
    counts = (found[name] for name in ("experiment", "variant", "people", "sends", "hits"))
    cells = split, *counts, *rate, *(gap or [None] * 3), verdict, round(found["costs"] / found["sends"], 9)
    return dict(zip(_COLUMNS, cells, strict=True))


def _sql(split: str, request: Request) -> str:
    """Erased people cannot be told apart, so each of their sends counts as a person."""
    columns, experiment, variant = _SPLITS[split]
    condition = f"kind = 'delivery' AND event IN ('sent', '{request.metric}') AND {columns[-1]} IS NOT NULL"
    keys = ", ".join(columns)
    return f"""
        WITH persons AS (
            SELECT {keys}, person IS NULL AS erased, count(*) AS events,
                sum((event = 'sent')::INTEGER)::BIGINT AS n, sum(cost) AS costs
            {source(request, condition)} GROUP BY {keys}, person
        ), tallies AS (
            SELECT {keys}, erased, n, events - n AS k, count(*) AS alike, sum(costs) AS costs
            FROM persons WHERE n > 0 GROUP BY ALL
        )
        SELECT {experiment} AS experiment, {variant} AS variant,
            sum(alike * if(erased, n, 1)) AS people, sum(alike * n) AS sends, sum(alike * k) AS hits,
            sum(alike * if(erased, n, n * n)) AS sends_squared,
            sum(alike * if(erased, k, k * k)) AS hits_squared,
            sum(alike * if(erased, k, n * k)) AS sends_by_hits, coalesce(sum(costs), 0) AS costs
        FROM tallies GROUP BY ALL ORDER BY 1, 2
    """
