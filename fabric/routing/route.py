"""The router's notes on one message. They are stored with its task, so a rerun goes on from them."""

import msgspec
from msgspec import Struct

from reach_fabric.protocols.decisions import Note as Note
from reach_fabric.protocols.decisions import decision as decision
from reach_fabric.protocols.delivery import Decision

_KEPT_NOTES = 24


class Sending(Struct, omit_defaults=True, gc=False):
    """A send that has been decided and counted."""

    channel: str
    key: str
    id: str | None = None
    """Of a digest."""
    status: str | None = None
    """Of this message within that digest."""
    whole_on: str | None = None


class Route(Struct, omit_defaults=True, gc=False):
    notes: list[tuple[Note, int]] = []
    is_admitted: bool = False
    """Whether the gates have had their say."""
    channels: list[str] | None = None
    """To which a gate has rerouted it."""
    not_before: tuple[int, str] | None = None
    """Until when a gate holds it, and why."""
    held_at: int = 0
    sending: Sending | None = None
    was_tried: bool = False
    """A failed send may have gone out all the same. Only under the same id is a second one known as such."""
    digest: tuple[str, int] | None = None
    """The id of the digest that it leads, and the place of the last member."""
    failed: list[str] = []
    """The channels that have failed it since it last waited. While it waits, those that are down too."""
    rounds: int = 0
    """How often it has waited because all had."""
    resting: dict[str, int] = {}
    """Until when a channel asked to be left alone."""
    refused: dict[str, str] = {}
    """The channels that will never take it, and why."""
    record: str | None = None
    """Of its first send, if more is to follow."""
    used: list[str] = []
    owes_whole: bool = False
    copied_on: str | None = None
    """The channel, among those used, that carried the whole."""
    escalates_at: int = 0
    undelivered: dict[str, str] = {}
    """The channels that accepted it and then reported a failure, and why."""
    failures: int = 0
    """How many such reports it has seen."""

    @staticmethod
    def read(stored: str | None) -> "Route":
        return _decode(stored) if stored else Route()

    def write(self) -> str:
        return _encode(self).decode()

    def add(self, note: Note, now: int) -> bool:
        """Returns whether it is news. Through a long outage the same few notes come again and again."""
        if any(note == known for known, _ in self.notes):
            return False
        self.notes.append((note, now))
        if len(self.notes) > _KEPT_NOTES:
            del self.notes[_KEPT_NOTES // 2]
        return True

    def decisions(self) -> tuple[Decision, ...]:
        return tuple(decision(note, at) for note, at in self.notes)


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Route).decode
