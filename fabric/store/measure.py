"""One reading of all that the metrics show. Times are milliseconds."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct, field

from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.health import Overview
from reach_fabric.protocols.history import ArchiveStatus
from reach_fabric.protocols.limits import Rate
from reach_fabric.protocols.tally import Tally


class Counts(Struct):
    """Of one queue, over all the hosts that it has had."""

    age: int
    """How long the oldest of the tasks next in line has waited."""
    deaths: int
    tally: Tally = field(default_factory=Tally)


class RateLevel(Struct):
    name: str
    used: float
    """The amount granted within the last period."""
    wait: int
    """Until the turn of the last call in line."""


class Reading(Struct):
    overview: Overview
    counts: list[Counts]
    """In the order of the overview's queues."""
    rates: list[RateLevel]
    alerts: list[tuple[str, int]]
    """How many of each kind were ever raised."""
    since: int
    """When this store was first read."""
    at: int
    history: ArchiveStatus | None = None


async def measure(store: Store, rates: Mapping[str, Rate]) -> Reading:
    periods = [(name, round(rate.per * 1000)) for name, rate in rates.items()]
    return msgspec.convert(await store.call("measure", periods), Reading)
