"""Alerts: who is told, and what is kept of each."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from reach_fabric.protocols.section import Section, Text

AlertKind = Literal["send_failed", "send_review", "blocked_words", "test_traffic"]
"""Those that the delivery layer raises."""


def _addresses(given: Any) -> Any:
    """A list, or addresses with commas between them."""
    return given.split(",") if isinstance(given, str) else given


class Alerts(Section):
    to: Annotated[tuple[Text, ...], BeforeValidator(_addresses)] = ()
    """People, channels, agents or topics."""
    every: float = Field(default=300, ge=1, le=86400)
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
