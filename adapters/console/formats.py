"""How the templates write figures, times and links."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from reach_fabric.fabric.client.explain import describe_wait, name_of, state_of
from reach_fabric.fabric.reports.cells import shown
from reach_fabric.protocols.address import AUDIENCE, CAMPAIGNS, PERSON, ROUTER, split_reply
from reach_fabric.protocols.events import Status, instant
from reach_fabric.protocols.reports import Column
from reach_fabric.protocols.wording import clip, duration

_TONES = {
    "good": ("done", "up", "sent", "delivered", "read", "clicked", "replied", "answered", "receipt"),
    "busy": ("running", "freezing", "route"),
    "slow": (
        "waiting",
        "retrying",
        "paused",
        "throttled",
        "quota used",
        "unknown",
        "timed_out",
        "retry",
        "hold",
    ),
    "bad": ("failed", "blocked", "breaker open", "not running", "failure"),
    "moved": ("handoff",),
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states}
_UNITS = ("d", 86400), ("h", 3600), ("min", 60), ("s", 1)


def number(value: float) -> str:
    return (
        f"{value:,.0f}" if value == round(value) else f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
    )


def seconds(value: float) -> str:
    return f"{value * 1000:.1f} ms" if 0 < value < 0.01 else duration(timedelta(seconds=value))


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def ago(at: datetime, now: datetime) -> str:
    span = (now - at).total_seconds()
    return next((f"{span // size:.0f} {unit} ago" for unit, size in _UNITS if span >= size), "just now")


def cell(value: Any, column: Column) -> str:
    return clip(shown(value, column.kind), 200)


def detail(status: Status) -> str:
    """In a few words, what it waits for or why it failed."""
    for wait in status.waiting_for:
        return f"waits for {wait.address if wait.kind == 'subtask' else describe_wait(wait)}"
    return "" if status.state == "done" else status.last_error or ""


def link_to(address: str) -> str:
    """The page of a person or of campaigns, or the tasks of anything else."""
    if address == ROUTER:
        return "/console/people"
    if address == CAMPAIGNS or address.startswith(AUDIENCE):
        return "/console/campaigns"
    if address.startswith(PERSON):
        return "/console/people?" + urlencode({"find": split_reply(address)[0].removeprefix(PERSON)})
    return "/console/tasks?" + urlencode({"address": address})


FILTERS: dict[str, Callable[..., Any]] = {
    "tone": lambda state: _TONE_OF.get(state, "quiet"),
    **{f.__name__: f for f in (number, seconds, moment, ago, cell, detail, link_to, clip, duration)},
    **{f.__name__: f for f in (instant, name_of, state_of)},
}
