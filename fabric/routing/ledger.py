"""What was lately sent to one person. Times are milliseconds on the store's clock."""

from typing import NamedTuple, Self

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.routes import VERSION, Entry
from reach_fabric.protocols.policy import Rules

_LONGEST_DAY = 26 * 3600
"""Seconds, with room for the end of summer time."""


class Sent(NamedTuple):
    at: int
    channel: str
    mark: str
    """Names the send, so that it can be taken back if it fails."""
    is_copy: bool = False
    """It is the whole of a text that went cut on another channel."""


class Storm(NamedTuple):
    gap: int
    due: int
    """When the next digest may go."""
    released: int = 0
    """When the last one did. What was on hold by then does not wait again."""


class Ledger(Struct, frozen=True, omit_defaults=True, gc=False):
    sent: tuple[Sent, ...] = ()
    """The oldest first."""
    storms: dict[str, Storm] = {}

    @classmethod
    def read(cls, stored: str) -> "Ledger":
        return _decode(stored[VERSION:]) if stored else _EMPTY

    def without(self, mark: str) -> Self:
        return type(self)(tuple(sent for sent in self.sent if sent.mark != mark), self.storms)

    def with_storm(self, channel: str, storm: Storm | None) -> Self:
        if self.storms.get(channel) == storm:
            return self
        others = {name: other for name, other in self.storms.items() if name != channel}
        return type(self)(self.sent, {**others, channel: storm} if storm else others)

    def with_sent(self, sent: Sent) -> Self:
        return type(self)((*self.sent, sent), self.storms)

    def entry(self, replaces: str, rules: Rules, now: int) -> Entry:
        """To store in place of `replaces`, less what no rule will read again."""
        memory = rules.storms.window if rules.storms.enabled else 0
        most = rules.storms.after
        for cap in rules.caps:
            memory, most = max(memory, cap.per or _LONGEST_DAY), max(most, cap.most)
        lifetime = round(memory * 1000)
        sent = tuple(sent for sent in self.sent if sent.at > now - lifetime)
        if len(sent) > most:
            sent = _latest(sent, most)
        storms = {name: storm for name, storm in self.storms.items() if storm.due + storm.gap > now}
        for storm in storms.values():
            lifetime = max(lifetime, storm.due + storm.gap - now)
        seen = replaces[:VERSION]
        version = (int(seen, 16) + 1 if seen else now) % 16**VERSION
        text = f"{version:0{VERSION}x}{_encode(Ledger(sent, storms)).decode()}"
        return Entry(seen, len(replaces), text, max(lifetime, 60_000))


def _latest(sent: tuple[Sent, ...], most: int) -> tuple[Sent, ...]:
    """No rule counts past `most`. One more is kept, since the last may be taken back."""
    counts: dict[tuple[str, bool], int] = {}
    kept = []
    for one in reversed(sent):
        counts[one.channel, one.is_copy] = count = counts.get((one.channel, one.is_copy), 0) + 1
        if count <= most + 1:
            kept.append(one)
    return tuple(reversed(kept))


_EMPTY = Ledger()
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Ledger).decode
