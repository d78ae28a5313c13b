"""The first page: totals, the map and the alerts."""

from fastapi import Response

from reach_fabric.adapters.console.map import HEIGHT, WIDTH, map_of
from reach_fabric.adapters.console.visit import Visit
from reach_fabric.fabric.store.glimpse import Pairs, wiring_of

_SAMPLED_TREES, _SHOWN_ALERTS = 40, 10


class Overview:
    def __init__(self) -> None:
        # Kept, or the map would change its shape with every sample.
        self._calls: Pairs = set()

    async def show(self, visit: Visit) -> Response:
        fabric = visit.fabric
        overview, latest = await fabric.overview(), await fabric.tasks(limit=_SAMPLED_TREES)
        handoffs, calls = await wiring_of(visit.session.store, [status.id for status in latest.tasks])
        addresses = {queue.address for queue in overview.queues}
        self._calls = {call for call in self._calls | calls if addresses >= set(call)}
        return await visit.show(
            "overview",
            overview=overview,
            map=map_of(overview.queues, handoffs, self._calls),
            box_size=(WIDTH, HEIGHT),
            health=await fabric.health(),
            alerts=await fabric.alerts(_SHOWN_ALERTS),
        )
