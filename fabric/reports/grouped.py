"""A report that is some measures for each group of rows, with their total."""

from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from reach_fabric.fabric.reports.request import Request
from reach_fabric.fabric.reports.scan import COHORT, Rows, Table, fetch, source
from reach_fabric.protocols.reports import PERIODS, Chart, Column, Kind

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_STEPS = {"day": timedelta(days=1), "hour": timedelta(hours=1)}
_GROUPS = {"cause": "failure"}


class Measure(NamedTuple):
    name: str
    kind: Kind
    sql: str
    """An aggregate of the tallies, or a formula of the measures before it."""
    title: str | None = None


@dataclass(frozen=True)
class Grouped:
    """Rows are first tallied by group and `facts`, which leaves the measures few rows to sift.

    A tally has `n`, its number of rows, and the `sums`.
    """

    condition: str
    facts: tuple[str, ...]
    measures: tuple[Measure, ...]
    charted: tuple[str, ...]
    rank: str
    sums: tuple[str, ...] = ()
    clock: str = COHORT

    def columns(self, request: Request) -> tuple[Column, ...]:
        groups = (
            Column(name=name, title=name, kind="time" if name in PERIODS else "text") for name in request.by
        )
        measures = (
            Column(name=m.name, title=m.title or m.name.replace("_", " "), kind=m.kind) for m in self.measures
        )
        return (*groups, *measures)

    def chart(self, request: Request) -> Chart:
        kind: Any = "lines" if request.by == (request.period,) else "bars"
        return Chart(kind=kind, x=request.by, y=self.charted)

    def table(self, db: "DuckDBPyConnection", request: Request) -> Table:
        total, *rows = fetch(db, self._sql(request), request)
        more = total["_rows"] - 1 - len(rows)
        names = [measure.name for measure in self.measures]
        rows = [{name: row[name] for name in (*request.by, *names)} for row in rows]
        if request.by == (request.period,) and not more:
            rows = self._without_gaps(rows, request)
        return Table(rows, {name: total[name] for name in names}, more)

    def _sql(self, request: Request) -> str:
        groups = ", ".join(f'"{name}"' for name in request.by)
        keys = [f'{self._expression(name)} AS "{name}"' for name in request.by]
        measures = ", ".join(f'{measure.sql} AS "{measure.name}"' for measure in self.measures)
        order = f'"{request.period}", ' if request.period else ""
        return f"""
            WITH tallies AS (
                SELECT {", ".join([*keys, *self.facts, "count(*) AS n", *self.sums])}
                {source(request, self.condition, self.clock)} GROUP BY ALL
            ), measured AS (
                SELECT grouping({groups}) AS _is_total, {groups}, {measures}
                FROM tallies GROUP BY GROUPING SETS (({groups}), ())
            )
            SELECT *, count(*) OVER () AS _rows FROM measured
            ORDER BY _is_total DESC, {order}{self.rank} DESC, {groups} LIMIT {request.limit + 1}
        """

    def _expression(self, group: str) -> str:
        return (
            f"date_trunc('{group}', {self.clock})" if group in PERIODS else f'"{_GROUPS.get(group, group)}"'
        )

    def _without_gaps(self, rows: Rows, request: Request) -> Rows:
        """A line must fall to zero on a day with nothing."""
        (period,) = request.by
        known, step = {row[period]: row for row in rows}, _STEPS[period]
        steps = (rows[-1][period] - rows[0][period]) // step + 1 if rows else 0
        if steps > request.limit:
            return rows
        nothing = {measure.name: 0 if measure.kind == "count" else None for measure in self.measures}
        moments = (rows[0][period] + place * step for place in range(steps))
        return [known.get(moment) or {period: moment, **nothing} for moment in moments]
