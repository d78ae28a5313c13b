"""`reach doctor`'s look at Redis. It stores nothing."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from time import time

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from reach_fabric.fabric.store import script
from reach_fabric.fabric.store.discovery import (
    FAILURES,
    Primary,
    ask_sentinels,
    command,
    fields_of,
    find_primary,
)
from reach_fabric.fabric.store.location import Location, locate
from reach_fabric.fabric.store.server import (
    Server,
    inspect_server,
    require_version,
    shown,
    unreachable,
)
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.findings import Finding, judge_clock
from reach_fabric.protocols.loopback import is_loopback

_PATIENCE = 20
_MOST_ARGUMENTS = 4
_TRIMMING, _REFUSING = 0.6, 0.75
_OWN_COMMANDS = ("FCALL", "FUNCTION LIST", "FUNCTION LOAD", "PING", "WAIT", "XREAD")
_BY_MODE = {
    "0": ("PUBLISH", "SUBSCRIBE", "PUBSUB NUMSUB"),
    "1": ("SPUBLISH", "SSUBSCRIBE", "PUBSUB SHARDNUMSUB", "ASKING"),
}
_ACL_CURE = "Grant it with `ACL SETUSER NAME ~reach:* &reach:* +@all -@admin -flushall -flushdb +config|get`."


@asynccontextmanager
async def _visit(url: str, app: str) -> AsyncIterator[Primary]:
    try:
        async with asyncio.timeout(_PATIENCE):
            primary = await find_primary(locate(url), script.key_prefix(app))
            try:
                yield primary
            finally:
                await primary.connection.disconnect(nowait=True)
    except exceptions.NoPermissionError as error:
        raise Rejected(f"{unreachable(url, error)}. {_ACL_CURE}") from None
    except FAILURES as error:
        raise Rejected(
            f"{unreachable(url, error)}. Check the URL, and that Redis is up and reachable."
        ) from None


async def _clock_ahead(primary: Primary) -> float:
    """The part of the difference that the time on the wire cannot explain."""
    before = time()
    seconds, microseconds = await command(primary.connection, "TIME")
    theirs = int(seconds) + int(microseconds) / 1e6
    return min(max(theirs, before), time()) - theirs


async def clock_ahead(url: str, app: str) -> float:
    """Of this machine against Redis, in seconds. Raises `Rejected` if Redis cannot be reached."""
    async with _visit(url, app) as primary:
        return await _clock_ahead(primary)


async def check_redis(url: str, app: str, *, relaxed: bool, memory: int | None) -> list[Finding]:
    """`relaxed` and `memory` are the app's settings."""
    findings: list[Finding] = []
    try:
        async with _visit(url, app) as primary:
            info = primary.info
            findings.append(Finding("redis", "ok", f"{shown(url)} answers"))
            valkey = info.get("valkey_version")
            version = f"Valkey {valkey}" if valkey else f"Redis {info['redis_version']}"
            findings.append(_judge("redis version", version, lambda: require_version(info, url)))
            if findings[-1].status == "ok":
                server = await inspect_server(primary, url)
                findings += [
                    _judge("redis eviction", "it evicts nothing", lambda: server.require_no_eviction(url)),
                    _durability(server, info, url, relaxed),
                    *await _failover(locate(url), server),
                    _memory(info, memory),
                    await _password(locate(url), primary),
                ]
                findings.append(await _permissions(primary, app))
                findings.append(judge_clock("clock", await _clock_ahead(primary)))
    except (Rejected, ConfigError) as error:
        findings.append(Finding("redis", "problem", str(error)))
    return findings


def _judge(check: str, if_well: str, require: Callable[[], None]) -> Finding:
    try:
        require()
    except ConfigError as error:
        return Finding(check, "problem", str(error))
    return Finding(check, "ok", if_well)


def _durability(server: Server, info: dict[str, str], url: str, relaxed: bool) -> Finding:
    check, replicas = "redis durability", server.confirmations(relaxed)
    safeguards = ["are synced to disk"] * server.syncs + [f"wait for {replicas} replica(s)"] * bool(replicas)
    finding = _judge(check, f"writes {' and '.join(safeguards)}", lambda: server.require_durability(url))
    if relaxed and not safeguards:
        cure = "If that matters, set appendonly yes and appendfsync always."
        return Finding(check, "warning", f"with `durability: relaxed`, a crash can lose tasks. {cure}")
    if finding.status == "ok" and replicas > server.replicas:
        missing = f"writes need {replicas} replica(s), and {server.replicas} follow the primary"
        return Finding(check, "problem", f"{missing}, so no work is accepted. Start or reconnect the others.")
    if finding.status == "ok" and info.get("aof_enabled") != "1":
        danger = "it keeps no log, so a restart before any failover empties it and its replicas"
        return Finding(check, "warning", f"{danger}. Set appendonly yes.")
    return finding


