"""The memory of Redis and the actors over a drill, and whether it levels off."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress

import psutil
from msgspec import Struct

from reach_fabric.protocols.health import Overview

RETENTION = 60
"""Seconds for which a drill keeps finished trees, and so for which Redis's memory must grow."""
SHORTEST_JUDGED = 3 * RETENTION
_REDIS_SLACK, _ACTOR_SLACK = 1.2, 1.1


class Sample(Struct):
    """Sizes are bytes."""

    seconds: float
    tasks: int
    redis: int
    actors: int


class Memory(Struct):
    samples: list[Sample]
    redis_levels_off: bool | None
    actors_level_off: bool | None
    """None if the drill was too short to tell."""
    redis_after_trimming: int | None


def _growth(series: Sequence[tuple[float, int]]) -> float | None:
    """After the first minute, the second half's peak as a multiple of the earlier peak."""
    if not series or series[-1][0] < SHORTEST_JUDGED:
        return None
    middle = (RETENTION + series[-1][0]) / 2
    earlier = max((size for seconds, size in series if seconds <= middle), default=0)
    return max(size for seconds, size in series if seconds > middle) / max(earlier, 1)


def redis_levels_off(samples: Sequence[Sample]) -> bool | None:
    """Redis holds the last minute's tasks, so it may grow by as much as a minute got busier."""
    growth, times = _growth([(s.seconds, s.redis) for s in samples]), [s.seconds for s in samples]
    minutes = [
        (s.seconds, s.tasks - samples[bisect_left(times, s.seconds - RETENTION)].tasks) for s in samples
    ]
    return None if growth is None else growth <= _REDIS_SLACK * max(_growth(minutes) or 1, 1)


class MemoryWatch:
    def __init__(self) -> None:
        self._samples: list[Sample] = []
        self._replicas: dict[str, list[tuple[float, int]]] = {}

    def sample(self, seconds: float, tasks: int, overview: Overview) -> None:
        for host in (host for queue in overview.queues for host in queue.hosts):
            with suppress(psutil.Error):
                if size := psutil.Process(host.pid).memory_info().rss:
                    self._replicas.setdefault(host.replica, []).append((seconds, size))
        actors = sum(series[-1][1] for series in self._replicas.values())
        self._samples.append(Sample(round(seconds, 1), tasks, overview.memory_used, actors))

    def verdict(self, redis_after_trimming: int | None) -> Memory:
        """Each actor is judged alone, since a sum would hide one that leaks."""
        growths = [growth for series in self._replicas.values() if (growth := _growth(series))]
        actors = max(growths) <= _ACTOR_SLACK if growths else None
        return Memory(self._samples, redis_levels_off(self._samples), actors, redis_after_trimming)
