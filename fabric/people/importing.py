"""Importing a file: every row is checked, against the others and the directory, before the first is written.

Checked rows wait in a temporary file, so memory holds a page of them and a hash of each id and alias.
"""

import asyncio
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO, get_args

from msgspec import json

from reach_fabric.fabric.people.columns import Columns
from reach_fabric.fabric.people.dates import DateOrder
from reach_fabric.fabric.people.details import Patch
from reach_fabric.fabric.people.editor import Records, addition, belongs_to, changes_anything, taken_aliases
from reach_fabric.fabric.people.reading import Reader
from reach_fabric.fabric.people.rows import BadFile, Row, read_rows
from reach_fabric.fabric.store.people import PAGE, Directory, Write
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import clip

_SHOWN_PROBLEMS = 20


@dataclass(frozen=True, order=True)
class Problem:
    line: int
    message: str


@dataclass
class ImportReport:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    problems: list[Problem] = field(default_factory=list)
    """One for each row that was left out."""
    ignored: list[str] = field(default_factory=list)
    """The columns that are no field."""


_Checked = tuple[int, str, Patch]
_decode_page = json.Decoder(list[_Checked]).decode


class Import:
    def __init__(
        self,
        directory: Directory,
        reader: Reader,
        path: str | os.PathLike[str],
        *,
        columns: Mapping[str, str | None] | None = None,
        skip_bad: bool = False,
        check_only: bool = False,
        encoding: str = "utf-8-sig",
        date_order: DateOrder | None = None,
    ) -> None:
        if date_order not in (None, *get_args(DateOrder)):
            raise Rejected(f"date_order is dmy or mdy, not {date_order!r}")
        self._date_order, self._now = date_order, 0
        self._directory, self._reader, self._columns = directory, reader, Columns(reader, columns or {})
        self._path, self._encoding = Path(path), encoding
        self._skip_bad, self._check_only = skip_bad, check_only
        self._report = ImportReport()
        self._first_lines: dict[bytes, int] = {}

    async def run(self) -> ImportReport:
        report, self._now = self._report, await self._directory.now()
        with tempfile.TemporaryFile() as checked:
            await self._check(checked)
            report.problems.sort()
            report.ignored = sorted(self._columns.ignored)
            if self._check_only:
                return report
            if report.problems and not self._skip_bad:
                raise Rejected(self._refusal())
            report.added = report.updated = report.unchanged = 0
            checked.seek(0)
            for page in checked:
                await self._store(_decode_page(page))
        report.problems.sort()
        return report

    def _refusal(self) -> str:
        problems = self._report.problems
        lines = [f"line {problem.line}: {problem.message}" for problem in problems[:_SHOWN_PROBLEMS]]
        if len(problems) > _SHOWN_PROBLEMS:
            lines.append(f"and {len(problems) - _SHOWN_PROBLEMS:,} more, which check_only lists")
        head = f"{self._path}: nobody was imported. Mend these rows, or set skip_bad to import the others."
        return "\n  ".join([head, *lines])

    async def _check(self, checked: BinaryIO) -> None:
        try:
            with self._path.open(encoding=self._encoding, newline="") as file:
                pages = self._pages(file)
                # Reading and spelling would hold up the caller's event loop.
                while (page := await asyncio.to_thread(next, pages, None)) is not None:
                    rows, writes, records = await self._plan(page)
                    self._count(rows, writes, records)
                    checked.write(json.encode(rows) + b"\n")
        except UnicodeError:
            rule = (
                f"is not {self._encoding.removesuffix('-sig')} text. Save it as UTF-8, or give its encoding"
            )
            raise Rejected(f"{self._path}: {rule}") from None
        except (OSError, LookupError, BadFile) as error:
            raise Rejected(f"{self._path}: {getattr(error, 'strerror', None) or error}") from None

    def _pages(self, file: TextIO) -> Iterator[list[_Checked]]:
        rows = read_rows(file, self._columns.is_id, self._check_header)
        while page := list(islice(rows, PAGE)):
            yield [checked for row in page if (checked := self._read(row))]

    def _check_header(self, names: list[str]) -> None:
        try:
            self._columns.check_header(names)
        except ValueError as error:
            raise BadFile(f"in the header, {error}") from None

    def _read(self, row: Row) -> _Checked | None:
        line, cells = row
        try:
            if isinstance(cells, str):
                raise ValueError(cells)
            person_id, fields = self._columns.profile(cells)
            patch = self._reader.fields(fields, self._now, self._date_order)
            aliases = [*(found.alias for found in patch.addresses.values() if found), *patch.aliases]
            self._claim(line, [f"the id {person_id!r}", *aliases])
        except ValueError as error:
            self._refuse(line, str(error))
            return None
        return line, person_id, patch

    def _claim(self, line: int, names: list[str]) -> None:
        digests = [blake2b(name.encode(), digest_size=12).digest() for name in names]
        for name, digest in zip(names, digests, strict=True):
            if digest in self._first_lines:
                raise ValueError(f"{name} is also on line {self._first_lines[digest]}")
        self._first_lines.update(dict.fromkeys(digests, line))

    def _refuse(self, line: int, message: str) -> None:
        self._report.problems.append(Problem(line, clip(message, 400)))

    async def _plan(self, page: list[_Checked]) -> tuple[list[_Checked], list[Write], Records]:
        """The rows that the directory can take as it is now, and what they change."""
        records = await self._directory.records([person_id for _, person_id, _ in page])
        writes, faults = {}, {}
        for _, person_id, patch in page:
            try:
                if records[person_id].erased:
                    raise ValueError(f"{person_id!r} was erased. Only people.add brings them back")
                if changes_anything(
                    write := addition(person_id, records[person_id], patch), records[person_id]
                ):
                    writes[person_id] = write
            except ValueError as error:
                faults[person_id] = str(error)
        for claimant, alias, owner in await taken_aliases(self._directory, list(writes.values()), records):
            faults[claimant] = belongs_to(alias, owner)
        for line, person_id, _ in page:
            if person_id in faults:
                self._refuse(line, faults[person_id])
        rows = [row for row in page if row[1] not in faults]
        return rows, [write for write in writes.values() if write.id not in faults], records

    def _count(self, rows: list[_Checked], writes: list[Write], records: Records) -> None:
        added = sum(not records[write.id].exists for write in writes)
        self._report.added += added
        self._report.updated += len(writes) - added
        self._report.unchanged += len(rows) - len(writes)

    async def _store(self, page: list[_Checked]) -> None:
        while page:
            try:
                rows, writes, records = await self._plan(page)
                if not writes or await self._directory.write(
                    writes, f"import of {self._path.name}", needs_room=True
                ):
                    self._count(rows, writes, records)
                    return
            except Rejected as error:
                stop = f"{self._path}: stopped at line {page[0][0]}; the rows above it are stored"
                raise Rejected(f"{stop}, and importing it again is safe. The cause: {error}") from None
            page = rows
