"""Rows on their way to DuckDB, as JSON lines in a file for each day, so that no batch is all in memory."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from pathlib import Path

import msgspec

from reach_fabric.fabric.history.rows import DAY, Row
from reach_fabric.protocols.events import instant

_encode_lines = msgspec.json.Encoder().encode_lines


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._days: set[int] = set()
        self.count = 0

    def add(self, rows: Iterable[Row]) -> None:
        by_day = defaultdict(list)
        for row in rows:
            by_day[row.time // DAY].append(row)
        for day, of_day in by_day.items():
            with (self._folder / f"{day}.json").open("ab") as file:
                file.write(_encode_lines(of_day))
            self._days.add(day)
            self.count += len(of_day)

    def paths(self) -> list[tuple[date, Path]]:
        return [(instant(day * DAY).date(), self._folder / f"{day}.json") for day in sorted(self._days)]
