"""Prints the results as Markdown. With --write, puts them in docs/speed.md and draws its chart."""

import argparse
import json
import sys
from html import escape
from pathlib import Path
from typing import Any

from benchmarks.results import shown

RESULTS = Path(sys.prefix, "bench-results.json")
PAGE = Path(__file__).parent.parent / "docs" / "speed.md"
START, END = "<!-- figures -->\n", "<!-- end of figures -->\n"
OURS, PEERS_TABLE = "Reach Fabric", "Beside the peers"
SYSTEMS = OURS, "taskiq", "Restate", "Celery", "AutoGen", "Ray"
CHARTED = {
    "ask, per second": "Asks per second",
    "tree, per second": "Trees per second",
    "latency, median ms": "One ask, ms (less is better)",
}
_TITLES = {"import": "Importing people", "reports": "Reports", "campaign": "A campaign"}


def _table(rows: dict[str, dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    columns.sort(key=lambda column: column in ("Ratio", "Range", "Target"))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[row, *(shown(cells.get(column, "")) for column in columns)] for row, cells in rows.items()]
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in line)} |" for line in lines)


def markdown(results: dict[str, Any]) -> str:
    tables: dict[str, Any] = {}
    texts = []
    for name, group in results.items():
        for title, rows in group["tables"].items():
            tables.setdefault(title, {}).update(rows)
        if text := group["text"]:
            body = text if text.startswith("|") else f"```text\n{text}\n```"
            texts.append(f"### {_TITLES.get(name, name.capitalize())}\n\n{body}")
    machines = "; ".join(dict.fromkeys(group["machine"] for group in results.values()))
    sections = [f"### {title}\n\n{_table(rows)}" for title, rows in tables.items()]
    return "\n\n".join([f"Measured on {machines}.", *sections, *texts]) + "\n"


def chart(rows: dict[str, dict[str, Any]]) -> str:
    """Its grey and blue read on white and on black, since an image cannot see the theme of its page."""
    left, panel, longest, line, shapes = 100, 220, 150, 24, []

    def text(x: float, y: int, words: str, more: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y}"{more}>{escape(words)}</text>')

    for place, system in enumerate(SYSTEMS):
        text(left - 10, 45 + place * line, system, ' text-anchor="end"')
    for number, (row, title) in enumerate(CHARTED.items()):
        x, figures = left + number * panel, {s: rows[row][s] for s in SYSTEMS if s in rows.get(row, {})}
        text(x, 18, title, ' font-weight="bold"')
        for system, figure in figures.items():
            y, width = 32 + SYSTEMS.index(system) * line, longest * figure / max(figures.values())
            fill = ' fill="#2f81f7"' if system == OURS else ' opacity="0.6"'
            shapes.append(f'<rect x="{x}" y="{y}" width="{width:.1f}" height="17" rx="2"{fill}/>')
            text(x + width + 6, y + 13, shown(figure))
    size = f'width="{left + len(CHARTED) * panel}" height="{36 + len(SYSTEMS) * line}"'
    style = 'font-family="system-ui, sans-serif" font-size="13" fill="#737b86"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FILE")
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()
    if not given.results.exists():
        parser.error(f"{given.results} does not exist: run `make bench` first")
    results = json.loads(given.results.read_text())
    print(figures := markdown(results))
    if given.write:
        before, rest = PAGE.read_text().split(START)
        if rows := results.get("peers", {}).get("tables", {}).get(PEERS_TABLE):
            PAGE.with_suffix(".svg").write_text(chart(rows))
            figures = f"![Asks, trees and latency beside five peers](speed.svg)\n\n{figures}"
        PAGE.write_text(before + START + figures + END + rest.split(END)[1])


if __name__ == "__main__":
    main()
