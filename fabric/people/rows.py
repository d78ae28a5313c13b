"""The rows of a CSV or JSON Lines file, one at a time, each as its line and its cells by column."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

Row = tuple[int, dict[str, Any] | str]
"""In place of its cells, a row that cannot be read has the reason."""

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_LONGEST_LINE = 2**20
_FENCE = re.compile(r"```\w*\s*")
_NOT_TEXT = {"PK\x03\x04": "a workbook or an archive", "\x00": "not in this encoding"}


class BadFile(Exception):
    """Nothing more can be read from it."""


def read_rows(
    file: TextIO, is_id: Callable[[str], bool], on_header: Callable[[list[str]], None]
) -> Iterator[Row]:
    """A CSV file's header is its first row with a column that `is_id`."""
    lines = _lines(file)
    head = list(islice(lines, _HEADER_WITHIN))
    for sign, cause in _NOT_TEXT.items():
        if head and sign in head[0]:
            raise BadFile(f"is {cause}. Save it as CSV UTF-8, or give its encoding")
    first = next((line.strip() for line in head if line.strip() and not _is_comment(line)), "")
    if re.match(r"\[\s*(\{|\]|$)|\{$", first):
        raise BadFile("is JSON, not JSON Lines. Put each person on one line, as `jq -c '.[]'` does")
    if re.match(r'\{\s*["\'}]', first):
        return _json_rows(chain(head, lines))
    place, separator, header = _find_header(head, is_id)
    on_header(header)
    return _csv_rows(chain(head[place + 1 :], lines), place + 1, separator, header)


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
        if len(line) == _LONGEST_LINE:
            raise BadFile(f"line {number} is longer than {_LONGEST_LINE:,} characters")
        # Files that were joined have a byte-order mark each, and DOS ends one with Ctrl-Z.
        line = line.lstrip("\ufeff").removesuffix("\x1a")
        yield "\n" if line.startswith("```") and _FENCE.fullmatch(line) else line


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("# ", "//"))


def _json_rows(lines: Iterator[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not line.strip() or _is_comment(line):
            continue
        try:
            # A number stays as it was typed, since it may be a long id.
            cells = json.loads(
                line,
                parse_int=str,
                parse_float=str,
                parse_constant=_constant,
                object_pairs_hook=_without_repeats,
            )
        except json.JSONDecodeError as error:
            yield number, f"is not JSON: {error.msg}, at column {error.colno}"
        except ValueError as error:
            yield number, str(error)
        except RecursionError:
            yield number, "is nested too deeply"
        else:
            yield number, cells if isinstance(cells, dict) else "must be a JSON object"


def _constant(name: str) -> None:
    """Data frames write NaN for no value."""
    if name != "NaN":
        raise ValueError(f"holds {name}, which is no value of any field")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in pairs:
        if key in cells:
            raise ValueError(f"{key!r} is given twice")
        cells[key] = value
    return cells


def _find_header(head: list[str], is_id: Callable[[str], bool]) -> tuple[int, str, list[str]]:
    for place, line in enumerate(head):
        splits = [
            (next(csv.reader([line[: csv.field_size_limit()]], delimiter=s, skipinitialspace=True), []), s)
            for s in _SEPARATORS
        ]
        if found := [(cells, separator) for cells, separator in splits if any(map(is_id, cells))]:
            cells, separator = max(found, key=lambda split: len(split[0]))
            return place, separator, [cell.strip() for cell in cells]
    if not any(line.strip() for line in head):
        raise BadFile("is empty")
    raise BadFile(
        "has no header with a column `id`, between commas, semicolons, tabs or bars. "
        'If that column has another name, pass columns={"NAME": "id"} (--column NAME=id)'
    )


def _csv_rows(lines: Iterator[str], above: int, separator: str, header: list[str]) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    named = max(place for place, name in enumerate(header) if name) + 1
    while True:
        number = above + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise BadFile(f"line {number}: {error}. Look for a quote that is never closed") from None
        if not any(cells) or cells == header or (len(cells) < named and cells[0].startswith("# ")):
            continue
        if any(_swallows_rows(cell, separator, named) for cell in cells if "\n" in cell or "\r" in cell):
            raise BadFile(f"line {number}: a quoted cell runs on over the rows below. Close its quote")
        if len(cells) < named or any(cells[len(header) :]):
            cure = f"Quote a cell that holds {separator!r}" if len(cells) > named else "Is it cut off?"
            yield number, f"has {len(cells)} cells, and the header {named}. {cure}"
        else:
            # Data frames write their index as a first column with no name.
            names = (name or (f"column {place}" if place > 1 else "") for place, name in enumerate(header, 1))
            yield number, {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}


def _swallows_rows(cell: str, separator: str, columns: int) -> bool:
    return any(line.count(separator) == columns - 1 for line in cell.splitlines()[1:])
