"""Exactly once, whatever becomes of an archiver, and what happens with none."""

import asyncio
import shutil
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_fabric import ReachError, TaskGone, connect
from reach_fabric.actors.private_redis import private_redis
from reach_fabric.adapters.history import archiver as archiver_module
from reach_fabric.adapters.history import intake, upkeep
from reach_fabric.adapters.history.archiver import Archiver
from reach_fabric.adapters.history.checkup import check_history
from reach_fabric.adapters.history.service import HISTORY
from reach_fabric.fabric.client.connect import open_session
from reach_fabric.fabric.history.archive import Archive
from reach_fabric.fabric.history.files import Files
from reach_fabric.fabric.history.parts import Part, current, merges
from reach_fabric.fabric.history.rows import Row
from reach_fabric.fabric.store.archive import Backlog, LeaseLost
from reach_fabric.fabric.store.measure import measure
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.fabric.telemetry.metrics_series import samples_of
from reach_fabric.protocols.history import HistorySettings
from tests.fixtures.app import app as kept_app
from tests.history.conftest import DAY, bare_app
from tests.support import until

KEY = "reach:{test}:1:"


async def test_nothing_is_trimmed_until_it_is_archived(bare):
    (task_id,) = await bare.ask(1)
    await bare.store.advance(2 * DAY * 1000)
    await bare.store.sweep()
    assert (await bare.fabric.task(task_id).status()).state == "done"
    await (await bare.archiver()).flush()
    await bare.store.sweep()
    with pytest.raises(TaskGone):
        await bare.fabric.task(task_id).status()
    ids = [task_id, *await bare.ask(2)]
    await (await bare.archiver()).flush()
    assert bare.task_ids() == sorted(ids)


@pytest.mark.parametrize(("owner", "step"), [(Files, "put"), (Backlog, "end"), (Files, "remove")])
async def test_an_archiver_that_is_cut_off_at_any_step_loses_and_repeats_nothing(
    bare, monkeypatch, owner, step
):
    def die(*_):
        raise OSError("cut off")

    ids, first = await bare.ask(3), await bare.archiver()
    with monkeypatch.context() as patched:
        patched.setattr(owner, step, die)
        with pytest.raises(OSError, match="cut off"):
            await first.flush()
    await first._session.store.sweep()
    ids += await bare.ask(2)
    await (await bare.archiver()).flush()
    assert bare.task_ids() == sorted(ids)


async def test_an_archiver_that_has_lost_its_lease_writes_nothing_more(bare, monkeypatch):
    ids, old, new = await bare.ask(3), await bare.archiver(), await bare.archiver()
    write = old._write

    async def write_after_a_long_pause(*arguments):
        with pytest.raises(LeaseLost):
            await new.flush()
        await bare.store.advance(60_000)
        ids.extend(await bare.ask(2))
        await new.flush()
        await write(*arguments)

    monkeypatch.setattr(old, "_write", write_after_a_long_pause)
    with pytest.raises(LeaseLost):
        await old.flush()
    assert bare.task_ids() == sorted(ids)
    assert [part.version for part in bare.archive.stored()] == [0, 0]


async def test_an_earlier_version_that_trims_during_a_deploy_makes_it_skip_nothing(bare):
    archiver, ids = await bare.archiver(), await bare.ask(3)
    await archiver.flush()
    ids += await bare.ask(3)
    await ask_once(bare.fabric.redis_url, "LPOP", f"{KEY}finished", "2")
    await archiver.flush()
    assert bare.task_ids() == sorted(ids)


async def test_small_files_are_merged_under_readers_that_see_each_row_once(bare, monkeypatch):
    monkeypatch.setattr(archiver_module, "LARGEST_BATCH", 1)
    ids, archiver = await bare.ask(10), await bare.archiver()
    flushing, counts = asyncio.create_task(archiver.flush()), []
    while not flushing.done():
        seen = await asyncio.to_thread(bare.task_ids)
        assert seen == sorted(ids[: len(seen)])
        counts.append(len(seen))
    await flushing
    assert counts == sorted(counts)
    assert [(part.first, part.last) for part in bare.archive.parts()] == [(0, 7), (8, 8), (9, 9)]
    assert bare.task_ids() == sorted(ids)
    assert upkeep.remove_replaced(bare.archive, None)
    assert not upkeep.remove_replaced(bare.archive, None, grace=0)
    assert (len(bare.archive.stored()), bare.task_ids()) == (3, sorted(ids))


