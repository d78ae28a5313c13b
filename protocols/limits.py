"""The bounds and periods an app runs under. Times are seconds, sizes are bytes."""

import re
from typing import NamedTuple, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field


class Limits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    payload: ByteSize = Field(default=ByteSize(16 * 2**20), ge=1024, le=100 * 2**20)
    """One payload, result, state or event, as JSON."""
    nesting: int = Field(default=100, ge=1, le=190)
    key: ByteSize = Field(default=ByteSize(1024), ge=1)
    hops: int = Field(default=200, ge=1)
    """Delegations and handoffs between a tree's root and any of its tasks."""
    tasks: int = Field(default=100_000, ge=1)
    """Tasks in one tree."""
    tells: int = Field(default=10_000, ge=1)
    """Messages that leave with one commit."""
    memory: ByteSize | None = Field(default=None, ge=2**20)
    """What Redis may use. The default is its `maxmemory`, or else a quarter of its machine's RAM."""
    retention: float = Field(default=24 * 3600, ge=60)
    """How long a finished tree is kept while there is room."""
    waiting: int = Field(default=4_000, ge=0)
    """Waiting handlers that one replica keeps in memory before it parks the oldest."""
    lease: float = Field(default=10, ge=0.5)
    """How long a silent host keeps its tasks."""
    stop_grace: float = Field(default=10, gt=0)
    """How long a handler may outlive its timeout or cancellation before its actor is replaced."""
    idle: float = Field(default=60, gt=0)
    """How long a replica is not needed before it is stopped."""
    backoff: float = Field(default=1, gt=0)
    """The longest pause before a first retry. It doubles with each failure, up to `max_backoff`."""
    max_backoff: float = Field(default=300, gt=0)
    breaker_failures: int = Field(default=5, ge=1)
    breaker_pause: float = Field(default=30, gt=0)
    breaker_probes: int = Field(default=3, ge=1)


class Rate(BaseModel):
    """At most `amount` calls or tokens in any `per` seconds, over the whole cluster."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    amount: int = Field(ge=1)
    per: float = Field(default=60, ge=0.001)


MOST_REPLICAS = 1000


class Replicas(NamedTuple):
    """Both ends are included."""

    least: int
    most: int

    @classmethod
    def parse(cls, given: object) -> Self:
        """From a number, a pair, a `range`, or text such as `3` and `0-8`. Raises `ValueError`."""
        ends = given
        if isinstance(given, str) and (
            typed := re.fullmatch(r"\s*(\d+)(?:\s*(?:-|\.\.)\s*(\d+))?\s*", given)
        ):
            ends = int(typed[1]), int(typed[2] or typed[1])
        elif isinstance(given, range) and given.step == 1:
            ends = given.start, given.stop - 1
        elif isinstance(given, int):
            ends = given, given
        match ends:
            case [int(least), int(most)] if 0 <= least <= most <= MOST_REPLICAS:
                return cls(least, most)
        raise ValueError(
            f"replicas are a number, or the least and the most, from 0 to {MOST_REPLICAS:,}; not {given!r}"
        )

    def __str__(self) -> str:
        return str(self.least) if self.least == self.most else f"{self.least}-{self.most}"
