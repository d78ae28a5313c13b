"""What a group finds. It notes each figure at once, in a file, so that a crash loses only what is to come."""

import asyncio
import json
import os
import statistics
import traceback
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.load import Call, drive

NOTES = "BENCH_NOTES"
"""The variable that names the file."""
MISSED, FAILED = "**missed**", "**failed**"

Cells = Mapping[str, float | str]


@dataclass(frozen=True)
class Effort:
    seconds: float
    """Of one run of a row that has a target. Other rows get a quarter."""
    rounds: int
    scale: float
    """Multiplies the numbers of keys, tasks and people that a group stores."""
    rows: str
    """In the groups of features and channels, only the rows whose names hold this."""

    @property
    def brief(self) -> float:
        return self.seconds / 4

    def of(self, count: int) -> int:
        return round(count * self.scale)


def note(table: str, row: str, cells: Cells) -> None:
    """A later note replaces the cells that it names."""
    with Path(os.environ[NOTES]).open("a") as notes:
        print(json.dumps([table, row, cells]), file=notes)
    print(f"  {row}: {'; '.join(f'{name} {shown(cell)}' for name, cell in cells.items())}", flush=True)


def tables_in(notes: Path) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for table, row, cells in map(json.loads, notes.read_text().splitlines()):
        tables.setdefault(table, {}).setdefault(row, {}).update(cells)
    return tables


def shown(cell: float | str) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"


def verdict(figure: float, target: float, *, at_most: bool = False) -> Cells:
    is_met = figure <= target if at_most else figure >= target
    return {"Target": f"{target:,g} or {'less' if at_most else 'more'}: {'met' if is_met else MISSED}"}


def judged(ratios: Sequence[float], target: float, *, at_most: bool = False) -> Cells:
    ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    return {"Ratio": ratio, "Range": spread, **verdict(ratio, target, at_most=at_most)}


@asynccontextmanager
async def guarded(name: str, seconds: float) -> AsyncIterator[None]:
    """A row that raises or hangs is noted, and the group goes on."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        traceback.print_exception(error, limit=-3, chain=False)
        note("Faults", name, {"Fault": f"{FAILED}: {repr(error)[:200]}"})


async def note_calls(table: str, calls: Mapping[str, Call], callers: int, effort: Effort) -> None:
    for name, call in calls.items():
        async with guarded(name, 30 + effort.seconds):
            alone = await drive(call, 1, effort.brief / 2, warm_up=0.2)
            together = await drive(call, callers, effort.brief, warm_up=0)
            rate = {f"Per second, {callers} callers": together.rate}
            note(
                table,
                name,
                {
                    **rate,
                    "ms, one caller": alone.median_ms,
                    "ms of CPU for each": together.cpu * 1000 / together.calls,
                },
            )
