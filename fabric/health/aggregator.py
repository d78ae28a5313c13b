"""Merges the hosts' heartbeats into the health table. Work goes on without it."""

import asyncio
from typing import NamedTuple

from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.health import Health, HealthTable, Overview, QueueOverview

PERIOD = 1.0
LIFETIME_MS = 10_000
FADE = 0.5 ** (PERIOD / 30)
"""An attempt's weight halves in 30 seconds."""


class _Totals(NamedTuple):
    succeeded: float = 0
    attempts: float = 0
    seconds: float = 0


_NOTHING = _Totals()


def _totals_of(queue: QueueOverview) -> dict[str, _Totals]:
    if not queue.address.startswith(CHANNEL):
        tallies = {beat.token: beat.tally for beat in queue.hosts}
        return {
            token: _Totals(t.succeeded, t.succeeded + t.failed, t.seconds) for token, t in tallies.items()
        }
    # A channel's handlers also wait for receipts and answers. And a provider that names a dead address works.
    succeeded = queue.sends.get("sent", 0) + queue.sends.get("refused", 0)
    return {queue.address: _Totals(succeeded, sum(queue.sends.values()), queue.send_seconds)}


class Aggregator:
    def __init__(self) -> None:
        self._last: dict[str, _Totals] = {}
        """By host, or by channel."""
        self._recent: dict[str, _Totals] = {}
        self._has_looked = False

    def merge(self, overview: Overview) -> HealthTable:
        table, last, self._last = {}, self._last, {}
        for queue in overview.queues:
            recent = [figure * FADE for figure in self._recent.get(queue.address, _NOTHING)]
            for source, totals in _totals_of(queue).items():
                # What was counted before this aggregator's first look may be of any age.
                before = last.get(source, _NOTHING if self._has_looked else totals)
                recent = [figure + new - old for figure, new, old in zip(recent, totals, before, strict=True)]
                self._last[source] = totals
            succeeded, attempts, seconds = self._recent[queue.address] = _Totals(*recent)
            known = attempts > 0.01
            table[queue.address] = Health(
                up=queue.up,
                replicas=len(queue.hosts),
                success_rate=min(succeeded / attempts, 1) if known else None,
                latency=seconds / attempts if known else None,
                quota_left=queue.quota_left,
                wait=queue.wait,
            )
        self._has_looked = True
        return table

    async def publish_forever(self, store: Store) -> None:
        while True:
            await store.put_health(self.merge(await store.overview()), LIFETIME_MS)
            await asyncio.sleep(PERIOD)
