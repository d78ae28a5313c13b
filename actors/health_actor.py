"""The health aggregator's actor. It also passes on Ray's notices of death, and fires the schedules."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

import ray
from ray.exceptions import RayError

from reach_fabric.actors.base import LoopActor, Posting, logger
from reach_fabric.fabric.health.aggregator import Aggregator
from reach_fabric.fabric.schedules import Schedule, Scheduler
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.telemetry.tracing import Tracing

_PAUSE_BETWEEN_LIVES = 0.25


class HealthActor(LoopActor):
    def __init__(self, posting: Posting, hosts: Mapping[str, str], schedules: Sequence[Schedule]) -> None:
        """`hosts` maps the names of actors to the addresses they serve."""
        self._hosts, self._schedules = hosts, schedules
        super().__init__(posting)

    async def start(self) -> str:
        tracing = Tracing(read_environment=False)
        self._session = session = Session(self.posting.redis_url, self.posting.app, tracing, patient=True)
        await session.open()
        session.spawn(Aggregator().publish_forever(session.store))
        session.spawn(Scheduler(session.store, self._schedules).fire_forever())
        for name, address in self._hosts.items():
            session.spawn(self._watch(name, address))
        return ""

    async def _watch(self, name: str, address: str) -> None:
        """End a dead host's lease at once, so that other replicas need not wait for it to expire."""
        store, actor = self._session.store, ray.get_actor(name)
        while True:
            # Read before asking Ray, so that a life which begins meanwhile is not taken for the dead one.
            queues = (await store.overview()).queues
            tokens = [host.token for queue in queues for host in queue.hosts if host.replica == name]
            with suppress(RayError):
                started, greeting = await actor.ready.remote()
                if started:
                    tokens = [greeting]
                    await actor.outlive.remote()
                    return
            for token in tokens:
                logger.warning("an actor of %s died; Ray is replacing it, and its tasks go on", address)
                await store.evict(token, crashed=True)
            await asyncio.sleep(_PAUSE_BETWEEN_LIVES)

    async def finish(self, patience: float) -> None:
        await self._session.close()
