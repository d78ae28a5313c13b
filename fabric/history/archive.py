"""The archive as a DuckDB view, and the writing of its files. Every method blocks."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from reach_fabric.fabric.history.files import Files
from reach_fabric.fabric.history.parts import FOLDER, Part, current, folder_of, part_named
from reach_fabric.fabric.history.rows import COLUMNS, TIMES, Row
from reach_fabric.fabric.history.spool import Spool
from reach_fabric.protocols.identity import random_id

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")

_MOST_LISTINGS = 5
_MOST_READS = 10
_ROW_GROUP = 20_480
"""A writer holds a few groups at a time. With DuckDB's own size, a merge takes four times the memory."""


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _columns(given: Collection[str]) -> str:
    missing = {"is_reply": "false"}
    return ", ".join(
        f"""{f'"{name}"' if name in given else missing.get(name, "NULL")}::{kind} AS "{name}" """
        for name, kind in COLUMNS.items()
    )


def spooled(path: Path) -> str:
    kinds = ", ".join(f"'{name}': '{'BIGINT' if name in TIMES else kind}'" for name, kind in COLUMNS.items())
    times = ", ".join(f'epoch_ms("{name}") AS "{name}"' for name in TIMES)
    source = f"read_json({literal(_exactly(str(path)))}, format = 'newline_delimited', columns = {{{kinds}}})"
    return f"SELECT * REPLACE ({times}, coalesce(is_reply, false) AS is_reply) FROM {source}"


def _exactly(url: str) -> str:
    """DuckDB takes every path for a pattern."""
    return "".join(f"[{letter}]" if letter in "*?[" else letter for letter in url)


class Archive:
    def __init__(self, files: Files, before_put: Callable[[], None] = lambda: None) -> None:
        """`before_put` may raise, to keep a file from being put in place."""
        self.files, self._before_put = files, before_put

    def stored(self, days: Iterable[date] | None = None) -> list[Part]:
        """With the parts that have been replaced."""
        folders = [FOLDER] if days is None else map(folder_of, days)
        listed = (entry for folder in folders for entry in self.files.list(folder).items())
        return [part for name, stat in listed if (part := part_named(name, *stat))]

    def parts(self, since: date | None = None, until: date | None = None) -> list[Part]:
        """A listing is not one instant, so it could miss both a file and the one that replaces it."""
        stored = self.stored()
        for _ in range(_MOST_LISTINGS):
            earlier, stored = stored, self.stored()
            if {part.name for part in earlier} <= {part.name for part in stored}:
                break
        return [part for part in current(stored) if (since or date.min) <= part.day <= (until or date.max)]

    def source(self, parts: Sequence[Part]) -> str:
        """A query for the rows of these parts."""
        if not parts:
            return f"SELECT {_columns(())}, NULL::DATE AS day WHERE false"
        urls = ", ".join(literal(_exactly(self.files.url(part.name))) for part in parts)
        columns = ", ".join(f'"{name}"' for name in [*COLUMNS, "day"])
        by_day = "hive_partitioning = true, hive_types = {day: DATE}"
        return f"SELECT {columns} FROM read_parquet([{urls}], {by_day})"

    @contextmanager
    def connect(self, since: date | None = None, until: date | None = None) -> Iterator["DuckDBPyConnection"]:
        """With the view `history`, over the files that these days have now."""
        with self._viewing(self.parts(since, until)) as db:
            yield db

    @contextmanager
    def _viewing(self, parts: Sequence[Part]) -> Iterator["DuckDBPyConnection"]:
        with self.files.duckdb() as db:
            db.execute(f"CREATE VIEW history AS {self.source(parts)}")
            yield db

    def read(
        self,
        reader: Callable[["DuckDBPyConnection"], T],
        since: date | None = None,
        until: date | None = None,
    ) -> T:
        """`reader` starts again if a file is removed under it."""
        import duckdb

        reads_left = _MOST_READS
        while True:
            parts, reads_left = self.parts(since, until), reads_left - 1
            try:
                with self._viewing(parts) as db:
                    return reader(db)
            except (duckdb.Error, OSError):
                if not reads_left or {part.name for part in parts} <= {part.name for part in self.stored()}:
                    raise

    def write(self, db: "DuckDBPyConnection", query: str, part: Part) -> None:
        with self.files.scratch() as folder:
            local = folder / "part.parquet"
            options = f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE {_ROW_GROUP}"
            db.execute(
                f"COPY (SELECT {_columns(COLUMNS)} FROM ({query})) TO {literal(str(local))} ({options})"
            )
            self._before_put()
            self.files.put(local, part.name)

    def write_batch(self, db: "DuckDBPyConnection", spool: Spool, series: str, batch: int) -> None:
        """What an earlier try at this batch wrote is replaced."""
        for day, path in spool.paths():
            tries = [part.version for part in self.stored([day]) if part[1:4] == (series, batch, batch)]
            self.write(db, spooled(path), Part(day, series, batch, batch, max(tries, default=-1) + 1))

    def add(self, rows: Iterable[Row]) -> None:
        """For tests and imports. The rows are a series of their own, apart from any archiver's."""
        with self.files.scratch() as folder, self.files.duckdb() as db:
            spool = Spool(folder)
            spool.add(rows)
            self.write_batch(db, spool, random_id()[:8], 0)

    def add_query(self, query: str) -> None:
        """The same for a query's rows. It may leave columns out."""
        series = random_id()[:8]
        with self.files.duckdb() as db:
            db.execute(f"CREATE TABLE added AS {query}")
            columns = _columns(db.table("added").columns)
            for (day,) in db.execute("SELECT DISTINCT time::DATE FROM added").fetchall():
                self.write(
                    db, f"SELECT {columns} FROM added WHERE time::DATE = '{day}'", Part(day, series, 0, 0)
                )


def fetch_dicts(db: "DuckDBPyConnection", sql: str, parameters: object = None) -> list[dict[str, Any]]:
    found = db.execute(sql, parameters)
    names = [column[0] for column in found.description]
    return [dict(zip(names, row, strict=True)) for row in found.fetchall()]


def fetch_rows(db: "DuckDBPyConnection", query: str, parameters: object = None) -> list[Row]:
    columns = ", ".join(f'epoch_ms("{name}")' if name in TIMES else f'"{name}"' for name in COLUMNS)
    return [Row(*row) for row in db.execute(f"SELECT {columns} FROM ({query})", parameters).fetchall()]
