"""The tree of a task that Redis has trimmed, as far as its rows tell."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any, cast

from reach_fabric.fabric.history.archive import fetch_rows
from reach_fabric.fabric.history.client import read_files
from reach_fabric.fabric.history.rows import Row
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.archive import progress_of
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.errors import Cause, TaskGone
from reach_fabric.protocols.events import Event, Status, TaskTree, instant

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NO_TEXT = "the history keeps no error's text"


async def archived_tree(session: Session, task_id: str) -> TaskTree:
    """Its milestones are earlier ends, delivery events and records. Raises `TaskGone`."""

    def fetch(db: "DuckDBPyConnection") -> list[Row]:
        root = db.execute(
            "SELECT root_id FROM history WHERE task_id = ? AND kind = 'task' LIMIT 1", [task_id]
        )
        found = root.fetchone()
        return fetch_rows(db, "FROM history WHERE root_id = ?", list(found)) if found else []

    rows_of, children = defaultdict(list), defaultdict[str | None, dict[str, None]](dict)
    is_kept = (await progress_of(session.store)).series
    for row in sorted(await read_files(session, fetch) if is_kept else [], key=lambda row: row.time):
        rows_of[row.task_id].append(row)
        if row.kind == "task":
            children[row.parent_id][row.task_id] = None

    def tree_of(task_id: str) -> TaskTree:
        rows = rows_of[task_id]
        ends = [row for row in rows if row.kind == "task"]
        milestones = [_event(row) for row in rows if row is not ends[-1]]
        return TaskTree(
            _status(ends[-1], sum(end.cost or 0 for end in ends)),
            milestones,
            list(map(tree_of, children[task_id])),
        )

    if task_id not in rows_of:
        raise TaskGone(task_id)
    return tree_of(task_id)


def _status(end: Row, spent: float) -> Status:
    address = PERSON + (end.person or "") if end.address == PERSON else end.address or ""
    causes = [Cause(end.task_id, address, cast(Any, end.failure), _NO_TEXT)] if end.failure else []
    return Status(
        id=end.task_id,
        state=cast(Any, end.event),
        address=address,
        first_address=address,
        key=None,
        attempt=end.attempts or 1,
        parent_id=end.parent_id,
        conversation=end.root_id or end.task_id,
        trace_id=end.trace_id or "",
        created_at=instant(end.created_at or end.time),
        started_at=instant(end.started_at) if end.started_at else None,
        since=instant(end.time),
        deadline=None,
        waiting_for=[],
        last_error=end.failure,
        causes=causes,
        under_review=False,
        spent=spent,
    )


def _event(row: Row) -> Event:
    words = [
        f"recorded {row.event}" if row.kind == "record" else row.event,
        row.kind == "delivery" and row.channel and f"on {row.channel}",
        row.failure and f"({row.failure})",
        row.value is not None and f"worth {row.value:g}",
        row.kind == "task" and "and started again",
    ]
    text = " ".join(word for word in words if word)
    return Event(
        "progress", text, None, row.task_id, row.agent or "", row.attempts or 1, 0, instant(row.time), 0
    )
