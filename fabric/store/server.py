"""Reaching a Redis server, and whether it can keep the promises."""

import asyncio
from dataclasses import dataclass
from typing import Any

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from reach_fabric.fabric.store.discovery import FAILURES, NotServing, Primary, command, run_command
from reach_fabric.fabric.store.location import locate
from reach_fabric.fabric.store.script import APPS_KEY, FUNCTION, LIBRARY
from reach_fabric.protocols.errors import ConfigError, Rejected

ASKING_PATIENCE = 5
_SILENT_REPLICA = 3
"""Seconds. A replica that works reports every second."""


def shown(url: str) -> str:
    """The URL without its credentials and options."""
    try:
        return locate(url).shown
    except ConfigError:
        return "an invalid URL"


def unreachable(url: str, error: BaseException) -> str:
    server, cause = f"Redis at {shown(url)}", str(error).rstrip(".") or "timed out"
    if isinstance(error, exceptions.AuthenticationError):
        return f"{server} refuses the login: check the user and password in the URL"
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return (
            f"{server} is not trusted ({cause}). Its certificate must name the host, "
            "and a CA of your own goes in the URL as ?ssl_ca_certs=FILE"
        )
    if isinstance(error, exceptions.OutOfMemoryError):
        return f"{server} is over its maxmemory. Raise that until the work has drained"
    if isinstance(error, exceptions.AskError):
        return f"{server} is moving the app's slot to another node"
    if isinstance(error, NotServing | exceptions.ResponseError):
        return f"{server} cannot take work ({cause})"
    return f"{server} does not answer ({cause})"


def transport_of(connection: AbstractConnection) -> asyncio.WriteTransport:
    """redis-py writes only from a coroutine, which would hold a full batch back for a turn of the loop."""
    transport: asyncio.WriteTransport = connection._writer.transport  # type: ignore[union-attr]
    return transport


def count_replicas(info: dict[str, str]) -> tuple[int, int]:
    """How many follow the primary's writes, and how many are still being sent a copy."""
    following = copying = 0
    for number in range(int(info.get("connected_slaves", 0))):
        replica = dict(pair.split("=", 1) for pair in info.get(f"slave{number}", "").split(",") if pair)
        if replica.get("state", "online") != "online":
            copying += 1
        elif int(replica.get("lag", 0)) < _SILENT_REPLICA:
            following += 1
    return following, copying


@dataclass(frozen=True)
class Server:
    eviction: str | None
    syncs: bool
    replicas: int
    copying: int
    successors: int

    def confirmations(self, relaxed: bool) -> int:
        """How many replicas must have a write before it counts: all that a failover could promote."""
        if relaxed:
            return self.replicas
        return max(self.replicas, self.successors - self.copying, int(not self.syncs))

    def require_no_eviction(self, url: str) -> None:
        if self.eviction:
            raise ConfigError(
                f"Redis at {shown(url)} evicts keys when full (maxmemory-policy {self.eviction}), "
                "which would lose tasks. Set maxmemory-policy noeviction."
            )

    def require_durability(self, url: str) -> None:
        if not (self.syncs or self.replicas or self.copying or self.successors):
            raise ConfigError(
                f"Redis at {shown(url)} shows neither synced writes nor a replica, so a crash could lose "
                "accepted tasks. Set appendonly yes and appendfsync always, add a replica, or accept that "
                "with `durability: relaxed` in reach.yaml."
            )

    def require_fit(self, url: str, relaxed: bool) -> None:
        self.require_no_eviction(url)
        if not relaxed:
            self.require_durability(url)


def require_version(info: dict[str, str], url: str) -> None:
    if tuple(int(part) for part in info["redis_version"].split(".")[:2]) < (7, 0):
        raise ConfigError(f"Redis at {shown(url)} is version {info['redis_version']}; 7.0 or newer is needed")


async def inspect_server(primary: Primary, url: str) -> Server:
    info = primary.info
    require_version(info, url)
    try:
        fsync = await command(primary.connection, "CONFIG", "GET", "appendfsync")
    except exceptions.ResponseError:
        # Managed servers often forbid CONFIG.
        fsync = []
    policy = info.get("maxmemory_policy", "noeviction")
    replicas, copying = count_replicas(info)
    return Server(
        eviction=policy if policy != "noeviction" and info.get("maxmemory", "0") != "0" else None,
        syncs=info.get("aof_enabled") == "1" and b"always" in fsync,
        replicas=replicas,
        copying=copying,
        successors=primary.successors or 0,
    )


async def load_function(connection: AbstractConnection) -> None:
    # Loading is refused when Redis is full, so a function that is there already is left alone.
    if not await command(connection, "FUNCTION", "LIST", "LIBRARYNAME", FUNCTION):
        await command(connection, "FUNCTION", "LOAD", "REPLACE", LIBRARY)


async def ask_once(url: str, *words: str) -> Any:
    try:
        async with asyncio.timeout(ASKING_PATIENCE):
            return await run_command(locate(url), *words)
    except FAILURES as error:
        raise Rejected(unreachable(url, error)) from None


async def deployed_apps(url: str) -> list[str]:
    return sorted(name.decode() for name in await ask_once(url, "SMEMBERS", APPS_KEY))
