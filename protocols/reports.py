"""What a report is asked, and the one shape of every answer."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, Literal, TypedDict

from pydantic import BaseModel

Kind = Literal["text", "time", "count", "rate", "seconds", "amount", "number"]
Moment = str | timedelta | datetime | date
"""`24h` or a `timedelta` before now, a day, or an instant. With no zone, it is in UTC."""


class ReportQuery(TypedDict, total=False):
    by: str | list[str] | tuple[str, ...] | None
    since: Moment | None
    until: Moment | None
    channel: str | None
    template: str | None
    variant: str | None
    campaign: str | None
    agent: str | None
    action: str | None
    intent: str | None
    arm: str | None
    person: str | None
    metric: str | None
    limit: int | None


class Column(BaseModel, frozen=True):
    name: str
    title: str
    kind: Kind


class Chart(BaseModel, frozen=True):
    """A hint on how to draw a report. It names columns."""

    kind: Literal["bars", "lines", "intervals"]
    x: tuple[str, ...]
    y: tuple[str, ...]
    low: str | None = None
    high: str | None = None


class Report(BaseModel, frozen=True):
    name: str
    title: str
    since: datetime
    until: datetime
    columns: tuple[Column, ...]
    rows: list[dict[str, Any]]
    total: dict[str, Any] | None = None
    """Over all rows, also those past the limit."""
    more: int = 0
    """How many rows are past the limit."""
    chart: Chart | None = None


@dataclass(frozen=True)
class Offer:
    """One of the reports, and what it can be asked."""

    name: str
    title: str
    description: str
    by: tuple[str, ...]
    default_by: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()


LABELS = ("channel", "template", "variant", "campaign", "agent", "action", "intent", "arm")
MOST_ROWS = 100_000
PERIODS = ("day", "hour")
FILTERS = (*LABELS, "person")
METRICS = ("opened", "delivered", "clicked", "replied", "converted", "unsubscribed", "resolved")

_GROUPS = (*LABELS, *PERIODS)

REPORTS = {
    offer.name: offer
    for offer in (
        Offer("funnel", "Sends", "What was sent, and what came of it.", _GROUPS, ("channel",), FILTERS),
        Offer(
            "failures", "Failures", "Why messages and tasks failed.", (*_GROUPS, "cause"), ("cause",), FILTERS
        ),
        Offer(
            "latency",
            "Latency",
            "How long messages took to be sent, and then to arrive.",
            _GROUPS,
            ("channel",),
            FILTERS,
        ),
        Offer(
            "tasks",
            "Tasks",
            "Agents' tasks, their failures and how long they took.",
            ("agent", *PERIODS),
            ("agent",),
            ("agent",),
        ),
        Offer(
            "conversations",
            "Conversations",
            "Turns per send, time to first response and resolution rate.",
            _GROUPS,
            ("agent",),
            FILTERS,
        ),
        Offer(
            "value",
            "Cost and value",
            "What was spent, against the value that was recorded.",
            _GROUPS,
            ("channel",),
            FILTERS,
        ),
        Offer(
            "experiments",
            "Experiments",
            "Template variants and routing arms, with 95% intervals.",
            (),
            (),
            FILTERS,
            metrics=METRICS,
        ),
        Offer(
            "person",
            "History",
            "One person's messages and replies, the newest first.",
            (),
            (),
            FILTERS,
            ("person",),
        ),
    )
}
