"""Every metric: its name, its meaning, and where a reading of the store holds it."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, get_args

from reach_fabric.fabric.store.measure import Counts, Reading
from reach_fabric.fabric.store.sends import TrailState
from reach_fabric.protocols.abilities import Abilities, ChannelProfile, Confirmation
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.alerts import AlertKind
from reach_fabric.protocols.channel import FailureKind
from reach_fabric.protocols.errors import Reason
from reach_fabric.protocols.health import QueueOverview
from reach_fabric.protocols.history import ArchiveStatus
from reach_fabric.protocols.limits import Rate
from reach_fabric.protocols.tally import Spread


class Family(NamedTuple):
    name: str
    description: str
    unit: str = ""
    kind: Literal["gauge", "counter", "histogram"] = "gauge"


Value = float | Spread
Sample = tuple[Family, dict[str, str], Value]

STORE_UP = Family("reach.store.up", "1 if Redis answered. Otherwise this is the only metric.")

_ATTEMPTS = Family("reach.attempts", "Runs of a handler, by how they ended.", kind="counter")
_FAILURES = Family("reach.task.failures", "Tasks that ended with no result, by reason.", kind="counter")
_DEATHS = Family("reach.replica.deaths", "Replicas that died or lost their lease.", kind="counter")
_RAN = Family("reach.attempt.duration", "From a handler's start to its success or failure.", "s", "histogram")
_QUEUED = Family(
    "reach.queue.duration", "How long a run had waited for its key and a slot.", "s", "histogram"
)
_SENDS = Family("reach.sends", "Tries at a send, by the provider's verdict.", kind="counter")
_DELIVERIES = Family("reach.deliveries", "Deliveries that have reached each state.", kind="counter")
_ALERTS = Family("reach.alerts", "Alerts raised, repeats included.", kind="counter")


def _of_queue(queue: QueueOverview, counts: Counts) -> dict[Family, Value]:
    slots = sum(host.concurrency for host in queue.hosts)
    return {
        _RAN: counts.tally.ran,
        _QUEUED: counts.tally.queued,
        _DEATHS: counts.deaths,
        Family("reach.backlog", "Tasks that wait only for a slot."): queue.ready,
        Family("reach.backlog.age", "The longest wait of the tasks next in line.", "s"): counts.age / 1000,
        Family("reach.open_tasks", "Tasks that are accepted and have not ended."): queue.open,
        Family("reach.running_tasks", "Handlers that use a slot."): queue.running,
        Family("reach.waiting_tasks", "Handlers that wait in memory, with no slot."): queue.waiting,
        Family("reach.slots", "The concurrency of all replicas together."): slots,
        Family("reach.replicas", "Replicas that hold a lease."): len(queue.hosts),
        Family("reach.paused", "1 while an operator has paused the address."): int(queue.paused),
        Family("reach.breaker.open", "1 while the breaker is open."): int(queue.tripped),
    }


def _of_channel(queue: QueueOverview, labels: dict[str, str], abilities: Abilities) -> Iterator[Sample]:
    for state in get_args(TrailState):
        # A channel that cannot tell has no rate, rather than one of zero.
        if state not in get_args(Confirmation) or abilities.confirms(state):
            yield _DELIVERIES, {**labels, "state": state}, queue.deliveries.get(state, 0)
    for verdict in ("sent", *get_args(FailureKind)):
        yield _SENDS, {**labels, "verdict": verdict}, queue.sends.get(verdict, 0)
    yield (
        Family("reach.throttled_tasks", "Messages that wait for a channel's limits."),
        labels,
        queue.throttled,
    )
    if queue.quota_left is not None:
        yield Family("reach.quota.left", "Sends left in a channel's daily quota."), labels, queue.quota_left


def _of_history(status: ArchiveStatus) -> dict[Family, Value]:
    return {
        Family("reach.history.rows", "Rows written to the history.", kind="counter"): status.rows,
        Family("reach.history.waiting", "Trees and events that are not archived yet."): status.waiting,
        Family("reach.history.lag", "The age of the oldest of those.", "s"): status.lag,
        Family("reach.history.stalled", "1 while the archive is stalled."): int(status.stalled),
    }


def samples_of(
    reading: Reading, rates: Mapping[str, Rate], channels: Mapping[str, ChannelProfile]
) -> Iterator[Sample]:
    overview = reading.overview
    yield STORE_UP, {}, 1
    yield Family("reach.store.memory.usage", "Memory that Redis uses.", "By"), {}, overview.memory_used
    yield Family("reach.store.memory.limit", "Memory that Redis may use.", "By"), {}, overview.memory_limit
    yield Family("reach.review_tasks", "Failed tasks that are kept for review."), {}, overview.review
    if reading.history:
        yield from ((family, {}, value) for family, value in _of_history(reading.history).items())

    for queue, counts in zip(overview.queues, reading.counts, strict=True):
        labels = {"address": queue.address}
        for family, value in _of_queue(queue, counts).items():
            yield family, labels, value
        for outcome, count in counts.tally.outcomes.items():
            yield _ATTEMPTS, {**labels, "outcome": outcome}, count
        # With its zero, so that `increase` sees the first failure of a kind.
        for reason in get_args(Reason):
            yield _FAILURES, {**labels, "reason": reason}, queue.failed.get(reason, 0)
        if queue.address.startswith(CHANNEL):
            profile = channels.get(queue.address.removeprefix(CHANNEL), ChannelProfile())
            yield from _of_channel(queue, labels, profile.abilities)

    for kind, count in (dict.fromkeys(get_args(AlertKind), 0) | dict(reading.alerts)).items():
        yield _ALERTS, {"kind": kind}, count

    for level in reading.rates:
        labels = {"rate": level.name}
        # While one call waits, a new one waits behind it, however small it is.
        share = 1.0 if level.wait else min(level.used / rates[level.name].amount, 1.0)
        yield Family("reach.rate.level_ratio", "The share of a named rate that is in use."), labels, share
        yield (
            Family("reach.rate.wait", "Until the last call in line has its turn.", "s"),
            labels,
            level.wait / 1000,
        )
