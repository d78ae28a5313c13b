"""A blocking line to Redis, for the thread that must speak while a host's event loop cannot."""

from typing import Any

import redis

from reach_fabric.fabric.store import script
from reach_fabric.fabric.store.batches import pack, unpack
from reach_fabric.fabric.store.link import Link
from reach_fabric.fabric.store.server import FAILURES
from reach_fabric.protocols.health import Heartbeat
from reach_fabric.protocols.outcomes import Outcome

_UNNUMBERED = 0, 0


class Sideline:
    def __init__(self, link: Link, timeout: float) -> None:
        self._prefix, self._token = link.prefix, link.token
        self._redis = redis.Redis.from_url(
            link.url, protocol=2, driver_info=None, socket_timeout=timeout, socket_connect_timeout=timeout
        )

    def _send(self, *operations: tuple[Any, ...]) -> list[Any] | None:
        try:
            packed = b"".join(map(pack, operations))
            verdicts: Any = self._redis.fcall(
                script.FUNCTION, 1, self._prefix, self._token, *_UNNUMBERED, packed
            )
            return list(unpack(verdicts))
        except FAILURES:
            return None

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
        self._send(*(("commit", *commit) for commit in commits), ("evict", self._token, False))

    def close(self) -> None:
        self._redis.close()
