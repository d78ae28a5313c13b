"""What a host counts of its attempts, from its start. The store adds tallies up, field by field."""

from bisect import bisect_left
from typing import get_args

from msgspec import Struct, field

from reach_fabric.protocols.outcomes import Outcome

BOUNDS = (
    *(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0),
    *(10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0, 21600.0, 86400.0),
)
"""The buckets' upper bounds in seconds. Counts are stored by position, so these are part of the format."""

_OUTCOMES = get_args(Outcome.__annotations__["kind"])
_FAILURES = ("retry", "give_up", "fail")
_TIMED = frozenset(("done", *_FAILURES))


class Spread(Struct):
    """A histogram of durations. Its last bucket has no upper bound."""

    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.buckets[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds


class Tally(Struct):
    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_OUTCOMES, 0))
    ran: Spread = field(default_factory=Spread)
    """Of the attempts that succeeded or failed."""
    queued: Spread = field(default_factory=Spread)

    def count(self, outcome: Outcome, seconds: float, queued_ms: int) -> None:
        self.outcomes[outcome.kind] += 1
        if outcome.kind in _TIMED:
            self.ran.add(seconds)
        if queued_ms:
            self.queued.add(queued_ms / 1000)
        else:
            self.queued.buckets[0] += 1

    @property
    def succeeded(self) -> int:
        return self.outcomes["done"]

    @property
    def failed(self) -> int:
        return sum(self.outcomes[kind] for kind in _FAILURES)

    @property
    def seconds(self) -> float:
        return self.ran.seconds
