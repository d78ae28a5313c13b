"""Task trees on one time axis, with what happened to each task. Only a bounded part of a tree is read."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from reach_fabric.fabric.client.explain import why_waiting
from reach_fabric.fabric.client.reports import DeliveryReport, report_on
from reach_fabric.fabric.client.views import event_of, status_of
from reach_fabric.fabric.routing.route import Route
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.glimpse import Fold, Glimpse, glimpse_of, offspring_of
from reach_fabric.protocols.address import is_for_people
from reach_fabric.protocols.delivery import Decision
from reach_fabric.protocols.errors import TaskGone
from reach_fabric.protocols.events import ENDED, Event, Status, TaskTree, instant

MOST_ROWS = 200
_MOST_SCANNED, _ARCHIVED_PAGE = 5000, 50
_LAST_PROGRESS, _MOST_NOTES, _SHOWN_WAITS = 5, 30, 3
_OUTCOMES = ("receipt", "failure")
_OWN_WAITS = ("signal:", "timer:", "rate:", "mail:")
"""Subtasks that stand for a wait of their parent."""


@dataclass(frozen=True)
class Note:
    at: datetime
    kind: Literal["progress", "retry", "handoff", "hold", "route", "receipt", "failure", "history"]
    text: str


@dataclass
class Row:
    status: Status
    notes: list[Note]
    left_out: int
    """How many of its events and notes are not among them."""
    subtasks: int
    children: list["Row"] = field(default_factory=list)
    folded: list[Fold] = field(default_factory=list)
    shown_to: int = 0
    """The place among its subtasks at which a further page starts."""

    @property
    def is_open(self) -> bool:
        return self.status.state not in ENDED

    @property
    def story(self) -> "list[Note | Row]":
        """Its notes and its subtasks, in the order of time."""
        # Within a millisecond, what a task says comes before its subtasks, and what came of them after.
        entries: list[Note | Row] = [note for note in self.notes if note.kind not in _OUTCOMES]
        entries += [*self.children, *(note for note in self.notes if note.kind in _OUTCOMES)]
        return sorted(
            entries, key=lambda entry: entry.at if isinstance(entry, Note) else entry.status.created_at
        )

    @property
    def why(self) -> str:
        status = self.status
        reasons = list(dict.fromkeys(why_waiting(status)))[:_SHOWN_WAITS]
        if self.notes and self.notes[-1].kind == "hold":
            reasons.insert(0, f"is on hold: {self.notes[-1].text}")
        if status.last_error:
            reasons.append(f"its last error was {status.last_error}")
        return "; ".join(reasons)

    def walk(self) -> Iterator["Row"]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class Timeline:
    rows: list[Row]
    start: datetime
    end: datetime
    """Open tasks may run on past it."""
    now: datetime

    def place(self, at: datetime) -> float:
        """In percent of the axis."""
        span = (self.end - self.start).total_seconds() or 1
        return round(min(max((at - self.start).total_seconds() / span, 0), 1) * 100, 2)

    def end_of(self, row: Row) -> datetime:
        return self.now if row.is_open else row.status.since

    @property
    def stuck(self) -> list[Row]:
        """The tasks that wait for anything but a subtask which is shown."""
        rows = {row.status.id: row for top in self.rows for row in top.walk()}
        return [
            row
            for row in rows.values()
            if any(wait.kind != "subtask" or wait.task_id not in rows for wait in row.status.waiting_for)
            and not row.status.address.startswith(_OWN_WAITS)
        ]


async def timeline_of(
    session: Session, task_ids: Sequence[str], first: int = 0, folds: bool = True
) -> Timeline:
    """`first` and `folds` apply to these tasks' own subtasks. Tasks that are gone are left out."""
    level = tops = await _rows(session, task_ids)
    room, scans = MOST_ROWS - len(tops), _MOST_SCANNED
    # Level by level, so that a tree too large to show loses its depths and not its later branches.
    while level:
        below: list[Row] = []
        for row in level:
            if row.subtasks and room > 0 and scans > 0:
                page = await offspring_of(session.store, row.status.id, first, folds)
                row.children = await _rows(session, page.shown, row)
                row.folded, row.shown_to = page.folded, page.next
                room, scans = room - len(page.shown), scans - (page.next - first)
                below += row.children
        level, first, folds = below, 0, True
    return _on_one_axis(tops, instant(await session.store.now()))


