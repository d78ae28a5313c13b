from datetime import timedelta

import duckdb
from redis.asyncio import Redis

from reach_fabric import Counts
from reach_fabric.fabric.audiences import snapshots
from reach_fabric.fabric.history.files import Files, files_of
from tests.audiences.conftest import add_people, app_with, until


def stored(fabric):
    files = files_of(fabric._session)
    rows = (
        duckdb.execute("FROM read_parquet(?)", [files.url(name)]).fetchall()
        for name in files.list("audiences")
    )
    return sorted(sorted(person or "" for _, person in found) for found in rows)


async def test_erasure_reaches_snapshots_and_all_is_deleted_in_time(fabric):
    await add_people(fabric, 3)
    first = await fabric.campaigns.start("everyone", "Hi")
    await first.result()
    await fabric.people.erase("p1")
    await fabric.advance(1)
    assert stored(fabric) == [["", "p0", "p2"]]

    await fabric.advance(timedelta(days=6))
    await (await fabric.campaigns.rerun(first.id)).result()
    await fabric.people.add("p1", addresses={"chat": "p1"})
    assert await fabric.ask("audience:everyone", "Again") == Counts(members=3, sent=3)
    await fabric.advance(timedelta(days=6))
    assert stored(fabric) == [["", "p0", "p2"], ["p0", "p1", "p2"]]
    await fabric.advance(timedelta(days=2))
    assert stored(fabric) == await fabric.campaigns.list() == []
    async with Redis.from_url(fabric.redis_url) as redis:
        assert await redis.keys("*:campaign*") == await redis.keys("*:earlier*") == []


async def test_it_waits_while_redis_is_nearly_full_and_other_mail_still_goes(reach):
    fabric = await reach(app_with(limits={"memory": "100MiB"}))
    await add_people(fabric, 3)
    async with Redis.from_url(fabric.redis_url) as redis:
        await fabric.ask("audience:everyone", "Warm")
        for _ in range(72 - (await redis.info("memory"))["used_memory"] // 2**20):
            await redis.rpush("ballast", bytes(2**20 - 100))
        await fabric.advance(1)
        task = await fabric.campaigns.start("everyone", "Hi")
        assert (await until(fabric, task, lambda campaign: campaign.waits_for)).counts.ended == 0
        assert (await fabric.ask("person:p0", "Fire", priority="critical")).status == "sent"
        await redis.delete("ballast")
    await fabric.advance(5)
    assert (await task.result()).sent == 3


def test_a_snapshot_has_each_id_once_however_it_is_spelled(tmp_path):
    ids = [f"p{number}" for number in range(snapshots.ROW_GROUP + 5)] + ["007", "null", 'a"b\\', "张 三"]
    files, chosen = Files(str(tmp_path / "it's here")), tmp_path / "chosen"
    chosen.write_text("".join(f"{id}\n" for id in ids + ids[:9]), "utf-8")
    assert snapshots.write(files, "audiences/a-1.parquet", chosen) == len(ids)
    groups = [snapshots.read(files, "audiences/a-1.parquet", first) for first in (0, snapshots.ROW_GROUP)]
    assert sorted(groups[0] + groups[1]) == sorted(ids)
