"""Merges the hosts' heartbeats into the health table. Work goes on without it."""

import asyncio
from dataclasses import dataclass

from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.health import Health, HealthTable, Heartbeat, Overview
from reach_fabric.protocols.tally import Tally

PERIOD = 1.0
LIFETIME_MS = 10_000
FADE = 0.5 ** (PERIOD / 30)
"""An attempt's weight halves in 30 seconds."""


@dataclass
class _Recent:
    succeeded: float = 0
    attempts: float = 0
    seconds: float = 0


class Aggregator:
    def __init__(self) -> None:
        self._last: dict[str, Heartbeat] = {}
        self._recent: dict[str, _Recent] = {}

    def merge(self, overview: Overview) -> HealthTable:
        table, last = {}, self._last
        self._last = {beat.token: beat for queue in overview.queues for beat in queue.hosts}
        for queue in overview.queues:
            faded = self._recent.get(queue.address, _Recent())
            recent = _Recent(faded.succeeded * FADE, faded.attempts * FADE, faded.seconds * FADE)
            for beat in queue.hosts:
                tally, before = beat.tally, last[beat.token].tally if beat.token in last else Tally()
                recent.succeeded += tally.succeeded - before.succeeded
                recent.attempts += tally.succeeded + tally.failed - before.succeeded - before.failed
                recent.seconds += tally.seconds - before.seconds
            self._recent[queue.address] = recent
            known = recent.attempts > 0.01
            table[queue.address] = Health(
                up=queue.up,
                replicas=len(queue.hosts),
                success_rate=recent.succeeded / recent.attempts if known else None,
                latency=recent.seconds / recent.attempts if known else None,
            )
        return table

    async def publish_forever(self, store: Store) -> None:
        while True:
            await store.put_health(self.merge(await store.overview()), LIFETIME_MS)
            await asyncio.sleep(PERIOD)
