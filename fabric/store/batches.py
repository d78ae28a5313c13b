"""Operations on their way to Redis, gathered into numbered batches.

Whatever queues up while a batch is in flight becomes the next one, so a busy process pays for one call
and one disk sync per batch, and an idle one waits for nothing. A full batch leaves at once, so that
Redis works while this process does. Batches are repeated until answered; the script makes that safe.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import hiredis
import msgspec

from reach_fabric.fabric.store import script
from reach_fabric.protocols.envelope import Envelope

logger = logging.getLogger("reach_fabric")

BATCH_OPERATIONS = 64
BATCH_BYTES = 2**20
WITNESSED = -1
"""In place of a number: the batch only queries, but must write something for a WAIT to cover."""
_PARCEL_LIFETIME_MS = 60_000
_ONLY_STORED = {
    ("post", "dispatch"),
    ("delegate", "dispatch"),
    ("delegate", "step"),
    ("commit", "result"),
    ("succeed", "result"),
}
"""The operations, with their envelopes' kinds, that can take a parcel for a body: see parcels.lua."""

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode

OnVerdict = Callable[[Any], object]


@dataclass(frozen=True)
class Outage:
    """The verdict on an operation that Redis did not answer."""

    message: str
    sent: bool


class Batch:
    __slots__ = (
        "bodies",
        "commands",
        "large",
        "listeners",
        "number",
        "operations",
        "reads",
        "size",
        "writes",
    )

    def __init__(self) -> None:
        self.operations: list[bytes] = []
        self.bodies: list[str] = []
        self.listeners: list[OnVerdict | None] = []
        self.large: list[int] = []
        """The places of the bodies that can go as parcels."""
        self.reads: dict[int, str] = {}
        """By an operation's place, the key that is read before it."""
        self.size = self.number = self.commands = 0
        self.writes = False

    def tell(self, verdicts: list[Any]) -> None:
        for listener, verdict in zip(self.listeners, verdicts, strict=True):
            if listener is not None:
                listener(verdict)
            elif isinstance(verdict, dict) and verdict.get("refused") == "broken":
                logger.error("an operation failed inside Redis: %s", verdict["detail"])


class Batches:
    def __init__(self, prefix: str, token: str) -> None:
        self.write: Callable[[bytes], None] | None = None
        """Puts a command on the connection, while there is one."""
        self.flying: deque[Batch] = deque()
        self.answered = 0
        self.call = "FCALL", script.FUNCTION, 1, prefix, token
        self._parcel_prefix = f"{prefix}parcel:{token}/"
        self._loop = asyncio.get_running_loop()
        self._full: deque[Batch] = deque()
        self._open = Batch()
        self._numbered = self._unnumbered = 0

    def add(
        self,
        operation: tuple[Any, ...],
        on_verdict: OnVerdict | None,
        carrier: Envelope | None,
        expected: int,
        read: str | None,
    ) -> None:
        batch = self._open
        if carrier is None or carrier.body is None:
            packed, body = pack(operation), ""
        else:
            body, carrier.body = carrier.body, None
            try:
                packed = pack(operation)
            finally:
                carrier.body = body
            if len(body) > script.LARGE_BODY and (operation[0], carrier.kind) in _ONLY_STORED:
                batch.large.append(len(batch.bodies))
        if read:
            batch.reads[len(batch.bodies)] = read
        batch.operations.append(packed)
        batch.bodies.append(body)
        batch.listeners.append(on_verdict)
        batch.size += len(packed) + len(body) + expected
        batch.writes = batch.writes or operation[0] in script.WRITES
        count = len(batch.listeners)
        if count >= BATCH_OPERATIONS or batch.size >= BATCH_BYTES:
            self._full.append(batch)
            self._open = Batch()
            self._launch()
        elif count == 1 and not self.flying:
            self._loop.call_soon(self._launch)

    def _launch(self) -> None:
        while self.write and len(self.flying) < script.WINDOW:
            if self._full:
                batch = self._full.popleft()
            elif self._open.listeners and not self.flying:
                batch, self._open = self._open, Batch()
            else:
                return
            if batch.writes:
                batch.number = self._numbered = self._numbered + 1
            self._transmit(batch)

    def _transmit(self, batch: Batch) -> None:
        follows = any(earlier.writes for earlier in self.flying)
        number = batch.number or self._unnumbered
        commands: list[Any] = [("MGET", *batch.reads.values())] if batch.reads else []
        bodies = batch.bodies
        if batch.large:
            bodies = [*bodies, " ".join(str(place + 1) for place in batch.large)]
            for place in batch.large:
                bodies[place] = key = f"{self._parcel_prefix}{number}.{place}"
                commands.append(("SET", key, batch.bodies[place], "PX", _PARCEL_LIFETIME_MS))
            # A full Redis refuses a plain SET but takes a commit, so a repeat carries its bodies itself.
            batch.large = []
        commands.append((*self.call, number, int(follows), b"".join(batch.operations), *bodies))
        batch.commands = len(commands)
        self.flying.append(batch)
        if self.write:
            self.write(b"".join(map(hiredis.pack_command, commands)))

    def resume(self, write: Callable[[bytes], None], *, witnessed: bool) -> None:
        """Go on over a new connection, starting with the batches that were not answered."""
        self._unnumbered = WITNESSED if witnessed else 0
        self.write, unanswered, self.flying = write, self.flying, deque()
        for batch in unanswered:
            self._transmit(batch)
        self._launch()

    def answer(self, replies: list[Any]) -> None:
        """Take the replies to all the commands of the oldest batch."""
        verdicts, batch = unpack(replies[-1]), self.flying.popleft()
        if batch.reads:
            for place, value in zip(batch.reads, replies[0], strict=True):
                verdicts[place] = value, verdicts[place]
        self.answered += 1
        batch.tell(verdicts)
        # After what these verdicts woke has had its turn to add to it.
        self._loop.call_soon(self._launch)

    def give_up(self, message: str) -> None:
        """Tell every listener of an outage. Batches in flight are still repeated, so none is overtaken."""
        unsent, self._full, self._open = [*self._full, self._open], deque(), Batch()
        for batches, sent in ((self.flying, True), (unsent, False)):
            for batch in batches:
                batch.tell([Outage(message, sent)] * len(batch.listeners))
                batch.listeners = [None] * len(batch.listeners)
