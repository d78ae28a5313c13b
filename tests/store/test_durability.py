"""Which servers are good enough, and what acceptance waits for."""

import asyncio

import pytest

from reach_fabric import App, ConfigError, Rejected, Unconfirmed
from reach_fabric.fabric.store import link
from tests.servers import HOST
from tests.store.fleet import SYNCED
from tests.store.load import hosted, insist, logging_app
from tests.support import make_app, until


@pytest.mark.parametrize(
    ("arguments", "durability", "cause"),
    [
        ([], "strict", "neither synced writes nor a replica"),
        (["--appendonly", "yes", "--appendfsync", "everysec"], "strict", "durability: relaxed"),
        ([*SYNCED, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"], "strict", "evicts"),
        (["--maxmemory", "100mb", "--maxmemory-policy", "volatile-ttl"], "relaxed", "evicts"),
    ],
)
async def test_a_redis_that_could_lose_tasks_is_refused(fleet, arguments, durability, cause):
    redis = await fleet.server(*arguments)
    with pytest.raises(ConfigError, match=cause):
        async with App("test", config={"durability": durability}).run(redis.url):
            pass


async def test_a_replica_is_refused_unless_its_primary_is_listed_too(fleet):
    primary = await fleet.server()
    replica = await fleet.replica(primary)
    with pytest.raises(Rejected, match="it is a replica"):
        async with hosted(logging_app(), replica.url):
            pass
    async with hosted(logging_app(), f"{replica.url},{HOST}:{primary.port}") as fabric:
        assert await fabric.ask("log", 1, key="k") == 1


async def are_held_up(*futures):
    return not (await asyncio.wait(futures, timeout=0.3))[0]


async def test_acceptance_waits_for_every_replica_even_one_attached_later(fleet):
    primary = await fleet.server(*SYNCED)
    async with hosted(logging_app(), primary.url) as fabric:
        for number in (1, 2):
            replica = await fleet.replica(primary)
            await until(lambda n=number: fabric._session.store.link.confirmations == n)
            replica.freeze()
            submitting = asyncio.ensure_future(fabric.submit("log", 1, key="k"))
            assert await are_held_up(submitting)
            replica.thaw()
            assert await replica.ask("KEYS", f"*task:{(await submitting).id}")


async def test_no_result_is_seen_or_read_before_the_replica_has_it(fleet):
    primary, app = await fleet.server(), make_app()
    replica, started, may_end = await fleet.replica(primary), asyncio.Event(), asyncio.Event()

    @app.agent
    async def work(ctx, _: None) -> str:
        started.set()
        await may_end.wait()
        return "the result"

    async with hosted(app, primary.url) as fabric:
        # Its regular sweep, which writes, must not be what holds the caller's reads back.
        for chore in fabric._session._chores:
            chore.cancel()
        task = await fabric.submit(work, None)
        result = asyncio.ensure_future(task.result())
        await started.wait()
        await task.status()
        [body] = await primary.ask("KEYS", f"*body:{task.id}")
        replica.freeze()
        may_end.set()
        await primary.until_info("the result", ("GET", body.decode()))
        status = asyncio.ensure_future(task.status())
        assert await are_held_up(result, status)
        replica.thaw()
        assert (await result, (await status).state) == ("the result", "done")


async def test_a_primary_that_its_replica_has_left_accepts_nothing_for_a_while(fleet, monkeypatch):
    primary = await fleet.server(*SYNCED)
    replica = await fleet.replica(primary)
    async with hosted(logging_app(), primary.url) as fabric:
        await replica.ask("REPLICAOF", "NO", "ONE")
        with pytest.raises((Unconfirmed, Rejected), match="0 of 1 replicas confirmed"):
            await fabric.submit("log", 1, key="a")
        monkeypatch.setattr(link, "MOURNING", 0)
        assert await (await insist(lambda: fabric.submit("log", 2, key="b"))).result() == 2


async def test_a_caller_is_told_of_a_server_that_answers_but_refuses_writes(fleet, monkeypatch):
    primary = await fleet.server(*SYNCED)
    async with hosted(logging_app(), primary.url) as fabric:
        monkeypatch.setattr(link, "PATIENCE", 2)
        await primary.ask("CONFIG", "SET", "min-replicas-to-write", 1)
        with pytest.raises((Unconfirmed, Rejected), match=r"cannot take work.*NOREPLICAS"):
            await fabric.submit("log", 1, key="a")
        await primary.ask("CONFIG", "SET", "min-replicas-to-write", 0)
