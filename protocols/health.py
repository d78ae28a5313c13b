"""What hosts report of themselves, and what is known of each address."""

from msgspec import Struct


class Heartbeat(Struct):
    """The counts run from the host's start."""

    queue: str
    replica: str
    node: str
    pid: int
    concurrency: int
    succeeded: int = 0
    failed: int = 0
    seconds: float = 0.0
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
    """Their mean duration in seconds."""


HealthTable = dict[str, Health]
