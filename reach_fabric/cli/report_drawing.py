"""A report on a terminal: its chart, and its table in as many parts as the width needs."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from reach_fabric.cli.output import out
from reach_fabric.fabric.reports.cells import shown
from reach_fabric.protocols.reports import Chart, Column, Report
from reach_fabric.protocols.wording import clip, inert

_COLOURS = ("blue", "green", "yellow", "magenta")
_EIGHTHS, _LEVELS = " ▏▎▍▌▋▊▉", "▁▂▃▄▅▆▇█"
_MOST_CHARTED, _WIDEST_CHART, _LONGEST_LABEL, _GAP = 12, 50, 40, "  "


def draw(report: Report) -> None:
    out.print(inert(report.title), style="bold")
    out.print(f"{report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} UTC\n", style="dim")
    if not report.rows:
        return out.print("The history has nothing for this.")
    if report.chart and out.encoding.startswith("utf"):
        charts = {"bars": _bars, "lines": _lines, "intervals": _intervals}
        for line in charts[report.chart.kind](report, report.chart):
            out.print(line)
        out.print()
    for line in _table(report):
        out.print(line)
    return None


def _cell(value: Any, column: Column) -> str:
    return inert(shown(value, column.kind)).replace("\t", " ")


def _columns(report: Report, names: Sequence[str]) -> list[Column]:
    return [column for name in names for column in report.columns if column.name == name]


def _padded(cells: Sequence[str]) -> list[str]:
    width = max(map(cell_len, cells))
    return [set_cell_size(cell, width) + _GAP for cell in cells]


def _labels(report: Report, chart: Chart, rows: Sequence[dict[str, Any]]) -> list[str]:
    named = _columns(report, chart.x)
    length = max(_LONGEST_LABEL // len(named), len("2030-01-31 09:00"))
    return _padded([" / ".join(clip(_cell(row[c.name], c), length) for c in named) for row in rows])


def _room(used: int) -> int:
    """Less what the figure after a chart takes."""
    return max(min(out.width - used - 14, _WIDEST_CHART), 10)


def _bars(report: Report, chart: Chart) -> Iterator[Text]:
    rows, series = report.rows[:_MOST_CHARTED], _columns(report, chart.y)
    labels, titles = _labels(report, chart, rows), _padded([column.title for column in series])
    room = _room(cell_len(labels[0] + titles[0]))
    top = max(row[name] or 0 for row in rows for name in chart.y)
    for row, label in zip(rows, labels, strict=True):
        for place, (column, title) in enumerate(zip(series, titles, strict=True)):
            value = row[column.name]
            whole, part = divmod(max(round(value / top * room * 8), 1) if value and value > 0 else 0, 8)
            bar = ("█" * whole + _EIGHTHS[part]).rstrip()
            start = " " * cell_len(label) if place else label
            yield Text.assemble(
                start, (title, "dim"), (bar and bar + " ", _COLOURS[place]), _cell(value, column)
            )


def _lines(report: Report, chart: Chart) -> Iterator[Text]:
    """Where there are more rows than room, a mark shows the highest of those that share it."""
    series, rows = _columns(report, chart.y), report.rows
    titles = _padded([column.title for column in series])
    room = _room(len(titles[0]) + len("up to "))
    share, width = -(-len(rows) // room), min(max(room // len(rows), 1), 3)
    for column, title, colour in zip(series, titles, _COLOURS, strict=False):
        values = [max(row[column.name] or 0, 0) for row in rows]
        peaks, top = [max(values[at : at + share]) for at in range(0, len(rows), share)], max(values)
        marks = "".join((_LEVELS[round(peak / top * 7)] if peak else " ") * width for peak in peaks)
        yield Text.assemble((title, "dim"), (marks, colour), f" up to {_cell(top, column)}")
    first, last = (label.strip() for label in _labels(report, chart, [rows[0], rows[-1]]))
    yield Text(f"{' ' * len(titles[0])}{first} to {last}", "dim")


def _intervals(report: Report, chart: Chart) -> Iterator[Text]:
    rows, (middle,) = report.rows[: 2 * _MOST_CHARTED], _columns(report, chart.y)
    labels, names = _labels(report, chart, rows), (chart.low or "", middle.name, chart.high or "")
    least, most = min(row[names[0]] for row in rows), max(row[names[2]] for row in rows)
    room = _room(cell_len(labels[0]))
    for row, label in zip(rows, labels, strict=True):
        low, at, high = (round((row[name] - least) / (most - least) * (room - 1)) for name in names)
        marks = [" "] * low + ["─"] * (high - low + 1) + [" "] * (room - high)
        marks[low], marks[high], marks[at] = "├", "┤", "●"
        yield Text.assemble(label, ("".join(marks), _COLOURS[0]), _cell(row[middle.name], middle))


def _table(report: Report) -> Iterator[Text]:
    """No figure is cut. Columns that do not fit follow below, beside the names of their rows again."""
    keys = list(report.chart.x if report.chart else [report.columns[0].name])
    has_total = report.total is not None and len(report.rows) + report.more > 1
    laid = {
        column.name: _laid_out(report, column, has_total, column.name == keys[0])
        for column in report.columns
        if column.name in keys or column.kind != "text" or any(row[column.name] for row in report.rows)
    }
    parts = [keys.copy()]
    for name in (name for name in laid if name not in keys):
        width = sum(cell_len(laid[other][0] + _GAP) for other in parts[-1]) + cell_len(laid[name][0])
        if report.chart and width > out.width and parts[-1] != keys:
            parts.append(keys.copy())
        parts[-1].append(name)
    for part in parts:
        heading, *lines = (
            _GAP.join(cells).rstrip() for cells in zip(*map(laid.__getitem__, part), strict=True)
        )
        yield Text(heading if part is parts[0] else f"\n{heading}", "bold")
        yield from map(Text, lines)


def _laid_out(report: Report, column: Column, has_total: bool, is_first: bool) -> list[str]:
    cells = [column.title, *(_cell(row[column.name], column) for row in report.rows)]
    if has_total and report.total:
        is_summed = column.name in report.total
        cells.append(_cell(report.total[column.name], column) if is_summed else "total" if is_first else "")
    if column.kind in ("text", "time"):
        return [cell.removesuffix(_GAP) for cell in _padded(cells)]
    width = max(map(len, cells))
    return [cell.rjust(width) for cell in cells]
