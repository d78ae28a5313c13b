"""Reaching a Redis server, and whether it can keep the promises."""

import asyncio
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio.connection import AbstractConnection, ConnectionPool

from reach_fabric.fabric.store.script import APPS_KEY, FUNCTION, LIBRARY
from reach_fabric.protocols.errors import ConfigError, Rejected

FAILURES = (exceptions.RedisError, OSError)
CONNECT_TIMEOUT = 3.0


def shown(url: str) -> str:
    """The URL without its credentials."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def unreachable(url: str, error: BaseException) -> str:
    return f"Redis at {shown(url)} does not answer ({str(error).rstrip('.') or 'timed out'})"


def new_connection(url: str) -> AbstractConnection:
    """It never retries by itself, and leaves read timeouts to its user."""
    try:
        pool = ConnectionPool.from_url(
            url,
            protocol=2,
            driver_info=None,
            socket_timeout=None,
            socket_connect_timeout=CONNECT_TIMEOUT,
            socket_read_size=2**20,
        )
        connection: AbstractConnection = pool.make_connection()  # type: ignore[no-untyped-call]
    except (ValueError, TypeError):
        # redis-py's message can quote a password.
        raise ConfigError(
            "the Redis URL is not valid: use redis://HOST:PORT, rediss://HOST:PORT or unix:///PATH"
        ) from None
    return connection


def transport_of(connection: AbstractConnection) -> asyncio.WriteTransport:
    """redis-py writes only from a coroutine, which would hold a full batch back for a turn of the loop."""
    transport: asyncio.WriteTransport = connection._writer.transport  # type: ignore[union-attr]
    return transport


async def command(connection: AbstractConnection, *words: str) -> Any:
    await connection.send_command(*words)
    return await connection.read_response()


@dataclass(frozen=True)
class Server:
    eviction: str | None
    syncs: bool
    replicas: int

    def require_fit(self, url: str, relaxed: bool) -> None:
        if self.eviction:
            raise ConfigError(
                f"Redis at {shown(url)} evicts keys when full (maxmemory-policy {self.eviction}), "
                "which would lose tasks. Set maxmemory-policy noeviction."
            )
        if not (self.syncs or self.replicas or relaxed):
            raise ConfigError(
                f"Redis at {shown(url)} shows neither synced writes nor a replica, so a crash could lose "
                "accepted tasks. Set appendonly yes and appendfsync always, add a replica, or accept that "
                "with `durability: relaxed` in reach.yaml."
            )


async def inspect_server(connection: AbstractConnection, url: str) -> Server:
    lines = (await command(connection, "INFO")).decode(errors="replace").splitlines()
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    version = tuple(int(part) for part in info["redis_version"].split(".")[:2])
    if version < (7, 0):
        raise ConfigError(f"Redis at {shown(url)} is version {info['redis_version']}; 7.0 or newer is needed")
    try:
        fsync = await command(connection, "CONFIG", "GET", "appendfsync")
    except exceptions.ResponseError:
        # Managed servers often forbid CONFIG.
        fsync = []
    policy = info.get("maxmemory_policy", "noeviction")
    return Server(
        eviction=policy if policy != "noeviction" and info.get("maxmemory", "0") != "0" else None,
        syncs=info.get("aof_enabled") == "1" and b"always" in fsync,
        replicas=int(info.get("connected_slaves", 0)),
    )


async def load_function(connection: AbstractConnection) -> None:
    # Loading is refused when Redis is full, so a function that is there already is left alone.
    if not await command(connection, "FUNCTION", "LIST", "LIBRARYNAME", FUNCTION):
        await command(connection, "FUNCTION", "LOAD", "REPLACE", LIBRARY)


async def ask_once(url: str, *words: str) -> Any:
    connection = new_connection(url)
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            return await command(connection, *words)
    except FAILURES as error:
        raise Rejected(unreachable(url, error)) from None
    finally:
        await connection.disconnect(nowait=True)


async def deployed_apps(url: str) -> list[str]:
    return sorted(name.decode() for name in await ask_once(url, "SMEMBERS", APPS_KEY))
