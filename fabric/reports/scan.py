"""The part of the history that a request is about. What a caller typed reaches SQL only as a parameter."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

from reach_fabric.fabric.history.archive import fetch_dicts
from reach_fabric.fabric.reports.request import Request

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

COHORT = "coalesce(sent_at, time)"
"""What comes of a message counts at the time of its send, so that a rate is of the same messages."""

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Table:
    rows: Rows
    total: dict[str, Any] | None = None
    more: int = 0


def source(request: Request, condition: str, clock: str = COHORT) -> str:
    """The FROM and WHERE of a query."""
    filters = "".join(f' AND "{name}" = ${name}' for name in request.filters)
    return f"FROM history WHERE {clock} >= $since AND {clock} < $until AND ({condition}){filters}"


def fetch(db: "DuckDBPyConnection", sql: str, request: Request) -> Rows:
    span = {"since": request.since.replace(tzinfo=None), "until": request.until.replace(tzinfo=None)}
    rows = fetch_dicts(db, sql, {**span, **request.filters})
    return [{name: _in_utc(cell) for name, cell in row.items()} for row in rows]


def _in_utc(cell: Any) -> Any:
    if not isinstance(cell, date):
        return cell
    return (
        cell.replace(tzinfo=UTC)
        if isinstance(cell, datetime)
        else datetime(*cell.timetuple()[:3], tzinfo=UTC)
    )
