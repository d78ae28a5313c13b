"""A report's cells as people read them, and as a spreadsheet does."""

import csv
import io
import re
from typing import Any

from reach_fabric.protocols.reports import Kind, Report

_FORMULA_START = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
"""Also within a cell, which a spreadsheet set to another separator would split there."""
_UNITS = (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1))


def shown(cell: Any, kind: Kind) -> str:
    if cell is None:
        return "-"
    match kind:
        case "count":
            return f"{cell:,}"
        case "rate":
            return f"{cell:.2%}" if 0 < abs(cell) < 0.01 else f"{cell:.1%}"
        case "seconds":
            spans = (f"{cell / size:.1f} {unit}" for unit, size, least in _UNITS if cell >= size * least)
            return next(spans, f"{cell * 1000:.0f} ms")
        case "amount" | "number":
            return f"{cell:,.4f}" if 0 < abs(cell) < 0.1 else f"{cell:,.2f}"
        case "time":
            return f"{cell:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00").removesuffix(":00")
    return str(cell)


def to_csv(report: Report) -> bytes:
    """UTF-8 with the mark that Excel needs. No text can become a formula, and numbers stay numbers."""
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(column.name for column in report.columns)
    writer.writerows([_written(row[c.name], c.kind) for c in report.columns] for row in report.rows)
    return out.getvalue().encode("utf-8-sig")


def _written(cell: Any, kind: Kind) -> str:
    if cell is None:
        return ""
    if kind == "text":
        return _FORMULA_START.sub(r"\1'", cell)
    if kind == "time":
        return f"{cell:%Y-%m-%d %H:%M:%S}"
    return f"{cell:.9f}".rstrip("0").rstrip(".") if isinstance(cell, float) else str(cell)
