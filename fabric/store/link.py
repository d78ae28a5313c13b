"""One process's line to Redis: a connection for batches and one for notices, kept alive together.

Where there are replicas, nothing is passed on, be it a verdict or a notice, until they have what it tells of.
"""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import OutOfMemoryError, ResponseError

from reach_fabric.fabric.store import script
from reach_fabric.fabric.store.batches import WITNESSED, Batches, OnVerdict, Outage
from reach_fabric.fabric.store.discovery import FAILURES, NotServing, command, find_primary, read_info
from reach_fabric.fabric.store.location import locate
from reach_fabric.fabric.store.server import (
    count_replicas,
    inspect_server,
    load_function,
    transport_of,
    unreachable,
)
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.identity import random_id

logger = logging.getLogger("reach_fabric")

PATIENCE = 5
"""Seconds of silence after which a connection counts as broken, and an impatient caller is told."""
REPLICA_PATIENCE_MS = 2000
MOURNING = 60
"""Seconds for which a primary that has lost its last replica is not trusted, if nobody can say why it did."""


def settle(future: asyncio.Future[Any], value: Any) -> None:
    if not future.done():
        future.set_result(value)


async def _skip_to_pong(connection: AbstractConnection) -> None:
    while True:
        with suppress(ResponseError):
            if await connection.read_response() == b"PONG":
                return


