"""What the actors testify, in one file that no fault can take back and that Redis never sees."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct


class _Record(Struct, array_like=True, tag=True, gc=False):
    pass


class Began(_Record):
    task: str
    address: str


class Returned(_Record):
    pid: int


class Raised(_Record):
    pass


class Accepted(_Record):
    """A task that the store has taken. `lane` names the order that it must keep, if any."""

    task: str
    address: str
    lane: str | None = None


class Sent(_Record):
    delivery: str


class Receipt(_Record):
    """It leaves with a run's commit, so it exists only if that commit took effect."""

    task: str
    address: str
    run: str
    lane: str | None = None
    read: int | None = None
    wrote: int | None = None
    is_sent: bool = False
    """Whether it ended as a message that was sent to a person."""
    """Checksums of the key's state."""
    tells: list[Accepted] = []


Record = Began | Returned | Raised | Accepted | Sent | Receipt

_decode = msgspec.json.Decoder(Record).decode


@cache
def _descriptor(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND)


def testify(path: str, record: Record) -> None:
    # The first newline ends any record that a kill cut short.
    os.write(_descriptor(path), b"\n%b\n" % msgspec.json.encode(record))


class Evidence:
    def __init__(self, path: Path) -> None:
        path.touch()
        self.path, self._read = path, 0

    def news(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            file.seek(self._read)
            whole_lines = file.read().rpartition(b"\n")[0]
        self._read += len(whole_lines)
        for line in filter(None, whole_lines.split(b"\n")):
            # The writer of a cut record died before it could act on it.
            with suppress(msgspec.DecodeError):
                yield _decode(line)
