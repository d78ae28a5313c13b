"""The router's decisions about a message, as its task stores them."""

from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from reach_fabric.protocols.delivery import Decision


class Note(NamedTuple):
    rule: str
    outcome: str
    reason: str
    channel: str | None = None


class _Noted(msgspec.Struct):
    notes: list[tuple[Note, int]] = []


def decision(note: Note, at: int) -> Decision:
    rule, outcome, reason, channel = note
    return Decision(
        rule=rule, outcome=outcome, reason=reason, channel=channel, at=datetime.fromtimestamp(at / 1000, UTC)
    )


def decisions_in(route: str | None) -> tuple[Decision, ...]:
    return tuple(decision(note, at) for note, at in msgspec.json.decode(route or "{}", type=_Noted).notes)
