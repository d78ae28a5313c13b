"""A blocking line to Redis, for the thread that must speak while a host's event loop cannot."""

import asyncio
from typing import Any

from redis.asyncio.connection import AbstractConnection

from reach_fabric.fabric.store import script
from reach_fabric.fabric.store.batches import pack, unpack
from reach_fabric.fabric.store.discovery import FAILURES, command, find_primary
from reach_fabric.fabric.store.link import Link
from reach_fabric.fabric.store.location import locate
from reach_fabric.fabric.store.server import load_function
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.health import Heartbeat
from reach_fabric.protocols.outcomes import Outcome

_UNNUMBERED = 0, 0
_LEAST_TIME_TO_CONNECT = 2.5


class Sideline:
    """It finds the primary by itself, on an event loop of its own. Only one thread may use it."""

    def __init__(self, link: Link, timeout: float) -> None:
        self._link, self._timeout = link, timeout
        self._runner = asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)
        self._connection: AbstractConnection | None = None

    def _send(self, *operations: tuple[Any, ...]) -> list[Any] | None:
        return self._runner.run(self._send_twice(b"".join(map(pack, operations))))

    async def _send_twice(self, packed: bytes) -> list[Any] | None:
        """After a failover, the lease may not last until the next turn."""
        for _ in range(2):
            try:
                return await self._exchange(packed)
            except (*FAILURES, ConfigError):
                await self._disconnect()
        return None

    async def _exchange(self, packed: bytes) -> list[Any]:
        link = self._link
        if self._connection is None:
            async with asyncio.timeout(max(self._timeout, _LEAST_TIME_TO_CONNECT)):
                self._connection = (await find_primary(locate(link.url), link.prefix)).connection
                await load_function(self._connection)
        async with asyncio.timeout(self._timeout):
            call = "FCALL", script.FUNCTION, 1, link.prefix, link.token, *_UNNUMBERED, packed
            verdicts = unpack(await command(self._connection, *call))
            # A primary that its replicas have left may have been replaced without knowing it.
            wanted, patience = link.confirmations, max(int(self._timeout * 500), 1)
            if wanted and await command(self._connection, "WAIT", wanted, patience) < wanted:
                await self._disconnect()
        return list(verdicts)

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    def renew(self, heartbeat: Heartbeat, *claim: str | int) -> str:
        """One of "renewed", "revoked" (renewed, but the claim's task has ended), "lost" and "silent"."""
        match self._send(("renew", heartbeat, *claim)):
            case None:
                return "silent"
            case [0]:
                return "renewed"
            case ["revoked"]:
                return "revoked"
            case _:
                return "lost"

    def leave(self, commits: list[tuple[str, int, Outcome]]) -> None:
        """Commit these outcomes and end the lease, at no cost to the host's other tasks."""
        goodbye = ("abandon_spans",), ("evict", self._link.token, False)
        self._send(*(("commit", *commit) for commit in commits), *goodbye)

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._disconnect())
