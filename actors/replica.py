"""A supervisor's hold on one host actor, through all its lives."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

from reach_fabric.actors.base import PAUSE_BEFORE_NEXT_LIFE, Greeting, logger
from reach_fabric.actors.release import Release, address_of, find_actor
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.health import Heartbeat

_PAUSE_BETWEEN_LIVES = 0.25


class Replica:
    def __init__(self, name: str, actor: Any, store: Store, node: str = "") -> None:
        self.name, self.actor, self.node, self._store = name, actor, node, store
        self.release, self.address = Release.of(name), address_of(name)
        self.failure: str | None = None
        """Why its latest life could not start."""
        self.answered = asyncio.Event()
        """Set once its first life has started, or failed to."""
        self.is_leaving = False

    @property
    def is_started(self) -> bool:
        return self.answered.is_set() and not self.failure

    async def watch(self) -> None:
        """Returns when it is gone for good. A dead life's lease ends at once, rather than when it expires."""
        while True:
            # Read before asking Ray, so that a life which begins meanwhile is not taken for the dead one.
            lives = {host.life for host in await self._hosts()}
            try:
                greeting: Greeting = await self.actor.ready.remote()
                lives, self.node, self.failure = {greeting.life}, greeting.node, greeting.failure
                self.answered.set()
                if self.is_leaving:
                    await self.leave()
                await self.actor.outlive.remote()
                return await self._end()
            except RayError as error:
                trouble = str(error)
            if self.is_leaving:
                return await self._end(crashed=self.is_started)
            if await self._evict(lambda host, dead=lives: host.life in dead, crashed=True):  # type: ignore[misc]
                logger.warning("an actor of %s died; Ray is replacing it, and its tasks go on", self.address)
            if not await asyncio.to_thread(find_actor, self.name):
                return await self._give_up(trouble)
            await asyncio.sleep(_PAUSE_BETWEEN_LIVES)

    async def _give_up(self, trouble: str) -> None:
        if not self.answered.is_set():
            self.failure = trouble
            self.answered.set()
            await asyncio.sleep(PAUSE_BEFORE_NEXT_LIFE)

    async def leave(self) -> None:
        """It takes no more work, and ends when its working handlers have."""
        self.is_leaving = True
        if self.is_started or await self._hosts():
            self.actor.stop.remote(None, False)
        else:
            ray.kill(self.actor)

    async def _end(self, *, crashed: bool = False) -> None:
        ray.kill(self.actor)
        await self._evict(lambda _: True, crashed=crashed)

    async def _hosts(self) -> list[Heartbeat]:
        with suppress(Rejected):
            queues = (await self._store.overview()).queues
            return [host for queue in queues for host in queue.hosts if host.replica == self.name]
        return []

    async def _evict(self, is_dead: Callable[[Heartbeat], bool], *, crashed: bool) -> bool:
        dead = [host for host in await self._hosts() if is_dead(host)]
        # During an outage the lease is left to expire.
        with suppress(Rejected):
            for host in dead:
                await self._store.evict(host.token, crashed=crashed)
        return bool(dead)
