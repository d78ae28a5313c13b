"""Events for tasks that Redis has trimmed. Their labels and earlier events come from the files.

This follows the rules of the store's funnel.lua, which serves the tasks that are still there.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from reach_fabric.adapters.history.convert import timed
from reach_fabric.fabric.history.archive import fetch_rows
from reach_fabric.fabric.history.rows import DAY, LABELS, Row
from reach_fabric.fabric.store.archive import Logged
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.events import instant

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Source = Callable[[date, date], str]
"""A query for the rows of these days."""

_WINDOWS = 2, 8, 32, 90
"""Days. Most late events are for recent messages, so older files are read only for what is still missing."""
_LOOK_BACK = {"turn": 7, "unsubscribed": 30}
_IMPLIED = {"opened": "delivered", "clicked": "opened", "replied": "opened", "turn": "replied"}
_RECORDED_AS = ("opened", "clicked", "replied", "resolved")
_STRENGTH = {"failed": 2, "delivered": 4, "opened": 8, "unsubscribed": 16, "clicked": 32, "replied": 64}


def late_rows(db: "DuckDBPyConnection", source: Source, entries: Sequence[Logged]) -> list[Row]:
    today = instant(max(entry.at for entry in entries)).date()
    entries = list(_with_messages(db, source, entries))
    known, rows = _rows_by_task(db, source, {entry.id for entry in entries}, today), []
    for entry in entries:
        of_task = known[entry.id]
        before = len(of_task)
        (_add_record if entry.record else _add_event)(of_task, entry)
        rows += of_task[before:]
    return rows


def for_listeners(row: Row) -> dict[str, Any]:
    task = {"id": row.task_id, "via": row.is_reply and row.channel} | {
        name: getattr(row, name) for name in LABELS
    }
    event = {"name": row.event, "message": row.message_id, "person": row.person, "channel": row.channel}
    event |= {"at": row.time, "sent_at": row.sent_at, "late": True, "task": _given(task)}  # type: ignore[dict-item]
    return _given(event)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _with_messages(db: "DuckDBPyConnection", source: Source, entries: Sequence[Logged]) -> Iterator[Logged]:
    """What a person did is put down to their latest message. With none, it is no event."""
    sends = defaultdict(list)
    if unplaced := [entry for entry in entries if not entry.id]:
        since = min(entry.at - _LOOK_BACK[entry.event or ""] * DAY for entry in unplaced)
        query = f"""FROM ({source(instant(since).date(), date.max)})
            WHERE kind = 'delivery' AND event = 'sent' AND person IN (SELECT unnest(?::VARCHAR[]))"""
        for row in fetch_rows(db, query, [[entry.to.removeprefix(PERSON) for entry in unplaced]]):
            sends[f"{PERSON}{row.person}"].append(row)
    for entry in entries:
        if entry.id:
            yield entry
        elif fitting := [send for send in sends[entry.to] if _fits(send, entry)]:
            send = max(fitting, key=lambda send: send.time)
            yield replace(entry, id=send.task_id, message=send.message_id, channel=send.channel)


def _fits(send: Row, entry: Logged) -> bool:
    is_in_time = 0 <= entry.at - send.time < _LOOK_BACK[entry.event or ""] * DAY
    return (
        is_in_time and entry.channel in (None, send.channel) and not (send.is_reply and entry.event == "turn")
    )


def _rows_by_task(
    db: "DuckDBPyConnection", source: Source, ids: set[str], today: date
) -> dict[str, list[Row]]:
    found, until = defaultdict(list), date.max
    for days in _WINDOWS:
        if not ids:
            break
        since = today - timedelta(days - 1)
        query = f"FROM ({source(since, until)}) WHERE task_id IN (SELECT unnest(?::VARCHAR[]))"
        for row in fetch_rows(db, query, [list(ids)]):
            found[row.task_id].append(row)
            if row.created_at and instant(row.created_at).date() >= since:
                ids.discard(row.task_id)
        until = since - timedelta(1)
    return found


def _like(model: Row, kind: Any, event: str, at: int) -> Row:
    own = dict.fromkeys(["started_at", "status", "failure", "attempts", "cost", "value", "record_id"])
    return timed(replace(model, time=at, kind=kind, event=event, **own))


def _tell(rows: list[Row], message: Row, event: str, entry: Logged) -> None:
    told = {row.event for row in _events_of(rows, message)}
    is_overtaken = event == "failed" and "delivered" in told
    if is_overtaken or (event in told and event != "turn"):
        return
    if message.channel and event in _IMPLIED:
        _tell(rows, message, _IMPLIED[event], entry)
    rows.append(replace(_like(message, "delivery", event, entry.at), failure=entry.setback))


def _events_of(rows: list[Row], message: Row) -> Iterator[Row]:
    wanted = "delivery", message.message_id, message.channel
    return (row for row in rows if (row.kind, row.message_id, row.channel) == wanted)


def _sends(rows: list[Row]) -> list[Row]:
    return [row for row in rows if (row.kind, row.event) == ("delivery", "sent")]


def _add_event(rows: list[Row], entry: Logged) -> None:
    for send in _sends(rows):
        if (send.message_id, send.channel) == (entry.message, entry.channel):
            _tell(rows, send, entry.event or "", entry)


def _add_record(rows: list[Row], entry: Logged) -> None:
    """The value of a task that cannot be found still counts, with no labels."""
    name = entry.event or ""
    if any(row.record_id == entry.record for row in rows):
        return
    model = Row(entry.at, "record", name, entry.id)
    if sends := _sends(rows):
        model = max(
            sends, key=lambda s: (sum(_STRENGTH.get(row.event, 0) for row in _events_of(rows, s)), s.time)
        )
    elif ends := [row for row in rows if row.kind == "task"]:
        is_message = ends[0].address == PERSON
        model = replace(ends[0], message_id=entry.id, channel=None) if is_message else ends[0]
    if model.message_id:
        _tell(rows, model, name if name in _RECORDED_AS else "converted", entry)
    rows.append(replace(_like(model, "record", name, entry.at), value=entry.value, record_id=entry.record))
