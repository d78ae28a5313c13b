"""What Redis holds, as rows. Pure, and run for every task, so it is written for speed."""

from contextlib import suppress

import msgspec

from reach_fabric.fabric.history.rows import Row
from reach_fabric.fabric.store.archive import End, Entry, Logged
from reach_fabric.protocols.address import CHANNEL, PERSON
from reach_fabric.protocols.identity import trace_id_of

_UNSENT = frozenset({"dropped", "duplicate", "merged", "superseded"})


class _Result(msgspec.Struct):
    status: str | None = None
    channel: str | None = None


def _row(entry: Entry, time: int, event: str) -> Row:
    task_id, to, sender = entry.id, entry.to, entry.sender
    root = entry.root or task_id
    trace_id = trace_id_of(None if entry.linked else entry.trace, entry.conversation or root)
    row = Row(time, "task", event, task_id, entry.parent, root, trace_id, None, to, to)
    row.created_at = entry.created
    if sender and sender.startswith(PERSON):
        person, _, channel = sender[len(PERSON) :].partition("/")
        row.person, row.channel = person or None, channel or None
    if ":" in to:
        _add_what_messages_have(row, entry)
    return row


def _add_what_messages_have(row: Row, entry: Entry) -> None:
    to, agent = entry.to, entry.first or entry.sender
    row.agent = agent if agent and ":" not in agent else None
    if to.startswith(PERSON):
        row.address, row.person = PERSON, to[len(PERSON) :] or None
    elif to.startswith(CHANNEL):
        row.channel = to[len(CHANNEL) :]
    elif to.startswith("audience:"):
        row.address = "audience:"
    row.template, row.variant, row.action, row.intent = (
        entry.template,
        entry.variant,
        entry.action,
        entry.intent,
    )
    row.campaign, row.arm, row.goal, row.is_reply = entry.campaign, entry.arm, entry.goal, bool(entry.via)


def task_row(end: End) -> Row:
    row = _row(end, end.ended, end.state)
    row.status, row.attempts, row.latency_ms = end.state, end.attempt, end.ended - end.created
    if end.run:
        row.started_at = end.started or end.created
    if end.tried_on:
        row.channel = end.tried_on
    if end.causes:
        cause = end.causes[0]
        is_unsent = cause.reason == "error" and not end.first
        row.failure = cause.kind or (is_unsent and end.setback) or cause.reason
    if end.cost or end.spent:
        row.cost = (end.cost or 0) + (end.spent - end.itemised) or None
    return row


def event_row(logged: Logged) -> Row:
    row = _row(logged, logged.at, logged.event or "")
    row.kind, row.message_id = (
        ("record", logged.message) if logged.record else ("delivery", logged.message or logged.id)
    )
    if row.message_id:
        row.channel, row.sent_at = logged.channel, logged.sent_at
    row.failure, row.cost, row.value, row.record_id = logged.setback, logged.cost, logged.value, logged.record
    return timed(row)


def timed(row: Row) -> Row:
    start = (
        row.created_at
        if row.sent_at is None or (row.kind, row.event) == ("delivery", "sent")
        else row.sent_at
    )
    row.latency_ms = None if start is None else row.time - start
    return row


def may_be_unsent(end: End) -> bool:
    """Only its result tells why a message ended well with no send of its own."""
    return end.to.startswith(PERSON) and end.state == "done" and not (end.tried_on or end.first)


def add_result(row: Row, result: bytes | None) -> None:
    with suppress(msgspec.DecodeError):
        found = msgspec.json.decode(result or b"{}", type=_Result)
        row.status, row.channel = found.status if found.status in _UNSENT else row.status, found.channel
