"""`fabric.history` and `fabric.record`."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeVar

from reach_fabric.fabric.history.archive import Archive, fetch_dicts
from reach_fabric.fabric.history.files import files_of
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.archive import archive_status, ask_for_flush, progress_of
from reach_fabric.protocols.errors import ConfigError, ReachError, Rejected
from reach_fabric.protocols.history import ArchiveStatus
from reach_fabric.protocols.identity import derived_id, random_id
from reach_fabric.protocols.options import check_text
from reach_fabric.protocols.wording import clip

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")

flushers: dict[Session, Callable[[], Awaitable[None]]] = {}
"""For each session of `app.test`, what writes its rows."""

_TASK_ID = re.compile(r"[0-9a-f]{32}")
_LONGEST_EVENT, _LARGEST_VALUE = 100, 1e15
_POLL_EVERY = 0.1


def _require_history(session: Session) -> None:
    if not session.settings.history.enabled:
        raise ConfigError("this app keeps no history. Set history.enabled to true, and deploy it again.")


class History:
    """Finished tasks, delivery events and records, as the DuckDB view `history`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def status(self) -> ArchiveStatus | None:
        """None if history is off."""
        return await archive_status(self._session.store)

    async def flush(self, timeout: float = 60) -> None:
        """Wait until all that has happened so far is in the files, erasures included."""
        _require_history(self._session)
        if flush := flushers.get(self._session):
            await flush()
            return
        asked = progress = await ask_for_flush(self._session.store)
        deadline = self._session.loop.time() + timeout
        while progress.served < asked.asked:
            if progress.error and progress.failures > asked.failures:
                raise ReachError(f"history could not be archived, and stays in Redis: {progress.error}")
            if self._session.loop.time() >= deadline:
                raise TimeoutError(f"history was not archived in {timeout:g} seconds. Is the app running?")
            await asyncio.sleep(_POLL_EVERY)
            progress = await progress_of(self._session.store)

    async def read(
        self,
        reader: Callable[["DuckDBPyConnection"], T],
        since: date | None = None,
        until: date | None = None,
    ) -> T:
        """Run `reader` in a thread, on the files of these days in UTC. It may be run more than once."""
        _require_history(self._session)
        return await read_files(self._session, reader, _day("since", since), _day("until", until))

    async def query(
        self,
        sql: str,
        parameters: Sequence[object] | Mapping[str, object] | None = None,
        *,
        since: date | None = None,
        until: date | None = None,
    ) -> list[dict[str, Any]]:
        """The SQL runs with this process's rights, so put what others have typed in `parameters`."""
        import duckdb

        try:
            return await self.read(lambda db: fetch_dicts(db, sql, parameters), since, until)
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            raise Rejected(str(error)) from None


def _day(name: str, given: date | None) -> date | None:
    if given is not None and (not isinstance(given, date) or isinstance(given, datetime)):
        raise Rejected(f"{name} must be a date, not {type(given).__name__}")
    return given


async def read_files(
    session: Session,
    reader: Callable[["DuckDBPyConnection"], T],
    since: date | None = None,
    until: date | None = None,
) -> T:
    if session in flushers and session.settings.history.enabled:
        await flushers[session]()
    files = files_of(session)
    if files.is_local and not files.exists("") and (await progress_of(session.store)).rows:
        raise ConfigError(
            f"the history is in {files.root} on the machine that deployed the app, and no such folder is "
            "here. To read it from any machine, set history.url to object storage."
        )
    return await asyncio.to_thread(Archive(files).read, reader, since, until)


async def rows_of_person(session: Session, person_id: str) -> list[dict[str, Any]]:
    """As plain JSON values, the oldest first. They are there even if history has since been turned off."""
    progress = await progress_of(session.store)
    if not (progress.rows or (progress.waiting and session in flushers)):
        return []
    query = "SELECT * EXCLUDE (day) FROM history WHERE person = ? ORDER BY time"
    try:
        rows = await read_files(session, lambda db: fetch_dicts(db, query, [person_id]))
    except ConfigError as error:
        return [{"not_exported": str(error)}]
    return [{name: _plain(value) for name, value in row.items() if value is not None} for row in rows]


def _plain(value: object) -> object:
    return f"{value.isoformat()}Z" if isinstance(value, datetime) else value


async def record(
    session: Session, task_id: str, event: str, value: float | Decimal | None, idempotency_key: str | None
) -> None:
    _require_history(session)
    if not isinstance(task_id, str) or not _TASK_ID.fullmatch(task_id):
        raise Rejected(f"a task's id is 32 hex digits, and {clip(repr(task_id), 60)} is not")
    if not (
        isinstance(event, str) and event.strip() and event.isprintable() and len(event) <= _LONGEST_EVENT
    ):
        raise Rejected(f"an event's name is one line of 1 to {_LONGEST_EVENT} characters, such as 'purchase'")
    event, amount = event.strip(), None if value is None else _amount(value)
    record_id = random_id()
    if idempotency_key is not None:
        record_id = derived_id(task_id, event, check_text("idempotency_key", idempotency_key, session.limits))
    operation = "record", task_id, event, False if amount is None else amount, record_id

    async def store() -> None:
        await session.store.confirmed(await session.store.link.call(operation), task_id, store)

    await store()


def _amount(value: object) -> float:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        with suppress(OverflowError, ValueError):
            if abs(amount := float(value)) <= _LARGEST_VALUE:
                return amount
    raise Rejected(f"value must be a number of at most {_LARGEST_VALUE:g}, not {clip(repr(value), 60)}")
