"""Alerts: who is told, and what is kept of each."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from reach_fabric.protocols.policy import Several, Span
from reach_fabric.protocols.section import Section, Text

AlertKind = Literal["send_failed", "send_review", "blocked_words", "test_traffic", "history_stalled"]


class Alerts(Section):
    to: Several[Text] = ()
    """People, channels, agents or topics."""
    every: Annotated[Span, Field(ge=1, le=86400)] = 300
    """Seconds in which the repeats of an alert are only counted."""


@dataclass(frozen=True, slots=True)
class Alert:
    kind: str
    subject: str
    """What it is about, such as a channel's name."""
    text: str
    task_id: str
    at: datetime
    count: int
    """How often it was raised since `at`. The text and the task are those of the first time."""
