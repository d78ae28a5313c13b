"""Finding the primary behind a URL: as it is given, by asking Sentinels, or by a cluster's map of slots."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from redis import exceptions
from redis.asyncio.connection import AbstractConnection
from redis.crc import key_slot

from reach_fabric.fabric.store.location import Address, Location
from reach_fabric.protocols.errors import ConfigError

T = TypeVar("T")

FAILURES = (exceptions.RedisError, OSError)
_PATIENCE_WITH_ONE = 2
"""Seconds for one server to answer, when there are others to ask."""
_MOST_REDIRECTS = 4

_nodes: dict[Location, tuple[Address, ...]] = {}
"""Every node heard of, so that the one in the URL may die. One that has failed comes last."""


class NotServing(exceptions.RedisError):
    """A server answers, but cannot take work now."""


class _Elsewhere(NotServing):
    def __init__(self, address: Address) -> None:
        super().__init__("its nodes do not agree on which has the slot")
        self.address = address


@dataclass(frozen=True)
class Primary:
    address: Address
    connection: AbstractConnection
    info: dict[str, str]
    successors: int | None
    """How many replicas a failover could promote, or None if there is nobody to ask."""


@dataclass(frozen=True)
class SentinelView:
    """What one Sentinel says of the service."""

    primary: Address
    about: dict[str, str]
    replicas: list[dict[str, str]]


async def command(connection: AbstractConnection, *words: str | int | bytes) -> Any:
    await connection.send_command(*words)
    return await connection.read_response()


async def read_info(connection: AbstractConnection, *sections: str) -> dict[str, str]:
    lines = (await command(connection, "INFO", *sections)).decode(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def fields_of(reply: list[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in zip(reply[::2], reply[1::2], strict=True)}


async def _ask_sentinel(location: Location, service: str, address: Address) -> SentinelView:
    connection = location.connection(address, to_sentinel=True)
    try:
        async with asyncio.timeout(_PATIENCE_WITH_ONE):
            about = fields_of(await command(connection, "SENTINEL", "MASTER", service))
            replicas = await command(connection, "SENTINEL", "REPLICAS", service)
            # Only this names the promoted replica while a failover is being completed.
            host, port = await command(connection, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
    except exceptions.AuthenticationError:
        raise NotServing("a Sentinel refuses the login: check sentinel_password in the URL") from None
    except exceptions.ResponseError as error:
        raise NotServing(f"asked for the service {service!r}, a Sentinel says: {error}") from None
    finally:
        await connection.disconnect(nowait=True)
    return SentinelView((host.decode(), int(port)), about, [fields_of(replica) for replica in replicas])


async def ask_sentinels(location: Location, service: str) -> list[SentinelView]:
    """The views of those that answer, the newest first."""
    asked = (_ask_sentinel(location, service, address) for address in location.addresses)
    answers = await asyncio.gather(*asked, return_exceptions=True)
    if views := [answer for answer in answers if isinstance(answer, SentinelView)]:
        return sorted(views, key=lambda view: -int(view.about["config-epoch"]))
    errors = [answer for answer in answers if isinstance(answer, BaseException)]
    raise next((error for error in errors if isinstance(error, NotServing)), errors[0])


def count_successors(views: list[SentinelView], sentinels: int) -> int:
    """A replica counts until most Sentinels rule it out, which those cut off with a primary cannot do."""
    if any("failover_in_progress" in view.about["flags"] for view in views):
        raise NotServing("a failover is under way")
    against = Counter[str]()
    for view in views:
        for replica in view.replicas if view.primary == views[0].primary else ():
            against[replica["name"]] += "s_down" in replica["flags"] or replica["role-reported"] == "master"
    return sum(votes <= sentinels // 2 for votes in against.values())


async def _starting_at(
    location: Location, address: Address, attempt: Callable[[Address, AbstractConnection], Awaitable[T]]
) -> T:
    redirects = 0
    while True:
        connection = location.connection(address)
        try:
            return await attempt(address, connection)
        except BaseException as error:
            await connection.disconnect(nowait=True)
            if not isinstance(error, _Elsewhere) or (redirects := redirects + 1) > _MOST_REDIRECTS:
                raise
            address = error.address


async def _at_any_node(
    location: Location, attempt: Callable[[Address, AbstractConnection], Awaitable[T]]
) -> T:
    """The connection of the attempt that succeeds is left open."""
    nodes, errors = _nodes.get(location, location.addresses), []
    for node in nodes:
        try:
            async with asyncio.timeout(_PATIENCE_WITH_ONE if len(nodes) > 1 else None):
                return await _starting_at(location, node, attempt)
        except FAILURES as error:
            errors.append(error)
            _nodes[location] = (*(other for other in _nodes.get(location, nodes) if other != node), node)
    raise errors[0]


def _endpoint(host: str, port: int, asked: Address) -> Address:
    """A node that does not know its own name leaves it out."""
    return asked[0] if host in ("", "?") else host, port


async def _successors_in_cluster(
    location: Location, address: Address, connection: AbstractConnection, key: str
) -> int:
    slot, known, shard = key_slot(key.encode()), list(location.addresses), []
    # This map leaves out the replicas that most primaries hold to have failed.
    for first, last, *listed in await command(connection, "CLUSTER", "SLOTS"):
        nodes = [(_endpoint((host or b"").decode(), port, address), name) for host, port, name, *_ in listed]
        known += [node for node, _ in nodes]
        if first <= slot <= last:
            shard = nodes
    if not shard:
        raise NotServing(f"no node of the cluster has slot {slot}")
    remaining = [node for node in _nodes.get(location, ()) if node in known]
    _nodes[location] = tuple(dict.fromkeys([*remaining, *known]))
    owner, name = shard[0]
    if name != await command(connection, "CLUSTER", "MYID"):
        raise _Elsewhere(owner)
    return len(shard) - 1


async def find_primary(location: Location, key: str) -> Primary:
    """The server that takes writes to `key`, with an open connection that the caller must close."""
    views = await ask_sentinels(location, location.service) if location.service else []
    watched = count_successors(views, len(location.addresses)) if views else None

    async def attempt(address: Address, connection: AbstractConnection) -> Primary:
        info, successors = await read_info(connection), watched
        if "sentinel_masters" in info:
            raise ConfigError(f"{location.shown} is a Sentinel: write redis+sentinel://HOST:PORT/SERVICE")
        if info.get("cluster_enabled") == "1":
            successors = await _successors_in_cluster(location, address, connection, key)
        if info["role"] != "master":
            raise NotServing("it is a replica; give the URL of its primary or of its Sentinels")
        return Primary(address, connection, info, successors)

    if views:
        return await _starting_at(location, views[0].primary, attempt)
    return await _at_any_node(location, attempt)


async def run_command(location: Location, *words: str) -> Any:
    """On a connection of its own, to the node that has the command's key."""
    is_invited = False

    async def attempt(address: Address, connection: AbstractConnection) -> Any:
        nonlocal is_invited
        if is_invited:
            is_invited = False
            await command(connection, "ASKING")
        try:
            reply = await command(connection, *words)
        except exceptions.AskError as redirect:
            is_invited = not isinstance(redirect, exceptions.MovedError)
            raise _Elsewhere(_endpoint(redirect.host, redirect.port, address)) from None
        await connection.disconnect(nowait=True)
        return reply

    if location.service:
        views = await ask_sentinels(location, location.service)
        return await _starting_at(location, views[0].primary, attempt)
    return await _at_any_node(location, attempt)