def archived_timeline(tree: TaskTree, first: int) -> Timeline:
    def row_of(tree: TaskTree) -> Row:
        notes = [Note(event.at, "history", event.text) for event in tree.milestones]
        kept = _thinned(notes)
        return Row(tree.status, kept, len(notes) - len(kept), len(tree.children))

    rows = [(row_of(tree), tree)]
    for row, branch in rows:
        if len(rows) < MOST_ROWS:
            shown = branch.children[first : first + _ARCHIVED_PAGE]
            row.children, row.shown_to, first = list(map(row_of, shown)), first + len(shown), 0
            rows += zip(row.children, shown, strict=True)
    return _on_one_axis([rows[0][0]], tree.status.since)


def _on_one_axis(tops: list[Row], now: datetime) -> Timeline:
    rows = [row for top in tops for row in top.walk()]
    moments = [at for row in rows for at in (row.status.created_at, *(note.at for note in row.notes))]
    moments += [row.status.since for row in rows if not row.is_open]
    start, end = min(moments, default=now), max(moments, default=now)
    if any(row.is_open for row in rows):
        # Hours of waiting since would squeeze all that happened into a point.
        end = max(min(now, end + (end - start) / 2), end) if end > start else now
    return Timeline(tops, start, end, now)


async def _rows(session: Session, task_ids: Iterable[str], parent: Row | None = None) -> list[Row]:
    # The router's sends have no story of their own: the message above them has it.
    is_routed = parent is not None and is_for_people(parent.status.address)
    return [row for row in await asyncio.gather(*(_row(session, id, is_routed) for id in task_ids)) if row]


async def _row(session: Session, task_id: str, is_routed: bool) -> Row | None:
    with suppress(TaskGone):
        (record, waits), glimpse = await asyncio.gather(
            session.store.describe(task_id), glimpse_of(session.store, task_id)
        )
        status = status_of(record, waits)
        is_message = is_for_people(status.first_address) and not is_routed
        notes = _notes(status, glimpse, await report_on(session, task_id) if is_message else None)
        kept = _thinned(notes)
        return Row(status, kept, glimpse.unread + len(notes) - len(kept), record.children)
    return None


def _notes(status: Status, glimpse: Glimpse, report: DeliveryReport | None) -> list[Note]:
    decisions = (report and report.decisions) or Route.read(glimpse.route).decisions()
    notes = [_decided(decision, status) for decision in decisions]
    # The router logs holds and failures as progress too, which outlasts its notes.
    reasons = tuple(f": {decision.reason}" for decision in decisions)
    events = (event_of(*logged) for logged in glimpse.log)
    notes += [_logged(e) for e in events if not (e.kind == "progress" and e.text.endswith(reasons))]
    if report:
        notes += _receipts(report, status)
    if status.state == "failed":
        notes.append(Note(status.since, "failure", f"{status.causes[0].reason}: {status.causes[0].message}"))
    return sorted(notes, key=lambda note: note.at)


def _logged(event: Event) -> Note:
    if event.kind == "retry":
        return Note(event.at, "retry", f"attempt {event.attempt}: {event.text}")
    if event.kind == "handoff":
        return Note(event.at, "handoff", f"from {event.agent} {event.text}")
    if is_for_people(event.agent) and event.text.startswith("held: "):
        return Note(event.at, "hold", event.text.removeprefix("held: "))
    return Note(event.at, "progress", event.text)


def _decided(decision: Decision, status: Status) -> Note:
    at, why = decision.at or status.created_at, f"{decision.reason} ({decision.rule})"
    if decision.outcome == "held":
        return Note(at, "hold", why)
    return Note(at, "route", f"{' '.join(filter(None, [decision.channel, decision.outcome]))}: {why}")


def _receipts(report: DeliveryReport, status: Status) -> list[Note]:
    reached = {
        f"sent on {report.channel}": report.sent_at,
        "delivered": report.delivered_at,
        "read": report.read_at,
    }
    notes = [Note(at, "receipt", text) for text, at in reached.items() if at]
    # Of these the store keeps no time.
    if notes and not status.causes and (report.error or report.status in ("clicked", "replied")):
        text = ": ".join(filter(None, [report.status.replace("_", " "), report.error]))
        notes.append(Note(max(note.at for note in notes), "receipt", text))
    return notes


def _thinned(notes: list[Note]) -> list[Note]:
    earlier = {id(note) for note in [note for note in notes if note.kind == "progress"][:-_LAST_PROGRESS]}
    notes = [note for note in notes if id(note) not in earlier]
    if len(notes) > _MOST_NOTES:
        del notes[_MOST_NOTES // 2 : -_MOST_NOTES // 2]
    return notes
