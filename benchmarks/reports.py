"""Every report over a large history: `python -m benchmarks.reports [ROWS]`.

The history is 30 days of made-up traffic, in the files that the archiver would have left of it.
"""

import asyncio
import sys
import time
from datetime import UTC, datetime, timedelta
from typing import Any

from reach_fabric import App, Fabric
from reach_fabric.fabric.history.archive import Archive
from reach_fabric.fabric.history.files import files_of
from reach_fabric.fabric.history.parts import Part, current, merges

DAYS, SECONDS_A_BATCH, ROWS_A_MESSAGE, BYTES_A_ROW, TRIES = 30, 10, 5.03, 50, 3

# One row for each message, with what becomes of it. `share` is even from 0 to 1, and the same on every run.
MESSAGES = """
    CREATE MACRO share(n, salt) AS hash(hash(n) // 7 + hash(salt) // 7) % 1000000 / 1000000;
    CREATE MACRO wait(n, salt, usual) AS (usual * exp(6 * share(n, salt) - 3))::BIGINT;
    CREATE TABLE messages AS
    WITH made AS (
        SELECT n, TIMESTAMP '{start}' + to_milliseconds(n * {span} // {count}) AS created_at,
            floor(share(n, 'person') * {people})::BIGINT AS reader,
            floor(share(n, 'template') ^ 2 * 200)::INTEGER AS kind
        FROM range({count}) AS t(n)
    )
    SELECT n, created_at, 'user-' || reader AS person,
        'template-' || kind AS template, 'action-' || kind AS action,
        if(kind % 4 = 0, ['a', 'b', 'c'][(hash(reader, kind) % 3)::INTEGER + 1], NULL) AS variant,
        if(share(reader, 'arm') < 0.8, 'thrift/usual', 'thrift/thrifty') AS arm,
        ['mail', 'sms', 'push', 'chat', 'inbox', 'hook'][1 + floor(share(n, 'way') ^ 2 * 6)::INT] AS channel,
        if(share(n, 'campaign') < 0.5, md5((n * 300 // {count})::VARCHAR), NULL) AS campaign,
        if(campaign IS NULL, 'agent-' || hash(n) % 40, NULL) AS agent,
        wait(n, 'send', 200) AS took, created_at + to_milliseconds(took) AS sent_at,
        if(channel = 'sms', 0.0625, 0.0009765625) AS price,
        share(n, 'depth') AS depth, depth < 0.98 AS is_sent
    FROM made
"""
# Each kind of row: for which messages, its kind, event and address, and its milliseconds after the send.
ROWS = (
    ("agent IS NOT NULL", "task", "if(n % 50 = 0, 'failed', 'done')", "agent", "0"),
    ("true", "task", "if(is_sent, 'done', 'failed')", "'person:'", "0"),
    ("true", "task", "if(is_sent, 'done', 'failed')", "'channel:' || channel", "0"),
    ("true", "delivery", "if(is_sent, 'sent', 'failed')", "NULL", "0"),
    ("depth < 0.9", "delivery", "'delivered'", "NULL", "wait(n, 'arrive', 3000)"),
    ("depth < 0.35", "delivery", "'opened'", "NULL", "wait(n, 'open', 1000000)"),
    ("depth < 0.08", "delivery", "'clicked'", "NULL", "wait(n, 'open', 1100000)"),
    ("depth < 0.04", "delivery", "'replied'", "NULL", "wait(n, 'open', 1200000)"),
    ("depth < 0.04", "delivery", "'turn'", "NULL", "wait(n, 'open', 1200000)"),
    ("depth < 0.03", "delivery", "'turn'", "NULL", "wait(n, 'open', 1300000)"),
    ("depth < 0.03", "delivery", "'resolved'", "NULL", "wait(n, 'open', 1400000)"),
    ("depth < 0.025", "delivery", "'converted'", "NULL", "wait(n, 'open', 1500000)"),
    ("depth < 0.025", "record", "'purchase'", "NULL", "wait(n, 'open', 1500000)"),
    ("depth BETWEEN 0.3 AND 0.31", "delivery", "'unsubscribed'", "NULL", "wait(n, 'open', 1100000)"),
)
ROW = """
    SELECT n, sent_at + to_milliseconds({after}) AS time, '{kind}' AS kind, {event} AS event,
        {address} AS address, if({after} = 0, took, {after}) AS latency_ms FROM messages WHERE {which}
"""
WIDE = """
    SELECT time, kind, event, address, latency_ms, agent, created_at,
        if(kind = 'task', created_at, NULL) AS started_at,
        md5(n || if(address = 'person:', '', coalesce(address, ''))) AS task_id, md5(n || 'root') AS root_id,
        if(agent IS NULL, NULL, root_id) AS parent_id, md5(n || 'trace') AS trace_id,
        address IS NOT DISTINCT FROM agent AND kind = 'task' AS of_agent,
        if(of_agent, NULL, COLUMNS('^(person|channel|template|variant|action|campaign|arm)$')) AS '\\1',
        if(kind = 'task', NULL, task_id) AS message_id, false AS is_reply,
        if(kind = 'task' OR NOT is_sent, NULL, sent_at) AS sent_at, if(kind = 'task', event, NULL) AS status,
        if(event = 'failed', ['error', 'refused', 'expired'][n % 3 + 1], NULL) AS failure,
        if(kind = 'task', 1, NULL) AS attempts,
        if(event = 'sent', price, if(of_agent, 0.015625, NULL)) AS cost,
        if(kind = 'record', n % 90, NULL) AS value, if(kind = 'record', md5(n || 'record'), NULL) AS record_id
    FROM (FROM narrow WHERE time >= '{since}' AND time < '{until}') JOIN messages USING (n)
    UNION ALL BY NAME {other_columns} ORDER BY time
"""
SENT, WORTH = "count(*) FILTER (is_sent)", "sum(if(depth < 0.025, n % 90, 0))"
FUNNEL = {
    "sent": SENT,
    "opened": "count(*) FILTER (depth < 0.35)",
    "clicked": "count(*) FILTER (depth < 0.08)",
}
# Each report, and its totals as they follow from the messages, with no look at the files.
ASKED: list[tuple[str, dict[str, Any], dict[str, str]]] = [
    *(("funnel", {"by": by}, FUNNEL) for by in ("channel", "template", "campaign", "agent", "action", "day")),
    ("funnel", {"by": "channel,variant"}, FUNNEL),
    ("failures", {}, {"messages": f"count(*) - {SENT}", "tasks": "count(agent) FILTER (n % 50 = 0)"}),
    ("latency", {}, {"sent": SENT, "send_p99": "quantile_disc(took, 0.99) FILTER (is_sent) / 1000"}),
    ("tasks", {}, {"tasks": "count(agent)"}),
    ("conversations", {}, {"sends": SENT, "turns": "sum((depth < 0.04)::INTEGER + (depth < 0.03)::INTEGER)"}),
    ("value", {}, {"value": WORTH, "send_cost": "round(sum(price::DOUBLE) FILTER (is_sent), 6)"}),
    ("experiments", {}, {"sent": f"{SENT} + count(variant) FILTER (is_sent)"}),
    ("person", {"person": "user-7"}, {"value": f"{WORTH} FILTER (person = 'user-7')"}),
]  # fmt: skip


