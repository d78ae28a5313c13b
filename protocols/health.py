"""What hosts report of themselves, and what is known of each address."""

from msgspec import Struct, field

from reach_fabric.protocols.identity import random_id
from reach_fabric.protocols.limits import Replicas
from reach_fabric.protocols.tally import Tally


class Heartbeat(Struct):
    queue: str
    replica: str
    node: str
    pid: int
    concurrency: int
    life: str = field(default_factory=random_id)
    """Differs each time that the replica's process starts."""
    tally: Tally = field(default_factory=Tally)
    token: str = ""


class QueueOverview(Struct):
    address: str
    up: bool
    tripped: bool
    """Whether its breaker is open."""
    ready: int
    """Tasks that wait only for a slot; those queued behind a key's holder are not counted."""
    running: int
    waiting: int
    hosts: list[Heartbeat]
    open: int
    """All its unfinished tasks."""
    paused: bool = False
    failed: dict[str, int] = {}
    """How many tasks have ever ended here with no result, by reason."""
    replicas: Replicas = Replicas(1, 1)
    """As the code declares them."""
    scale: Replicas | None = None
    """What an operator has asked for instead."""
    sends: dict[str, int] = {}
    """How many of a channel's tries have ever ended as `sent` or in each kind of failure."""
    send_seconds: float = 0
    deliveries: dict[str, int] = {}
    """How many of its deliveries have ever reached each state."""
    quota_left: int | None = None
    wait: float = 0
    """Seconds until a channel may send again."""
    throttled: int = 0
    """The tasks that wait for that, which are not counted as `ready`."""


class Overview(Struct):
    queues: list[QueueOverview]
    open: int
    timers: int
    review: int
    finished: int
    memory_used: int
    memory_limit: int


class Health(Struct, frozen=True):
    up: bool
    replicas: int
    success_rate: float | None
    """Of recent attempts; None before the first."""
    latency: float | None
    """Their mean duration in seconds. For a channel, both figures are of its sends to the provider."""
    quota_left: int | None = None
    """Of a channel's daily quota, if it has one."""
    wait: float = 0
    """Seconds until a channel's limits, or its provider, let it send again."""


HealthTable = dict[str, Health]
