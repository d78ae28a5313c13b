"""How many replicas a queue needs."""

import math
from collections import deque

from reach_fabric.protocols.health import QueueOverview
from reach_fabric.protocols.limits import Replicas

SURGE = 1.0
"""Seconds that a backlog must last to get more replicas. A shorter one is gone before they have started."""


class Scaler:
    """Up as soon as a backlog has lasted, and down to the most that was needed within `idle` seconds."""

    def __init__(self, running: int, now: float) -> None:
        self._lately: deque[tuple[float, int]] = deque()
        self._peaks = deque([(now, running)])
        self._ended: dict[str, int] = {}

    def wanted(
        self, queue: QueueOverview, bounds: Replicas, concurrency: int, idle: float, now: float
    ) -> int:
        demand = self._demand(queue, concurrency)
        lately, peaks = self._lately, self._peaks
        lately.append((now, demand))
        while len(lately) > 1 and lately[1][0] <= now - SURGE:
            lately.popleft()
        lasting = min(count for _, count in lately) if lately[0][0] <= now - SURGE else 0
        needed = max(lasting, min(demand, 1))

        while peaks and peaks[-1][1] <= needed:
            peaks.pop()
        peaks.append((now, needed))
        while peaks[0][0] < now - idle:
            peaks.popleft()
        return min(max(peaks[0][1], bounds.least), bounds.most)

    def _demand(self, queue: QueueOverview, concurrency: int) -> int:
        # More replicas do not mend an outage, though its probes need one.
        ready = 0 if queue.paused else min(queue.ready, 1) if queue.tripped else queue.ready
        ended = {host.token: sum(host.tally.outcomes.values()) for host in queue.hosts}
        # Quick tasks come and go between two looks.
        has_worked = any(count > self._ended.get(token, 0) for token, count in ended.items())
        self._ended = ended
        return max(math.ceil((ready + queue.running) / concurrency), has_worked)
