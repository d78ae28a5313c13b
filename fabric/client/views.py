"""Stored envelopes and records, as the results, events and statuses that users see."""

from typing import Any, TypeVar, cast

import pydantic_core

from reach_fabric.fabric.store.records import TaskRecord, WaitRecord
from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.envelope import Envelope, EventKind
from reach_fabric.protocols.errors import Cause, Rejected, TaskFailed
from reach_fabric.protocols.events import Event, Status, Wait, instant
from reach_fabric.protocols.identity import trace_id_of

R = TypeVar("R")


def result_of(outcome: Envelope, codec: Codec[R]) -> R:
    if outcome.causes:
        raise TaskFailed(outcome.causes)
    try:
        return codec.decode(outcome.body or "null")
    except Rejected as error:
        # After a handoff, the answer comes from an agent with a type of its own.
        raise TaskFailed(
            [Cause(outcome.id, outcome.sender or "its agent", "error", str(error), permanent=True)]
        ) from None


def event_of(cursor: int, envelope: Envelope) -> Event:
    data: Any = None if envelope.body is None else pydantic_core.from_json(envelope.body)
    text = envelope.text or ""
    if envelope.causes:
        cause = envelope.causes[0]
        text, data = cause.message, {"reason": cause.reason}
    if envelope.kind == "handoff":
        text, data = f"to {envelope.to}: {text}", {**data, "to": envelope.to}
    elif envelope.kind == "data" and isinstance(data, str):
        text = data
    kind, agent = cast(EventKind, envelope.kind), envelope.sender or ""
    return Event(
        kind, text, data, envelope.id, agent, envelope.attempt, envelope.run, instant(envelope.at), cursor
    )


def status_of(record: TaskRecord, waits: list[WaitRecord]) -> Status:
    conversation = record.conversation or record.root or record.id
    return Status(
        id=record.id,
        state="waiting" if record.state == "running" and waits else record.state,
        address=record.to,
        first_address=record.first or record.to,
        key=record.key,
        attempt=record.attempt,
        parent_id=record.parent,
        conversation=conversation,
        trace_id=trace_id_of(None if record.linked else record.trace, conversation),
        created_at=instant(record.created),
        started_at=instant(record.started or record.created) if record.run else None,
        since=instant(record.ended or record.since or record.created),
        deadline=instant(record.deadline) if record.deadline else None,
        waiting_for=[Wait(w.kind, w.address, w.task_id, instant(w.due) if w.due else None) for w in waits],
        last_error=record.causes[0].message if record.causes else record.error,
        causes=record.causes,
        under_review=record.review,
        spent=record.spent,
        owner=record.owner,
    )
