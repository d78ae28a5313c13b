"""One process's line to Redis: operations go out in batches, and notices come in.

One batch is in flight at a time, and whatever queues up meanwhile is the next, so a busy process
pays for one script call and one disk sync per batch while an idle one waits for nothing. A batch is
repeated until it is answered; the script makes that safe.
"""

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import hiredis
import msgspec

from reach_fabric.fabric.store import script
from reach_fabric.fabric.store.server import (
    FAILURES,
    command,
    inspect_server,
    load_function,
    new_connection,
    unreachable,
)
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.identity import random_id

logger = logging.getLogger("reach_fabric")

BATCH_OPERATIONS = 64
BATCH_BYTES = 2**20
PATIENCE = 5
"""Seconds of silence after which a connection counts as broken, and an impatient caller is told."""
_WAIT_FOR_A_REPLICA: Any = ("WAIT", 1, 2000)

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode

OnVerdict = Callable[[Any], object]
_Request = tuple[bytes, str, OnVerdict | None, int]
"""The packed operation, its body, who wants its verdict, and its weight in bytes."""


@dataclass(frozen=True)
class Outage:
    """The verdict on an operation that Redis did not answer."""

    message: str
    sent: bool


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
        self._queued: deque[_Request] = deque()
        self._flying: list[_Request] = []
        self._batch = 0
        self._wakeup: asyncio.Future[None] | None = None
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
        if self._closed:
            raise Rejected("this fabric is closed: use it inside its `async with` block")
        if carrier is None or carrier.body is None:
            packed, body = pack(operation), ""
        else:
            body, carrier.body = carrier.body, None
            try:
                packed = pack(operation)
            finally:
                carrier.body = body
        self._queued.append((packed, body, on_verdict, len(packed) + len(body) + expected))
        if self._wakeup is not None:
            settle(self._wakeup, None)
            self._wakeup = None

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
        self._report_outage("the fabric was closed")

    async def _connect(self) -> None:
        async with asyncio.timeout(PATIENCE):
            self.server = await inspect_server(self._commands, self.url)
            await load_function(self._commands)
            await command(self._inbox, "SUBSCRIBE", f"{self.prefix}inbox:{self.token}")

    async def _disconnect(self) -> None:
        await self._commands.disconnect(nowait=True)
        await self._inbox.disconnect(nowait=True)

    async def _run(self) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as group:
                    for part in (self._pump(), self._listen(), self._watch()):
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
                    self._report_outage(unreachable(self.url, error))
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.25)
            try:
                await self._connect()
                return self.server.require_fit(self.url, self.relaxed)
            except (*FAILURES, ConfigError) as failure:
                error = failure

    def _report_outage(self, message: str) -> None:
        """The batch in flight is still repeated, so that nothing sent later can overtake it."""
        flying, queued = self._flying, self._queued
        self._flying, self._queued = [(packed, body, None, size) for packed, body, _, size in flying], deque()
        for requests, sent in ((flying, True), (queued, False)):
            for _, _, on_verdict, _ in requests:
                if on_verdict is not None:
                    on_verdict(Outage(message, sent))

    def _take_batch(self) -> None:
        queued, flying, room = self._queued, self._flying, BATCH_BYTES
        while queued and len(flying) < BATCH_OPERATIONS and (not flying or queued[0][3] <= room):
            flying.append(request := queued.popleft())
            room -= request[3]
        self._batch += 1

    async def _pump(self) -> None:
        connection, replicated = self._commands, self.server.replicas > 0
        while True:
            if not self._flying:
                if not self._queued:
                    self._wakeup = self._loop.create_future()
                    await self._wakeup
                self._take_batch()
            packed, bodies, _, _ = zip(*self._flying, strict=True)
            tick: Any = (
                "FCALL",
                script.FUNCTION,
                1,
                self.prefix,
                self.token,
                self._batch,
                b"".join(packed),
                *bodies,
            )
            commands = [hiredis.pack_command(tick)]
            if replicated:
                commands.append(hiredis.pack_command(_WAIT_FOR_A_REPLICA))
            await connection.send_packed_command(commands, check_health=False)
            verdicts = unpack(await connection.read_response())
            if replicated and not await connection.read_response():
                raise TimeoutError("no replica confirmed the write")
            answered, self._flying = self._flying, []
            for (_, _, on_verdict, _), verdict in zip(answered, verdicts, strict=True):
                if on_verdict is not None:
                    on_verdict(verdict)
                elif verdict.__class__ is dict and verdict.get("refused") == "broken":
                    logger.error("an operation failed inside Redis: %s", verdict["detail"])

    async def _listen(self) -> None:
        while True:
            message = await self._inbox.read_response()
            self._heard += 1
            if message[0] == b"message":
                await self.on_notices(message[2])

    async def _watch(self) -> None:
        """Notice a silent connection. Counting turns rather than time excuses a blocked event loop."""
        batch, heard, stalled, quiet = self._batch, self._heard, 0, 0
        while True:
            await asyncio.sleep(1)
            stalled = stalled + 1 if self._flying and batch == self._batch else 0
            quiet = quiet + 1 if heard == self._heard and not stalled else 0
            batch, heard = self._batch, self._heard
            allowance = PATIENCE + sum(request[3] for request in self._flying) // 2**20
            if stalled + 1 >= allowance or quiet > 4 * PATIENCE:
                raise TimeoutError
            if quiet == PATIENCE:
                await self._inbox.send_command("PING")
