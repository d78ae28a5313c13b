"""A report's chart as shapes whose places are percentages, so that it fits any width."""

from dataclasses import dataclass
from datetime import datetime
from math import floor, log10
from typing import Any

from reach_fabric.protocols.reports import Column, Report

_MOST_GROUPS = 24


@dataclass(frozen=True)
class Mark:
    column: Column
    value: float | None
    at: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Group:
    """One row of the report. In a chart of lines, `at` is its place in time."""

    labels: list[tuple[Column, Any]]
    marks: list[Mark]
    at: float = 0


@dataclass(frozen=True)
class Drawing:
    kind: str
    series: list[Column]
    groups: list[Group]
    ticks: list[tuple[float, float]]
    """Each place with its value."""
    left_out: int

    def line(self, index: int) -> str:
        marks = ((group.at, group.marks[index]) for group in self.groups)
        return " ".join(f"{at},{100 - mark.at}" for at, mark in marks if mark.value is not None)


def drawing_of(report: Report) -> Drawing | None:
    chart, columns = report.chart, {column.name: column for column in report.columns}
    if chart is None or not report.rows:
        return None
    is_lines = chart.kind == "lines"
    rows = [row for row in report.rows if row[chart.x[0]]] if is_lines else report.rows[:_MOST_GROUPS]
    most = max((row.get(name) or 0 for row in rows for name in [*chart.y, chart.high or ""]), default=0)
    step, steps = _scale(most, is_whole=columns[chart.y[0]].kind == "count")

    def place(value: float | None) -> float | None:
        return None if value is None else round(max(value, 0) / (step * steps) * 100, 2)

    def group(row: dict[str, Any], at: float) -> Group:
        whiskers = place(row.get(chart.low or "")), place(row.get(chart.high or ""))
        marks = [Mark(columns[name], row[name], place(row[name]) or 0, *whiskers) for name in chart.y]
        return Group([(columns[name], row[name]) for name in chart.x], marks, at)

    places = _in_time([row[chart.x[0]] for row in rows]) if is_lines else [0.0] * len(rows)
    groups = sorted(map(group, rows, places), key=lambda group: group.at)
    ticks = [(round(count / steps * 100, 2), count * step) for count in range(steps + 1)]
    return Drawing(
        chart.kind, [columns[name] for name in chart.y], groups, ticks, len(report.rows) - len(rows)
    )


def _scale(most: float, is_whole: bool) -> tuple[float, int]:
    """A round step, and how many of them reach `most`."""
    if most <= 0:
        return 1, 1
    power = floor(log10(most / 5))
    unit = 10 ** (max(power, 0) if is_whole else power)
    return next(
        (unit * n, steps) for n in (1, 2, 5, 10, 20) for steps in range(1, 6) if unit * n * steps >= most
    )


def _in_time(times: list[datetime]) -> list[float]:
    seconds = [at.timestamp() for at in times]
    first, last = min(seconds, default=0), max(seconds, default=0)
    return [round((at - first) / (last - first) * 100, 2) if last > first else 50 for at in seconds]
