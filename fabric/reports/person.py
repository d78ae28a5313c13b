"""All that happened between the app and one person."""

from typing import TYPE_CHECKING

from reach_fabric.fabric.reports.request import Request
from reach_fabric.fabric.reports.scan import Table, fetch, source
from reach_fabric.protocols.reports import Column, Kind

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_COLUMNS: dict[str, Kind] = {
    "time": "time",
    **dict.fromkeys(
        ("event", "channel", "template", "variant", "action", "agent", "campaign", "failure"), "text"
    ),
    "value": "amount",
    "task_id": "text",
}
_NEVER_SENT = "kind = 'task' AND address = 'person:' AND status NOT IN ('done', 'failed')"
_ORDER = ["sent", "delivered", "opened", "clicked", "turn", "replied"]
"""Of events at the same instant."""


class Timeline:
    def columns(self, request: Request) -> tuple[Column, ...]:
        return tuple(
            Column(name=name, title=name.removesuffix("_id"), kind=kind) for name, kind in _COLUMNS.items()
        )

    def chart(self, request: Request) -> None:
        return None

    def table(self, db: "DuckDBPyConnection", request: Request) -> Table:
        cells = {
            **{name: f'"{name}"' for name in _COLUMNS},
            "event": "if(kind = 'task', status, event) AS event",
        }
        sql = f"""
            SELECT {", ".join(cells.values())}, count(*) OVER () AS _rows
            {source(request, f"kind <> 'task' OR {_NEVER_SENT}", "time")}
            ORDER BY time DESC, list_position({_ORDER}, event) DESC NULLS FIRST, kind, task_id, event
            LIMIT {request.limit}
        """
        rows = fetch(db, sql, request)
        more = rows[0]["_rows"] - len(rows) if rows else 0
        return Table([{name: row[name] for name in _COLUMNS} for row in rows], more=more)
