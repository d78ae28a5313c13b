"""What became of a message, put together from its task, its ledger and its result."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from pydantic import ValidationError

from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.sends import Ledger, Story, Trail, TrailState, ledger_of, stories_of, story_of
from reach_fabric.protocols.address import PERSON, is_for_people
from reach_fabric.protocols.decisions import decisions_in
from reach_fabric.protocols.delivery import Decision, DeliveryRecord, DeliveryStatus
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.options import check_count, check_text

LONGEST_HISTORY = 100

ReportStatus = Literal[DeliveryStatus, TrailState, "pending", "answered", "cancelled"]


@dataclass(frozen=True, slots=True)
class DeliveryReport:
    """Unlike a message's result, it takes in the receipts that came after its task had ended."""

    task_id: str
    to: str
    sender: str | None
    status: ReportStatus
    submitted_at: datetime
    channel: str | None
    provider_id: str | None
    sent_at: datetime | None
    delivered_at: datetime | None
    read_at: datetime | None
    error: str | None
    decisions: tuple[Decision, ...]


async def report_on(session: Session, task_id: str) -> DeliveryReport:
    story = await story_of(session.store, check_text("a task id", task_id, session.limits))
    if not is_for_people(first := story.task.first or story.task.to):
        raise Rejected(f"task {task_id} is not a message: it was sent to {first}")
    return await _report(session, story)


async def reports_for(session: Session, person: str, limit: int) -> list[DeliveryReport]:
    address = PERSON + check_text("a person's id", person, session.limits).removeprefix(PERSON)
    stories = await stories_of(session.store, address, check_count("limit", limit, LONGEST_HISTORY))
    return await asyncio.gather(*(_report(session, story) for story in stories))


def _record_in(result: str | None) -> DeliveryRecord | None:
    """A question's result is its answer instead."""
    try:
        return DeliveryRecord.model_validate_json(result) if result else None
    except ValidationError:
        return None


def _telling_trail(ledger: Ledger) -> Trail | None:
    """The best of its channels'. It has failed only if it has on all."""
    trails = dict(ledger.trails)
    if ledger.sent:
        trails.setdefault(ledger.sent.channel, Trail("sent"))
    if ledger.delivered:
        trails[""] = Trail("delivered")
    order = get_args(TrailState)
    return max(trails.values(), key=lambda trail: (not trail.reason, order.index(trail.state)), default=None)


def _status(story: Story, record: DeliveryRecord | None, ledger: Ledger) -> ReportStatus:
    state = story.task.state
    if state == "done" and record is None:
        return "answered"
    if ledger.doubt and not ledger.sent and not ledger.open:
        return "unknown"
    trail = _telling_trail(ledger)
    if state == "failed" and story.task.causes and story.task.causes[0].reason == "blocked":
        return "blocked"
    if state == "failed" and trail and trail.reason:
        return trail.state
    if state == "failed" or state == "cancelled":
        return "unknown" if ledger.open and not ledger.sent else state
    if trail and trail.state != "sent":
        return trail.state
    return record.status if record else "sent" if ledger.sent else "pending"


async def _report(session: Session, story: Story) -> DeliveryReport:
    task, record, ledger = story.task, _record_in(story.result), story.ledger or Ledger()
    if record and record.digest:
        ledger = await ledger_of(session.store, record.digest)
    sent, tried = ledger.sent, ledger.sent or ledger.doubt or ledger.open
    # The keeper of a digest's ledger may be trimmed before the messages that it carried.
    trail = _telling_trail(ledger)
    known = record or DeliveryRecord(id=task.id)
    return DeliveryReport(
        task_id=task.id,
        to=task.first or task.to,
        sender=task.sender,
        status=_status(story, record, ledger),
        submitted_at=instant(task.created),
        channel=known.channel or (tried.channel if tried else None),
        provider_id=known.provider_id or (sent.provider_id if sent else None),
        sent_at=known.sent_at or (instant(sent.at) if sent else None),
        delivered_at=instant(ledger.delivered) if ledger.delivered else known.delivered_at,
        read_at=instant(ledger.read) if ledger.read else known.read_at,
        error=task.causes[0].message if task.causes else trail.reason if trail else None,
        decisions=record.decisions if record else decisions_in(task.route or task.past_route),
    )