def layout(start: datetime, rows: int) -> list[Part]:
    """The archiver's own plan for merging its batches."""
    batches = DAYS * 86400 // SECONDS_A_BATCH
    size = rows * BYTES_A_ROW // batches
    days = ((start + timedelta(seconds=n * SECONDS_A_BATCH)).date() for n in range(batches))
    parts = [Part(day, "0", n, n, size=size) for n, day in enumerate(days)]
    return current([*parts, *(merged for merged, _ in merges(parts, "0", batches))])


def fill(archive: Archive, rows: int) -> tuple[datetime, list[dict[str, Any]]]:
    """When the history starts, and the totals that each report must have."""
    start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0, tzinfo=None) - timedelta(days=DAYS)
    count, parts = round(rows / ROWS_A_MESSAGE), layout(start, rows)
    with archive.files.duckdb() as db:
        # The last hours have no sends, so that all which comes of them is in the past.
        span = (DAYS * 24 - 9) * 3_600_000
        db.execute(MESSAGES.format(start=start, span=span, count=count, people=max(count // 2, 10)))
        fields = ("which", "kind", "event", "address", "after")
        kinds = " UNION ALL ".join(ROW.format(**dict(zip(fields, row, strict=True))) for row in ROWS)
        db.execute(f"CREATE TABLE narrow AS FROM ({kinds}) ORDER BY time")
        for part in parts:
            midnight = datetime.combine(part.day, datetime.min.time())
            since, until = (
                start + timedelta(seconds=n * SECONDS_A_BATCH) for n in (part.first, part.last + 1)
            )
            since, until = max(since, midnight), min(until, midnight + timedelta(days=1))
            archive.write(db, WIDE.format(since=since, until=until, other_columns=archive.source([])), part)
        totals = [
            db.execute(f"SELECT {', '.join(sums.values())} FROM messages").fetchall()[0] for *_, sums in ASKED
        ]
    return start, [
        dict(zip(sums, total, strict=True)) for (*_, sums), total in zip(ASKED, totals, strict=True)
    ]


async def timed(fabric: Fabric, name: str, query: dict[str, Any], expected: dict[str, Any]) -> bool:
    times = []
    for _ in range(TRIES):
        began = time.perf_counter(), time.process_time()
        found = await fabric.report(name, **query)
        times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    total = found.total or {column: sum(row[column] or 0 for row in found.rows) for column in expected}
    wrong = {
        column: (total[column], value) for column, value in expected.items() if total[column] != (value or 0)
    }
    seconds, cpu = sorted(times)[TRIES // 2]
    verdict = f"WRONG {wrong}" if wrong else "equal"
    print(f"{found.title:45} {len(found.rows):5} {seconds:7.2f} {cpu:7.2f}  {verdict}")
    return not wrong


async def measure(rows: int = 10_000_000) -> int:
    async with App("reports", config={}).test() as fabric:
        archive = Archive(files_of(fabric._session))
        start, totals = await asyncio.to_thread(fill, archive, rows)
        parts, (counted,) = archive.parts(), await fabric.history.query("SELECT count(*) AS n FROM history")
        size = sum(part.size for part in parts) / 2**20
        print(f"{counted['n']:,} rows in {len(parts)} files of {size:.0f} MiB")
        print(f"{'report':45} {'rows':>5} {'seconds':>7} {'CPU':>7}  totals")
        everything = {"since": start, "limit": 1000}
        verdicts = [
            await timed(fabric, name, query | everything, expected)
            for (name, query, _), expected in zip(ASKED, totals, strict=True)
        ]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(asyncio.run(measure(*map(int, sys.argv[1:]))))
