"""The rows of tasks."""

import asyncio
import json
import subprocess
import sys
from datetime import date, timedelta

import pytest

from reach_fabric import ConfigError, Rejected, TaskGone, connect_sync
from reach_fabric.cli.place import Place
from reach_fabric.cli.trace import show_trace
from reach_fabric.fabric.store.server import ask_once
from tests.history.conftest import CONFIG, DAY, history_app, rows
from tests.support import failure_of


async def test_a_tree_has_a_row_for_each_task_and_none_for_its_steps(fabric):
    task = await fabric.submit("planner", 0)
    await task.result()
    status = await task.status()
    assert await rows(fabric, "address, agent, event, parent_id, root_id, trace_id, attempts, cost") == [
        ("echo", "echo", "done", task.id, task.id, status.trace_id, 1, None),
        ("planner", "planner", "done", None, task.id, status.trace_id, 1, 0.5),
    ]
    ((created, ended, took),) = await rows(fabric, "created_at, time, latency_ms", "address = 'planner'")
    assert (created, ended) == (status.created_at.replace(tzinfo=None), status.since.replace(tzinfo=None))
    assert timedelta(milliseconds=took) == ended - created


async def test_the_ended_part_of_an_open_tree_is_archived_at_once_and_not_again(fabric):
    await fabric.submit("planner", 5 * DAY)
    assert await rows(fabric, "address") == ["echo"]
    await fabric.advance(7 * DAY)
    assert await rows(fabric, "address") == ["echo", "planner"]


async def test_each_end_of_a_replayed_failure_has_one_row_and_its_spend_counts_once(app, fabric):
    kept, dropped = await fabric.submit("flaky", "a"), await fabric.submit("flaky", "b")
    await failure_of(kept.result())
    assert await rows(fabric, "event, failure") == [("failed", "error")] * 2
    app.is_broken = False
    await kept.replay()
    await dropped.discard()
    await fabric.advance(2 * DAY)
    assert await rows(fabric, "event, cost", f"task_id = '{kept.id}'") == [("done", None), ("failed", 2)]
    assert await rows(fabric, "event", f"task_id = '{dropped.id}'") == ["failed"]


async def test_no_row_holds_a_payload_a_key_or_an_error_text(fabric):
    await failure_of(fabric.ask("flaky", "SECRET", key="SECRET", conversation="SECRET"))
    await fabric.ask("person:ann", "SECRET")
    await fabric.replies.write("ann", "SECRET", channel="mail")
    stored = str(await rows(fabric, "*"))
    assert "flaky" in stored
    assert "SECRET" not in stored
    assert "ann-mail" not in stored


async def test_reach_trace_shows_a_trimmed_tree(fabric, capsys):
    task = await fabric.submit("planner", 0)
    await task.result()
    await fabric.record(task.id, "sale", value=12)
    await fabric.advance(2 * DAY)
    with pytest.raises(TaskGone):
        await task.status()
    await fabric.history.flush()
    place = Place(fabric.redis_url, None, None)
    await show_trace(place, task.id, False, False)
    shown = capsys.readouterr().out
    assert all(words in shown for words in ("planner done", "echo done", "recorded sale worth 12"))
    await show_trace(place, task.id, False, True)
    tree = json.loads(capsys.readouterr().out)
    assert (tree["archived"], tree["children"][0]["status"]["address"]) == (True, "echo")
    with pytest.raises(TaskGone):
        await show_trace(place, "f" * 32, False, False)


async def test_another_process_can_flush_and_query(fabric):
    await fabric.ask("echo", "x")

    def use():
        with connect_sync(fabric.redis_url) as blocking:
            blocking.history.flush()
            return blocking.history.query("SELECT address FROM history WHERE event = ?", ["done"])

    assert await asyncio.to_thread(use) == [{"address": "echo"}]


async def test_a_query_reads_only_its_days_and_names_a_mistake(fabric):
    await fabric.ask("echo", "x")
    today = (await fabric.now()).date()
    assert len(await fabric.history.query("FROM history", since=today - timedelta(1))) == 1
    assert await fabric.history.query("FROM history", until=date(2020, 1, 1)) == []
    with pytest.raises(Rejected, match="chanel"):
        await fabric.history.query("SELECT chanel FROM history")
    with pytest.raises(Rejected, match="since must be a date"):
        await fabric.history.query("FROM history", since="7d")


async def test_days_past_the_retention_are_removed():
    async with history_app(history={"retention": "3 days"}).test() as fabric:
        await fabric.ask("echo", "x")
        await fabric.advance(2 * DAY)
        await fabric.ask("planner", 0)
        assert await rows(fabric, "address") == ["echo", "echo", "planner"]
        await fabric.advance(2 * DAY)
        assert await rows(fabric, "address") == ["echo", "planner"]


async def test_with_history_off_nothing_waits_for_it():
    async with history_app(**CONFIG, history={"enabled": False}).test() as fabric:
        task = await fabric.submit("person:ann", "hi")
        await fabric.advance(2 * DAY)
        with pytest.raises(TaskGone):
            await task.status()
        assert not await ask_once(fabric.redis_url, "KEYS", "*archive*")
        for call in (fabric.history.query("FROM history"), fabric.record(task.id, "sale")):
            with pytest.raises(ConfigError, match="keeps no history"):
                await call


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ({"retention": 90}, "90 days"),
        ({"url": "s3://key:hunter2@bucket"}, "environment"),
        ({"url": "s4://bucket"}, "no storage is called s4"),
        ({"endpoint": "minio:9000"}, "https://"),
    ],
)
def test_a_mistake_in_the_config_is_named(given, why):
    with pytest.raises(ConfigError, match=why) as raised:
        history_app(history=given).plan()
    assert "hunter2" not in str(raised.value)


async def test_a_test_never_writes_to_the_real_history(tmp_path):
    async with history_app(history={"url": str(tmp_path / "real")}).test() as fabric:
        await fabric.ask("echo", "x")
        assert await rows(fabric, "address") == ["echo"]
    assert not (tmp_path / "real").exists()


def test_a_test_that_reads_no_history_imports_no_duckdb():
    program = """
import asyncio, sys
from tests.history.conftest import CONFIG, DAY, history_app

async def main():
    async with history_app(**CONFIG).test() as fabric:
        await fabric.ask("person:ann", "hi")
        await fabric.advance(2 * DAY)
        assert not await fabric.deliveries("ann")
    assert "duckdb" not in sys.modules

asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", program], check=True)
