"""One process's line to Redis: a connection for batches and one for notices, kept alive together."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from reach_fabric.fabric.store import script
from reach_fabric.fabric.store.batches import Batches, OnVerdict, unpack
from reach_fabric.fabric.store.server import (
    FAILURES,
    command,
    inspect_server,
    load_function,
    new_connection,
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


def settle(future: asyncio.Future[Any], value: Any) -> None:
    if not future.done():
        future.set_result(value)


class Link:
    """A `patient` link waits out any outage; another gives its operations an `Outage` for a verdict."""

    def __init__(self, url: str, app: str, *, patient: bool) -> None:
        self.url, self.token, self.prefix = url, random_id(), script.key_prefix(app)
        self.relaxed = True
        self.on_notices: Callable[[bytes], Awaitable[None]]
        self.on_reconnect: Callable[[], None]
        self._patient = patient
        self._commands, self._inbox = new_connection(url), new_connection(url)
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
    ) -> None:
        """Queue an operation, with the body of the envelope `carrier` beside it rather than in it.

        `expected` is the size of a large reply, which bounds its batch too.
        """
        if not self._closed:
            self._batches.add(operation, on_verdict, carrier, expected)
        # What a stopped host's last handlers say would be fenced anyway.
        elif not self._patient:
            raise Rejected("this fabric is closed: use it inside its `async with` block")

    def call(self, operation: tuple[Any, ...], expected: int = 0) -> asyncio.Future[Any]:
        """Queue an operation now; the future gets its verdict."""
        future = self._loop.create_future()
        self.send(operation, partial(settle, future), None, expected)
        return future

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
        if self._runner is not None:
            self._runner.cancel()
            await asyncio.wait([self._runner])
        await self._disconnect()
        self._batches.give_up("the fabric was closed")

    async def _connect(self) -> None:
        async with asyncio.timeout(PATIENCE):
            self.server = await inspect_server(self._commands, self.url)
            await load_function(self._commands)
            await command(self._inbox, "SUBSCRIBE", f"{self.prefix}inbox:{self.token}")

    async def _disconnect(self) -> None:
        self._batches.write = None
        await self._commands.disconnect(nowait=True)
        await self._inbox.disconnect(nowait=True)

    async def _run(self) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as group:
                    for part in (self._exchange(), self._listen(), self._watch()):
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
                if not self._patient:
                    self._batches.give_up(unreachable(self.url, error))
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.25)
            try:
                await self._connect()
                return self.server.require_fit(self.url, self.relaxed)
            except (*FAILURES, ConfigError) as failure:
                error = failure

    async def _exchange(self) -> None:
        connection, transport = self._commands, transport_of(self._commands)
        # WAIT covers only the writes of its own connection.
        wait = (
            b"".join(connection.pack_command("WAIT", 1, REPLICA_PATIENCE_MS)) if self.server.replicas else b""
        )

        def write(tick: bytes) -> None:
            if not transport.is_closing():
                transport.write(tick + wait)

        self._batches.resume(write)
        while True:
            verdicts = unpack(await connection.read_response())
            if wait and not await connection.read_response():
                raise TimeoutError("no replica confirmed the write")
            self._batches.answer(verdicts)

    async def _listen(self) -> None:
        while True:
            message = await self._inbox.read_response()
            self._heard += 1
            if message[0] == b"message":
                await self.on_notices(message[2])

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