def test_a_reader_starts_again_if_its_file_is_replaced(tmp_path):
    archive = Archive(Files(str(tmp_path / "odd [name]'s *")))
    archive.add([Row(0, "task", "done", "a")])
    (part,), reads = archive.stored(), []

    def count(db):
        if not reads:
            Path(archive.files.url(part.name)).rename(archive.files.url(part._replace(version=1).name))
        reads.append(db)
        return db.execute("SELECT list(task_id) FROM history").fetchall()

    assert (archive.read(count), len(reads)) == ([(["a"],)], 2)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from([1, 1, 2**25]), st.booleans()), min_size=50, max_size=200
    )
)
def test_merges_keep_each_batch_in_exactly_one_current_part(batches):
    holds = {}
    for number, (day, size, tidies) in enumerate(batches):
        holds[Part(date(2030, 1, 1 + day), "a", number, number, size=size)] = [number]
        for wider, parts in list(merges(holds, "a", number + 1)) if tidies else ():
            holds[wider._replace(size=sum(part.size for part in parts))] = [
                n for p in parts for n in holds[p]
            ]
    assert sorted(number for part in current(holds) for number in holds[part]) == list(range(len(batches)))


async def test_a_redis_restored_from_a_backup_overwrites_no_file(bare):
    ids, url = await bare.ask(1), bare.fabric.redis_url
    await (await bare.archiver()).flush()
    await ask_once(url, "COPY", f"{KEY}archive", "backup")
    ids += await bare.ask(1)
    await (await bare.archiver()).flush()
    await ask_once(url, "RENAME", "backup", f"{KEY}archive")
    await ask_once(url, "RPOP", f"{KEY}finished")
    ids += await bare.ask(1)
    await (await bare.archiver()).flush()
    assert bare.task_ids() == sorted(ids)


async def test_a_batch_of_many_pages_has_each_row_once(bare, monkeypatch):
    monkeypatch.setattr(intake, "_PAGE", 2)
    ids = await bare.ask(21)
    await asyncio.gather(*(bare.fabric.ask("planner", 0) for _ in range(21)))
    await (await bare.archiver()).flush()
    assert set(ids) < set(bare.task_ids())
    assert bare.query("SELECT count(*) AS n, count(DISTINCT task_id) AS tasks FROM history") == [
        {"n": 63, "tasks": 63}
    ]


async def test_a_graceful_stop_flushes(bare):
    async with HISTORY.serve(bare.fabric._session, []):
        ids = await bare.ask(2)
    assert bare.task_ids() == sorted(ids)


async def test_a_stall_is_reported_with_its_cause_and_ends_with_nothing_lost(fleet, tmp_path):
    in_the_way = tmp_path / "files"
    in_the_way.write_text("not a folder")
    async with (
        bare_app(fleet, url=str(in_the_way), every=1, patience=1) as bare,
        HISTORY.serve(bare.fabric._session, []),
    ):
        fabric, ids = bare.fabric, await bare.ask(2)
        with pytest.raises(ReachError, match="stays in Redis: NotADirectoryError"):
            await fabric.history.flush()
        (alert,) = await until(fabric.alerts)
        assert (alert.kind, "NotADirectoryError" in alert.text) == ("history_stalled", True)
        (finding,) = await check_history(fabric.redis_url, "test", HistorySettings())
        assert (finding.status, "NotADirectoryError" in finding.message) == ("problem", True)
        samples = samples_of(await measure(bare.store, {}), {}, {})
        assert [value for family, _, value in samples if family.name == "reach.history.stalled"] == [1]
        in_the_way.unlink()
        await fabric.history.flush()
        status = await fabric.history.status()
        assert (status.stalled, status.error, status.waiting, bare.task_ids()) == (
            False,
            None,
            0,
            sorted(ids),
        )


async def test_a_backlog_that_fills_redis_is_reported_before_work_is_refused(fleet, tmp_path):
    async with bare_app(fleet, {"memory": "16MiB"}, url=str(tmp_path), patience=3600) as bare:
        await bare.ask(1)
        await bare.store.advance(61_000)
        while not await bare.fabric.alerts():
            await bare.fabric.ask("echo", "x" * 200_000)
            await bare.store.sweep()
        assert (await bare.fabric.history.status()).stalled


async def test_what_the_first_release_stored_is_archived(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", tmp_path / "data")
    plan = kept_app.plan().kept_in(folder)
    async with private_redis(folder) as redis, open_session(redis.url, plan.name, plan.settings) as session:
        await plan.take_over(session)
        for _ in range(2):
            await Archiver(session).flush()
        async with connect(redis.url) as fabric:
            found = await fabric.history.query(
                "SELECT address, person, event FROM history "
                "WHERE kind = 'task' OR person = 'ann' ORDER BY ALL"
            )
    assert [tuple(row.values()) for row in found] == [
        ("broken", None, "failed"),
        ("channel:site", "ann", "done"),
        ("log", None, "done"),
        *(("person:", "ann", event) for event in ("delivered", "done", "sent")),
    ]