class Link:
    """A `patient` link waits out any outage; another gives its operations an `Outage` for a verdict."""

    def __init__(self, url: str, app: str, *, patient: bool) -> None:
        self.url, self.token, self.prefix = url, random_id(), script.key_prefix(app)
        self.confirmations = 0
        """How many replicas must have a write before it counts."""
        self.on_notices: Callable[[bytes], Awaitable[None]]
        self.on_reconnect: Callable[[], None]
        self.patient = patient
        self._location = locate(url)
        self._connections: list[AbstractConnection] = []
        # Until the app's settings are known, nothing is written.
        self._relaxed = True
        self._replica_seen = "", 0.0
        """The run id of the last server that had a replica, and when."""
        self._loop = asyncio.get_running_loop()
        self._batches = Batches(self.prefix, self.token)
        self._heard = 0
        self._runner: asyncio.Task[None] | None = None
        self._closed = False

    def send(
        self,
        operation: tuple[Any, ...],
        on_verdict: OnVerdict | None = None,
        carrier: Envelope | None = None,
        expected: int = 0,
        read: str | None = None,
    ) -> None:
        """Queue an operation, with the body of the envelope `carrier` beside it rather than in it.

        `expected` is the size of a large reply, which bounds its batch too.
        """
        if not self._closed:
            self._batches.add(operation, on_verdict, carrier, expected, read)
        # What a stopped host's last handlers say would be fenced anyway.
        elif not self.patient:
            raise Rejected("this fabric is closed: use it inside its `async with` block")

    def call(self, operation: tuple[Any, ...], expected: int = 0) -> asyncio.Future[Any]:
        """Queue an operation now; the future gets its verdict."""
        future = self._loop.create_future()
        self.send(operation, partial(settle, future), None, expected)
        return future

    def read_before(self, query: tuple[Any, ...], key: str, expected: int) -> asyncio.Future[Any]:
        """The future gets a pair, a string read outside Lua and the query's verdict, or an `Outage`."""
        future = self._loop.create_future()
        self.send(query, partial(settle, future), None, expected, self.prefix + key)
        return future

    async def answers(self) -> bool:
        """Whether Redis answers within a moment."""
        if self._batches.write is None:
            return False
        asked = self.call(("confirm",))
        answered, _ = await asyncio.wait([asked], timeout=PATIENCE / 2)
        return bool(answered) and not isinstance(asked.result(), Outage)

    async def open(self) -> None:
        try:
            await self._connect()
        except BaseException as error:
            await self._disconnect()
            if isinstance(error, FAILURES):
                raise Rejected(unreachable(self.url, error)) from None
            raise
        self._runner = self._loop.create_task(self._run(), context=contextvars.Context())

    async def close(self) -> None:
        self._closed = True
        # A task group drops a cancellation that comes together with a failure of one of its tasks.
        while self._runner is not None and not self._runner.done():
            self._runner.cancel()
            await asyncio.wait([self._runner], timeout=0.1)
        await self._disconnect()
        self._batches.give_up("the fabric was closed")

    @property
    def relaxed(self) -> bool:
        return self._relaxed

    @relaxed.setter
    def relaxed(self, relaxed: bool) -> None:
        """If that changes what a write waits for, nothing more goes over this connection."""
        self._relaxed, wanted = relaxed, self.server.confirmations(relaxed)
        if wanted != self.confirmations:
            self.confirmations, self._batches.write = wanted, None
            if self._commands.is_connected:
                transport_of(self._commands).abort()

    async def _connect(self) -> None:
        async with asyncio.timeout(PATIENCE):
            self._primary = primary = await find_primary(self._location, self.prefix)
            self._commands = primary.connection
            self._inbox, self._lookout = (self._location.connection(primary.address) for _ in range(2))
            self._connections = [self._commands, self._inbox, self._lookout]
            server = await inspect_server(primary, self.url)
            if self._has_had_replica(server.replicas) and primary.successors is None:
                server = replace(server, successors=1)
            server.require_fit(self.url, self._relaxed)
            self.server, self.confirmations = server, server.confirmations(self._relaxed)
            await load_function(self._commands)
            # An empty batch shows whether it would take a real one.
            await command(self._commands, *self._batches.call, WITNESSED if self.confirmations else 0, 0, "")
            if self.confirmations:
                await self._commands.send_command("WAIT", self.confirmations, REPLICA_PATIENCE_MS)
                await self._read_confirmation(self.confirmations)
            # A cluster would copy an ordinary message to every node.
            subscribe = "SSUBSCRIBE" if primary.info.get("cluster_enabled") == "1" else "SUBSCRIBE"
            await command(self._inbox, subscribe, f"{self.prefix}inbox:{self.token}")

    def _has_had_replica(self, replicas: int) -> bool:
        run_id, now = self._primary.info.get("run_id", "unknown"), self._loop.time()
        if replicas:
            self._replica_seen = run_id, now
        return self._replica_seen[0] == run_id and now - self._replica_seen[1] < MOURNING

    async def _read_confirmation(self, wanted: int) -> None:
        if (confirmed := await self._commands.read_response()) < wanted:
            raise NotServing(f"{confirmed} of {wanted} replicas confirmed a write")

    async def _disconnect(self) -> None:
        self._batches.write = None
        for connection in self._connections:
            await connection.disconnect(nowait=True)

    async def _run(self) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as group:
                    take = self._holding_back(group) if self.confirmations else self.on_notices
                    for part in (self._exchange(), self._listen(take), self._watch(), self._look_out()):
                        group.create_task(part)
            except ExceptionGroup as failures:
                error = failures.exceptions[0]
                if not isinstance(error, FAILURES):
                    logger.error("the link to Redis failed; reconnecting", exc_info=error)
            await self._reconnect(error)
            self.on_reconnect()

    async def _reconnect(self, error: Exception) -> None:
        began, pause, told = self._loop.time(), 0.01, False
        if isinstance(error, TimeoutError):
            began -= PATIENCE
        while True:
            await self._disconnect()
            if self._loop.time() - began >= PATIENCE:
                if not told:
                    logger.warning("%s; trying again", unreachable(self.url, error))
                told = True
                if not self.patient:
                    self._batches.give_up(unreachable(self.url, error))
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.25)
            try:
                return await self._connect()
            except (*FAILURES, ConfigError) as failure:
                error = failure

    async def _exchange(self) -> None:
        connection, transport, wanted = self._commands, transport_of(self._commands), self.confirmations
        # WAIT covers only the writes of its own connection, and all that came before them.
        wait = b"".join(connection.pack_command("WAIT", wanted, REPLICA_PATIENCE_MS)) if wanted else b""

        def write(tick: bytes) -> None:
            if not transport.is_closing():
                transport.write(tick + wait)

        while True:
            self._batches.resume(write, witnessed=bool(wanted))
            with suppress(OutOfMemoryError):
                await self._read_answers(wanted)
            # Too full for a parcel. A new subscription may be refused too, so repeat over this connection.
            self._batches.write = None
            await connection.send_command("PING")
            await _skip_to_pong(connection)

    async def _read_answers(self, confirmations: int) -> None:
        connection, batches = self._commands, self._batches
        while True:
            replies = [await connection.read_response()]
            while len(replies) < batches.flying[0].commands:
                replies.append(await connection.read_response())
            if confirmations:
                await self._read_confirmation(confirmations)
            batches.answer(replies)

    async def _listen(self, take: Callable[[bytes], Awaitable[None]]) -> None:
        while True:
            message = await self._inbox.read_response()
            self._heard += 1
            if message[0] in (b"message", b"smessage"):
                await take(message[2])
            elif message[0] == b"sunsubscribe":
                raise NotServing("the app's slot has moved")

    def _holding_back(self, group: asyncio.TaskGroup) -> Callable[[bytes], Awaitable[None]]:
        """Notices wait for a later batch to be confirmed. A reconnect drops them, and asks again."""
        held = asyncio.Queue[tuple[bytes, asyncio.Future[Any]]]()

        async def pass_on() -> None:
            while True:
                notices, confirmed = await held.get()
                await confirmed
                await self.on_notices(notices)

        group.create_task(pass_on())
        return lambda notices: held.put((notices, self.call(("confirm",))))

    async def _look_out(self) -> None:
        """Notice a new replica, which a server with no port cannot get."""
        while self._primary.info.get("tcp_port") != "0":
            await asyncio.sleep(1)
            replicas, _ = count_replicas(await read_info(self._lookout, "replication"))
            self._has_had_replica(replicas)
            if replicas > self.confirmations:
                raise NotServing("it has a new replica")

    async def _watch(self) -> None:
        """Notice a silent connection. Counting turns rather than time excuses a blocked event loop."""
        batches = self._batches
        answered, heard, stalled, quiet = batches.answered, self._heard, 0, 0
        while True:
            await asyncio.sleep(1)
            stalled = stalled + 1 if batches.flying and answered == batches.answered else 0
            quiet = quiet + 1 if heard == self._heard and not stalled else 0
            answered, heard = batches.answered, self._heard
            allowance = PATIENCE + sum(batch.size for batch in batches.flying) // 2**20
            if stalled >= allowance or quiet > 4 * PATIENCE:
                raise TimeoutError
            if quiet == PATIENCE:
                await self._inbox.send_command("PING")
