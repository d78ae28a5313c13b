"""Stopping releases, in an order that strands no message."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ray.exceptions import RayError

from reach_fabric.actors.output import Relay
from reach_fabric.actors.release import HEALTH, SUPERVISOR, Release, address_of
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.address import is_for_people
from reach_fabric.protocols.errors import ConfigError, Rejected

# Seconds.
HANDLERS_PATIENCE = 2
SENDS_PATIENCE = 10
_STOP_OVERHEAD = 8


class Shutdown:
    def __init__(self, releases: Sequence[Release], store: Store | None, relay: Relay | None) -> None:
        """With a `relay`, it waits until all that the actors printed has been shown."""
        self._releases, self._store, self._relay = releases, store, relay
        self._last_lines = 0

    async def run(self, patience: float = HANDLERS_PATIENCE) -> None:
        """Agents stop before channels, since their last commits may still send to people."""
        try:
            first, last = self._services()
            await self._stop_named(SUPERVISOR)
            await self._stop_named(*first)
            hosts = [(address_of(name), actor) for name, actor in await self._actors()]
            await self._stop([actor for to, actor in hosts if to and not is_for_people(to)], patience)
            if senders := [actor for to, actor in hosts if to and is_for_people(to)]:
                with suppress(TimeoutError, Rejected):
                    await asyncio.wait_for(self._sends_drained(), SENDS_PATIENCE)
                await self._stop(senders, patience)
            await self._stop_named(HEALTH, *last)
            if self._relay:
                await asyncio.to_thread(self._relay.wait_for, self._last_lines, 2)
        finally:
            for release in self._releases:
                release.end()

    def _services(self) -> tuple[set[str], set[str]]:
        """Those that stop before the hosts, and those that stop after them."""
        every, last = set[str](), set[str]()
        for release in self._releases:
            # A deploy may just have ended it.
            with suppress(ConfigError):
                roster = release.roster()
                every, last = {*every, *roster.services}, {*last, *roster.stop_last}
        return every - last, last

    async def _actors(self) -> list[tuple[str, Any]]:
        found = [await asyncio.to_thread(release.actors) for release in self._releases]
        return [named for actors in found for named in actors.items()]

    async def _stop_named(self, *parts: str) -> None:
        names = [release.name(part) for release in self._releases for part in parts]
        await self._stop([actor for name, actor in await self._actors() if name in names], 0)

    async def _stop(self, actors: Sequence[Any], patience: float) -> None:
        relay = self._relay
        self._last_lines = max(self._last_lines, relay.last_lines if relay else 0)

        async def stop(actor: Any) -> None:
            # One that is dead or hung is killed afterwards, and its lease runs out.
            with suppress(RayError, TimeoutError):
                await asyncio.wait_for(actor.stop.remote(patience, bool(relay)), patience + _STOP_OVERHEAD)
                self._last_lines += 2

        await asyncio.gather(*map(stop, actors))

    async def _sends_drained(self) -> None:
        """Twice in a row, since a message between the router and a channel shows at neither."""
        quiet = 0
        while self._store and quiet < 2:
            queues = [
                queue for queue in (await self._store.overview()).queues if is_for_people(queue.address)
            ]
            serving = [q for q in queues if q.hosts and q.up and not q.paused]
            is_due = any(q.ready or (q.throttled and q.wait <= 1) for q in serving)
            is_busy = is_due or any(q.running for q in queues)
            quiet = 0 if is_busy else quiet + 1
            await asyncio.sleep(0.05)
