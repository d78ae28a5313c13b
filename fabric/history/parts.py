"""The names of the archive's files, from which alone a reader knows which to read.

A part holds one day's rows of the batches `first` to `last` of one series, that of one Redis. A file is never
changed: it is replaced by one with a wider range, or with the same range and a later version. Ranges are
aligned blocks, so two are either nested or apart, and one new file takes the place of all that it covers.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import groupby
from typing import NamedTuple

FOLDER = "history"
FAN_IN = 8
_FEWEST_MERGED, _LARGEST_MERGED = 4, 128 * 2**20
_NAME = re.compile(FOLDER + r"/day=(\d{4}-\d\d-\d\d)/([0-9a-f]+)_(\d+)_(\d+)_(\d+)\.parquet")


class Part(NamedTuple):
    day: date
    series: str
    first: int
    last: int
    version: int = 0
    size: int = 0
    modified: float = 0

    @property
    def name(self) -> str:
        return f"{folder_of(self.day)}/{self.series}_{self.first:09}_{self.last:09}_{self.version}.parquet"


def folder_of(day: date) -> str:
    return f"{FOLDER}/day={day}"


def part_named(name: str, size: int, modified: float) -> Part | None:
    if not (found := _NAME.fullmatch(name)):
        return None
    day, series, first, last, version = found.groups()
    return Part(date.fromisoformat(day), series, int(first), int(last), int(version), size, modified)


def with_covers(parts: Iterable[Part]) -> Iterator[tuple[Part, Part]]:
    """Each with the part that now holds its rows, which may be itself."""
    cover = None
    for part in sorted(
        parts, key=lambda part: (part.day, part.series, part.first, -part.last, -part.version)
    ):
        if not (cover and cover[:2] == part[:2] and part.last <= cover.last):
            cover = part
        yield part, cover


def current(parts: Iterable[Part]) -> list[Part]:
    return [part for part, cover in with_covers(parts) if part is cover]


def merges(parts: Iterable[Part], series: str, done: int) -> Iterator[tuple[Part, list[Part]]]:
    """Wider parts to write, each with those that it replaces. `done` batches will get no more rows."""
    own = [part for part in current(parts) if part.series == series]
    width = 1
    while width * FAN_IN <= done:
        width *= FAN_IN
    yield from _merges_within(own, width, done)


def _merges_within(parts: list[Part], width: int, done: int) -> Iterator[tuple[Part, list[Part]]]:
    for (day, block), members in groupby(parts, lambda part: (part.day, part.first // width)):
        inside, last = list(members), (block + 1) * width - 1
        if len(inside) < _FEWEST_MERGED:
            continue
        if last < done and sum(part.size for part in inside) <= _LARGEST_MERGED:
            yield Part(day, inside[0].series, block * width, last), inside
        else:
            yield from _merges_within(inside, width // FAN_IN, done)
