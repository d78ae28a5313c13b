"""The plan of faults, and how each is inflicted."""

import asyncio
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from random import Random

import psutil

from reach_fabric.actors.private_redis import PrivateRedis
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.health import Heartbeat

KILL_ACTOR, PAUSE_ACTOR, KILL_REDIS, CUT = KINDS = (
    "kill actor",
    "pause actor",
    "kill Redis",
    "cut connections",
)
_DECK = KILL_ACTOR, KILL_ACTOR, PAUSE_ACTOR, PAUSE_ACTOR, KILL_REDIS, CUT, CUT, CUT
_LOOK_EVERY = 0.03
_HOLD_REDIS_MS = 200
# The actor goes on when our end of the pipe closes, even if this process is killed.
_PAUSED_UNTIL_EOF = 'kill -STOP "$1"; read _; kill -CONT "$1"'


@dataclass(frozen=True)
class Fault:
    kind: str
    strikes_at: int
    holds_load_at: int
    """Both count tasks sent. The load passes the second only once the fabric has recovered."""
    address: str
    replica: int
    """The victim, if it is an actor."""
    severity: float
    """From 0 to 1: how far a pause outlasts the lease, or how often connections are cut."""


def plan_faults(faults: int, tasks: int, replicas: Mapping[str, int], chance: Random) -> list[Fault]:
    """The first of several replicas is spared, so that a leak has a long life in which to show."""
    victims = [(address, n) for address, count in replicas.items() for n in range(count > 1, count)]
    kinds = chance.sample(KINDS, len(KINDS))
    while len(kinds) < faults:
        kinds += chance.sample(_DECK, len(_DECK))
    return [
        Fault(
            kind,
            int((number + chance.uniform(0.1, 0.4)) * tasks / faults) + 1,
            (number + 1) * tasks // faults + 1,
            *chance.choice(victims),
            chance.random(),
        )
        for number, kind in enumerate(kinds[:faults])
    ]


def own_process(pid: int) -> psutil.Process | None:
    """The process, if it lives and descends from this one."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if psutil.Process() in process.parents() and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


@contextmanager
def _paused(process: psutil.Process) -> Iterator[None]:
    command = ["sh", "-c", _PAUSED_UNTIL_EOF, "sh", str(process.pid)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True):
        yield


class Saboteur:
    def __init__(
        self,
        fabric: Fabric,
        redis: PrivateRedis,
        replicas: Mapping[str, int],
        on_lease_lost: Callable[[int], None],
    ) -> None:
        self._fabric, self._redis, self._replicas = fabric, redis, replicas
        self._on_lease_lost = on_lease_lost

    async def inflict(self, fault: Fault) -> bool:
        """False if its victim was not there to be hit."""
        if fault.kind == KILL_REDIS:
            server = self._redis.process
            server.kill()
            await asyncio.to_thread(server.wait)
        elif fault.kind == CUT:
            for _ in range(1 + int(fault.severity * 4)):
                for kind in ("normal", "pubsub"):
                    await self._command("CLIENT", "KILL", "TYPE", kind)
                await asyncio.sleep(_LOOK_EVERY)
        else:
            hosts = sorted((await self._hosts())[fault.address], key=lambda host: host.replica)
            victim = own_process(hosts[fault.replica].pid) if fault.replica < len(hosts) else None
            if victim is None:
                return False
            if fault.kind == PAUSE_ACTOR:
                await self._pause(victim, fault)
            else:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
                await self._until_lease_ends(victim, fault.address)
        return True

    async def _pause(self, victim: psutil.Process, fault: Fault) -> None:
        with _paused(victim):
            await self._until_lease_ends(victim, fault.address)
            self._on_lease_lost(victim.pid)
            await asyncio.sleep(fault.severity / 2)
            # An actor exits on hearing that its lease is gone. Delaying that news lets its commits out first.
            await self._command("CLIENT", "PAUSE", str(_HOLD_REDIS_MS))

    async def _until_lease_ends(self, victim: psutil.Process, address: str) -> None:
        while any(host.pid == victim.pid for host in (await self._hosts())[address]):
            await asyncio.sleep(_LOOK_EVERY)

    async def until_whole(self) -> None:
        """Every replica has a lease and listens for claims."""
        while True:
            hosts = await self._hosts()
            if all(len(hosts[address]) >= count for address, count in self._replicas.items()):
                listeners = (await self._command("CLIENT", "LIST", "TYPE", "pubsub")).splitlines()
                # The drill and the health aggregator listen too.
                if len(listeners) >= sum(self._replicas.values()) + 2:
                    return
            await asyncio.sleep(_LOOK_EVERY)

    async def _hosts(self) -> dict[str, list[Heartbeat]]:
        while True:
            with suppress(Rejected):
                return {queue.address: queue.hosts for queue in (await self._fabric.overview()).queues}

    async def _command(self, *words: str) -> bytes:
        while True:
            with suppress(Rejected):
                answer: bytes = await ask_once(self._redis.url, *words)
                return answer
            await asyncio.sleep(_LOOK_EVERY)