async def _failover(location: Location, server: Server) -> list[Finding]:
    if not location.service:
        return []
    views, check = await ask_sentinels(location, location.service), "redis failover"
    sentinels = int(views[0].about["num-other-sentinels"]) + 1
    if len(views) < max(sentinels, 3):
        cure = "Run at least three, and list them all in the URL."
        return [Finding(check, "warning", f"{len(views)} of {sentinels} Sentinels were heard. {cure}")]
    if not server.successors:
        return [Finding(check, "warning", "no replica could take over. Start one.")]
    return [Finding(check, "ok", f"{sentinels} Sentinels, and {server.successors} replica(s) to take over")]


def _memory(info: dict[str, str], app_limit: int | None) -> Finding:
    check, used = "redis memory", int(info["used_memory"]) - int(info.get("mem_not_counted_for_evict", 0))
    limits = [limit for limit in (int(info.get("maxmemory", 0)), app_limit) if limit]
    room = min(limits, default=int(info.get("total_system_memory", 0)) // 4)
    use = f"{used / 2**20:.0f} of {room / 2**20:.0f} MiB in use"
    cure = "Raise maxmemory or limits.memory, or discard reviewed failures."
    if room and used > room * _REFUSING:
        return Finding(check, "problem", f"{use}, so new tasks are refused. {cure}")
    if room and used > room * _TRIMMING:
        return Finding(check, "warning", f"{use}, so finished tasks are trimmed early. {cure}")
    if not limits:
        guess = "with no limit, a quarter of its machine's RAM is assumed"
        return Finding(check, "warning", f"{use}: {guess}. Set maxmemory, or limits.memory in reach.yaml.")
    return Finding(check, "ok", use)


async def _is_exposed(primary: Primary) -> bool:
    host, port = primary.address
    if port and not is_loopback(host):
        return True
    try:
        config = fields_of(await command(primary.connection, "CONFIG", "GET", "bind", "protected-mode"))
    except exceptions.ResponseError:
        return False
    listens_outside = not all(is_loopback(bound.lstrip("-")) for bound in config["bind"].split())
    return listens_outside and config["protected-mode"] == "no" and primary.info.get("tcp_port") != "0"


async def _password(location: Location, primary: Primary) -> Finding:
    check = "redis password"
    if not await _is_exposed(primary):
        return Finding(check, "ok", "it is reached on this machine only")
    credentials = ("username", "password", "ssl_certfile", "ssl_keyfile")
    options = {name: value for name, value in location.options.items() if name not in credentials}
    anonymous = replace(location, options=options).connection(primary.address)
    try:
        await command(anonymous, "PING")
    except FAILURES:
        return Finding(check, "ok", "it wants a credential")
    finally:
        await anonymous.disconnect(nowait=True)
    cure = "Set requirepass, or turn off the default user, and put the login in the URL."
    return Finding(check, "problem", f"anyone who can reach it can read and send tasks. {cure}")


async def _may_queue(connection: AbstractConnection, words: list[str], name: str) -> bool:
    """`name` stands for every key, channel and value."""
    for count in range(_MOST_ARGUMENTS + 1):
        try:
            await command(connection, *words, *[name] * count)
        except exceptions.NoPermissionError:
            return False
        except exceptions.ResponseError as error:
            if "wrong number of arguments" in str(error):
                continue
        # Without an argument, it has not been asked about the name.
        if count:
            break
    return True


async def _permissions(primary: Primary, app: str) -> Finding:
    """Redis checks a command when it is queued, and this transaction is never run.

    ACL DRYRUN needs an administrator, and Lua's acl_check_cmd can crash a server on too few arguments.
    """
    check, connection = "redis permissions", primary.connection
    needed = {*script.COMMANDS, *_OWN_COMMANDS, *_BY_MODE[primary.info.get("cluster_enabled", "0")]}
    uses = [(words, f"{script.key_prefix(app)}x") for words in needed]
    uses += [("SADD", script.APPS_KEY), ("SMEMBERS", script.APPS_KEY)]
    try:
        await command(connection, "MULTI")
    except exceptions.ResponseError:
        return Finding(check, "warning", f"they cannot be checked without MULTI. {_ACL_CURE}")
    denied = {words for words, name in uses if not await _may_queue(connection, words.split(), name)}
    # Closing discards the transaction, and needs no permission.
    await connection.disconnect()
    if denied:
        names = ", ".join(sorted(denied))
        return Finding(check, "problem", f"the user may not run {names} for this app. {_ACL_CURE}")
    return Finding(check, "ok", "the user may run all that is needed")
