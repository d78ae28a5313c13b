"""The books of a drill: what was accepted, what ran and what took effect. They are kept on disk."""

import sqlite3
import time
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from msgspec import Struct

from reach_fabric.drill.evidence import Accepted, Began, Raised, Receipt, Record, Returned, Sent

EXAMPLES = 10

_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536; PRAGMA temp_store = FILE;
CREATE TABLE tasks (
    id PRIMARY KEY, address, seen, runs DEFAULT 0, sender, lane, place, ending, detail, rests
) WITHOUT ROWID;
CREATE INDEX open ON tasks (seen) WHERE ending IS NULL;
CREATE TABLE receipts (task, run, lane, read, wrote, is_sent);
CREATE TABLE sends (delivery PRIMARY KEY, times) WITHOUT ROWID;
"""
_NOTE = "INSERT INTO tasks (id, address, seen, {}) VALUES (?, ?, ?, {}) ON CONFLICT DO UPDATE SET {}"
_BEGAN = _NOTE.format("runs", "1", "runs = runs + 1")
_COMMITTED = _NOTE.format("ending", "'committed'", "ending = 'committed'")
_ACCEPTED = _NOTE.format(
    "sender, lane, place", "?4, ?5, ?6", "sender = ?4, lane = ?5, place = ?6 WHERE place IS NULL"
)

# The auditor runs at least once too, so a receipt may come twice. A second commit has a receipt of its own.
_COMMITS = """
CREATE TEMP TABLE commits AS
SELECT task, lane, read, wrote, min(rowid) AS turn FROM receipts GROUP BY task, run
"""
_LOST = """
SELECT id, address, coalesce(detail, 'it was accepted, and never ended') FROM tasks
WHERE ending IS NULL OR ending = 'lost'
UNION ALL
SELECT id, address, 'it ended as sent, and no channel sent it' FROM tasks
WHERE id IN (SELECT task FROM receipts WHERE is_sent) AND id NOT IN (SELECT delivery FROM sends)
"""
_REPEATED = """
SELECT task, address, 'it committed ' || total || ' times'
FROM (SELECT task, count(*) AS total FROM commits GROUP BY task HAVING total > 1) JOIN tasks ON id = task
"""
_OUT_OF_ORDER = """
SELECT task, address, min(why) FROM (
    SELECT task, 'it read a state other than the last one committed' AS why FROM (
        SELECT task, read, lag(wrote, 1, 0) OVER (PARTITION BY lane ORDER BY turn) AS latest
        FROM commits WHERE read IS NOT NULL
    ) WHERE read != latest
    UNION ALL
    SELECT task, 'it committed after a task that was sent later' FROM (
        SELECT task, place, max(place) OVER (PARTITION BY sender, tasks.lane ORDER BY turn) AS furthest
        FROM commits JOIN tasks ON id = task AND tasks.lane = commits.lane
    ) WHERE place < furthest
) JOIN tasks ON id = task GROUP BY task
"""
_FAILED = "SELECT id, address, detail FROM tasks WHERE ending = 'failed'"


class Example(Struct):
    task: str
    address: str
    detail: str


class Finding(Struct):
    count: int
    examples: list[Example]


class Findings(Struct):
    tasks: int
    lost: Finding
    repeated: Finding
    out_of_order: Finding
    failed: Finding
    cancelled: int
    unfinished: int
    """Tasks that still waited by their own choice when the drill ended."""
    reruns: int
    raised: int
    late_outcomes: int
    """Handlers that returned in an actor whose lease was gone, for the fence to stop."""
    sends: int
    resends: int


class Audit:
    def __init__(self, path: Path | str) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)
        self._places = count()
        self._raised = self._late_outcomes = 0
        self.without_lease: set[int] = set()
        self.last_end = time.monotonic()

    def close(self) -> None:
        self._db.close()

    def accept(self, task: Accepted, sender: str = "") -> None:
        """One sender's tasks are given in the order that they were stored."""
        values = task.task, task.address, time.monotonic(), sender, task.lane, next(self._places)
        self._db.execute(_ACCEPTED, values)

    def take(self, records: Iterable[Record]) -> None:
        for record in records:
            match record:
                case Began():
                    self._db.execute(_BEGAN, (record.task, record.address, time.monotonic()))
                case Returned():
                    self._late_outcomes += record.pid in self.without_lease
                case Receipt():
                    self._take_receipt(record)
                case Accepted():
                    self.accept(record)
                case Raised():
                    self._raised += 1
                case Sent():
                    self._db.execute(
                        "INSERT INTO sends VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1",
                        (record.delivery,),
                    )

    def _take_receipt(self, receipt: Receipt) -> None:
        self.last_end = time.monotonic()
        self._db.execute(_COMMITTED, (receipt.task, receipt.address, self.last_end))
        self._db.execute(
            "INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?)",
            (receipt.task, receipt.run, receipt.lane, receipt.read, receipt.wrote, receipt.is_sent),
        )
        for tell in receipt.tells:
            self.accept(tell, sender=receipt.lane or receipt.task)

    def end(self, task_id: str, ending: str, detail: str = "") -> None:
        """For a task with no commit of its own. Only "lost" overrules a receipt."""
        self.last_end = time.monotonic()
        self._db.execute(
            "UPDATE tasks SET ending = ?1, detail = ?2 WHERE id = ?3 AND (ending IS NULL OR ?1 = 'lost')",
            (ending, detail, task_id),
        )

    def open_tasks(self, seen_before: float) -> list[str]:
        query = "SELECT id FROM tasks WHERE ending IS NULL AND seen < ?"
        return [task_id for (task_id,) in self._db.execute(query, (seen_before,))]

    def rest(self, task_id: str) -> None:
        """It waits by its own choice, so no fault is to blame for how long it takes."""
        self._db.execute("UPDATE tasks SET rests = 1 WHERE id = ?", (task_id,))

    def has_work(self, seen_before: float) -> bool:
        query = "SELECT 1 FROM tasks WHERE ending IS NULL AND seen < ? AND rests IS NULL LIMIT 1"
        return self._db.execute(query, (seen_before,)).fetchone() is not None

    def findings(self) -> Findings:
        self._db.execute(_COMMITS)
        tasks, cancelled, unfinished, reruns = self._numbers(
            "SELECT count(*), total(ending = 'cancelled'), total(ending = 'unfinished'), "
            "total(max(runs - 1, 0)) FROM tasks"
        )
        sends, resends = self._numbers("SELECT count(*), total(times - 1) FROM sends")
        lost, repeated, out_of_order, failed = map(self._finding, (_LOST, _REPEATED, _OUT_OF_ORDER, _FAILED))
        return Findings(
            tasks=tasks,
            lost=lost,
            repeated=repeated,
            out_of_order=out_of_order,
            failed=failed,
            cancelled=cancelled,
            unfinished=unfinished,
            reruns=reruns,
            raised=self._raised,
            late_outcomes=self._late_outcomes,
            sends=sends,
            resends=resends,
        )

    def _numbers(self, query: str) -> list[int]:
        return [int(number) for number in self._db.execute(query).fetchone()]

    def _finding(self, query: str) -> Finding:
        rows = self._db.execute(query)
        examples = [Example(*row) for row in rows.fetchmany(EXAMPLES)]
        return Finding(len(examples) + sum(1 for _ in rows), examples)
