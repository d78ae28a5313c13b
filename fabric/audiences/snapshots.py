"""A campaign's members, as a Parquet file of `member` (the row) and `person`. Every function blocks."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import json

from reach_fabric.fabric.history.files import Files

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

FOLDER = "audiences"
ROW_GROUP = 16384
_PILES = 32


def name_of(campaign: str, run: int) -> str:
    """Each run has its own, so that one which has lost its claim cannot replace the file in use."""
    return f"{FOLDER}/{campaign}-{run}.parquet"


def campaign_of(name: str) -> str:
    return name.removeprefix(f"{FOLDER}/").partition("-")[0]


def _store(files: Files, db: "DuckDBPyConnection", query: str, values: Mapping[str, str], name: str) -> int:
    with files.scratch() as folder:
        local = str(folder / "members.parquet")
        options = f"FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {ROW_GROUP}"
        copied = db.execute(f"COPY ({query}) TO $local ({options})", {**values, "local": local}).fetchall()
        files.put(local, name)
    return int(copied[0][0])


def write(files: Files, name: str, chosen: Path) -> int:
    """`chosen` has an id on each line. Returns how many differ."""
    query = """
        SELECT row_number() OVER () - 1 AS member, person
        FROM read_json($rows, columns = {person: 'VARCHAR'}, format = 'newline_delimited',
                       maximum_object_size = 1048576)"""
    with files.scratch() as folder, files.duckdb(threads=1) as db:
        with (folder / "rows").open("wb") as rows:
            for person in _shuffled(chosen, folder, name):
                rows.write(json.encode({"person": person}) + b"\n")
        return _store(files, db, query, {"rows": str(folder / "rows")}, name)


def _shuffled(chosen: Path, folder: Path, salt: str) -> Iterator[str]:
    """Each id once, in an order that makes any part of a campaign a fair sample of it.

    A pile at a time, since DuckDB's own sort needs memory that grows with the audience.
    """
    with ExitStack() as stack:
        piles = [stack.enter_context((folder / str(number)).open("w+b")) for number in range(_PILES)]
        for line in stack.enter_context(chosen.open("rb")):
            piles[hash((salt, line)) % _PILES].write(line)
        for pile in piles:
            pile.seek(0)
            yield from (line[:-1].decode() for line in set(pile))


def read(files: Files, name: str, first: int) -> list[str | None]:
    """The row group that starts at the row `first`. Someone who was erased is None."""
    if not files.exists(name):
        raise FileNotFoundError(f"the snapshot {files.url(name)} is missing")
    query = "SELECT person FROM read_parquet(?) WHERE member >= ? AND member < ? ORDER BY member"
    with files.duckdb(threads=1) as db:
        return [row[0] for row in db.execute(query, [files.url(name), first, first + ROW_GROUP]).fetchall()]


def erase(files: Files, name: str, prefix: str, tombstones: list[str]) -> None:
    """Their rows stay, with no person, since the others are known by their place."""
    is_erased = "left(sha1($prefix || person), 20) IN (SELECT unnest(string_split($tombstones, ' ')))"
    values = {"file": files.url(name), "prefix": prefix, "tombstones": " ".join(tombstones)}
    with files.duckdb(threads=1) as db:
        if db.execute(f"SELECT 1 FROM read_parquet($file) WHERE {is_erased} LIMIT 1", values).fetchall():
            person = f"CASE WHEN {is_erased} THEN NULL ELSE person END AS person"
            _store(files, db, f"SELECT member, {person} FROM read_parquet($file)", values, name)
