"""Keeps a goal's tally up to date between its reading and a decision.

A router reads hundreds of cases in one call. Decided on that reading alone, all would go the same way.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from reach_fabric.fabric.store.routes import Charge, Tally


@dataclass(slots=True)
class _Lately:
    readers: int = 0
    charged: Tally = field(default_factory=Tally)


def _sum(tally: Tally, other: Tally, sign: int = 1) -> Tally:
    return Tally(
        tally.messages + sign * other.messages,
        tally.spent + sign * other.spent,
        tally.watched + sign * other.watched,
        tally.opened,
        tally.expected + sign * other.expected,
    )


class Tallies:
    def __init__(self) -> None:
        self._being_read: dict[str, _Lately] = {}

    @contextmanager
    def reading(self, goal: str) -> Iterator["Reading"]:
        """The store runs a process's operations in order, so what it reads has all the earlier charges."""
        lately = self._being_read.setdefault(goal, _Lately())
        lately.readers += 1
        try:
            yield Reading(lately)
        finally:
            lately.readers -= 1
            if not lately.readers:
                del self._being_read[goal]

    def add(self, charge: Charge) -> None:
        if lately := self._being_read.get(charge.goal):
            is_watched = charge.expected is not None
            added = Tally(charge.messages, charge.cost, is_watched, 0, charge.expected or 0)
            lately.charged = _sum(lately.charged, added)


class Reading:
    def __init__(self, lately: _Lately) -> None:
        self._lately, self._before = lately, lately.charged

    def updated(self, read: Tally) -> Tally:
        return _sum(read, _sum(self._lately.charged, self._before, -1))
