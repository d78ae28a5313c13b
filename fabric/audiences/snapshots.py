"""A campaign's members, as a Parquet file of `member` (the row) and `person`. Every function blocks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reach_fabric.fabric.history.files import Files

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

FOLDER = "audiences"
ROW_GROUP = 16384


def name_of(campaign: str, run: int) -> str:
    """Each run has its own, so that one which has lost its claim cannot replace the file in use."""
    return f"{FOLDER}/{campaign}-{run}.parquet"


def campaign_of(name: str) -> str:
    return name.removeprefix(f"{FOLDER}/").partition("-")[0]


@contextmanager
def _connection(files: Files) -> Iterator["DuckDBPyConnection"]:
    with files.duckdb(threads=1) as db:
        # Past this it spills to disk, so an audience of any size takes the same memory.
        db.execute("SET memory_limit = '128MB'")
        yield db


def _store(files: Files, db: "DuckDBPyConnection", query: str, values: Mapping[str, str], name: str) -> int:
    with files.scratch() as folder:
        local = str(folder / "members.parquet")
        options = f"FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {ROW_GROUP}"
        copied = db.execute(f"COPY ({query}) TO $local ({options})", {**values, "local": local}).fetchall()
        files.put(local, name)
    return int(copied[0][0])


def write(files: Files, name: str, chosen: Path) -> int:
    """`chosen` has a JSON object with a list of `ids` on each line. Returns how many differ.

    They are shuffled, so that any part of a campaign is a fair sample of it.
    """
    query = """
        SELECT row_number() OVER () - 1 AS member, person FROM (
            SELECT DISTINCT unnest(ids) AS person
            FROM read_json($chosen, columns = {ids: 'VARCHAR[]'}, format = 'newline_delimited',
                           maximum_object_size = 4194304)
            ORDER BY hash(person, $name)
        )"""
    with _connection(files) as db:
        return _store(files, db, query, {"chosen": str(chosen), "name": name}, name)


def read(files: Files, name: str, first: int) -> list[str | None]:
    """The row group that starts at the row `first`. Someone who was erased is None."""
    if not files.exists(name):
        raise FileNotFoundError(f"the snapshot {files.url(name)} is missing")
    query = "SELECT person FROM read_parquet(?) WHERE member >= ? AND member < ? ORDER BY member"
    with _connection(files) as db:
        return [row[0] for row in db.execute(query, [files.url(name), first, first + ROW_GROUP]).fetchall()]


def erase(files: Files, name: str, prefix: str, tombstones: list[str]) -> None:
    """Their rows stay, with no person, since the others are known by their place."""
    is_erased = "left(sha1($prefix || person), 20) IN (SELECT unnest(string_split($tombstones, ' ')))"
    values = {"file": files.url(name), "prefix": prefix, "tombstones": " ".join(tombstones)}
    with _connection(files) as db:
        if db.execute(f"SELECT 1 FROM read_parquet($file) WHERE {is_erased} LIMIT 1", values).fetchall():
            person = f"CASE WHEN {is_erased} THEN NULL ELSE person END AS person"
            _store(
                files, db, f"SELECT member, {person} FROM read_parquet($file) ORDER BY member", values, name
            )
