"""Lost replies, lost notices and a Redis that is down."""

import asyncio
import random
from contextlib import asynccontextmanager, nullcontext

import pytest

from reach_fabric import ConfigError, Rejected, Unconfirmed, connect
from reach_fabric.fabric.host.host import Host
from reach_fabric.fabric.store import link
from reach_fabric.fabric.store.server import ask_once
from tests.servers import closed_port
from tests.store.load import logging_app
from tests.store.proxy import proxy_to
from tests.support import events_of, forever, make_app, until


@asynccontextmanager
async def hosts_behind(proxy, fabric):
    """Move the app's hosts to the far side of the proxy."""
    await fabric._stop()
    hosts = [Host(agent, "far", proxy.url, "test", fabric._session.tracing) for agent in fabric._plan.hosted]
    for host in hosts:
        await host.start(print)
    try:
        yield
    finally:
        await asyncio.gather(*(host.stop(0) for host in hosts))


async def test_cut_connections_lose_repeat_and_reorder_nothing(reach):
    app, chance, runs = logging_app(), random.Random(5), []

    @app.agent
    async def planner(ctx, first: int) -> list[int]:
        runs.append(first)
        ctx.progress("once")
        await ctx.spend(1)
        return [await ctx.ask("log", first + n, key=str(first)) for n in range(20)]

    fabric, cuts = await reach(app), 0
    async with proxy_to(fabric.redis_url) as proxy, hosts_behind(proxy, fabric), connect(proxy.url) as far:
        tasks = [await far.submit(planner, first) for first in range(0, 2000, 100)]
        work = asyncio.gather(
            *(task.result() for task in tasks), *(far.ask("log", n, key="k") for n in range(300))
        )
        # By count and not by time: the 300 tasks of one key need 300 replies on a machine of any speed.
        proxy.swallows_replies = True
        while not work.done():
            proxy.replies_before_swallowing = chance.randint(40, 80)
            proxy.swallowed.clear()
            await until(lambda: proxy.swallowed.is_set() or work.done())
            proxy.cut()
            cuts += 1
        proxy.swallows_replies = False
        assert (await work)[:20] == [list(range(first, first + 20)) for first in range(0, 2000, 100)]
        assert cuts >= 3 and len(runs) == 20
        assert await far.state("log", "k") == {"numbers": list(range(300))}
        assert await far.state("log", "700") == {"numbers": list(range(700, 720))}
        for task in tasks:
            assert [event.kind for event in await events_of(task)] == ["progress", "result"]
            assert (await task.status()).spent == 1


async def test_a_host_that_missed_notices_catches_up_when_it_reconnects(reach):
    app, running = make_app(), set()

    @app.agent
    async def work(ctx, name: str) -> None:
        running.add(name)
        try:
            await forever()
        finally:
            running.remove(name)

    fabric = await reach(app)
    async with proxy_to(fabric.redis_url) as proxy, hosts_behind(proxy, fabric):
        cancelled = await fabric.submit(work, "cancelled")
        await until(lambda: running)
        proxy.swallows_replies = True
        await cancelled.cancel()
        await fabric.tell(work, "claimed")
        await proxy.swallowed.wait()
        proxy.cut()
        proxy.swallows_replies = False
        await until(lambda: running == {"claimed"})


async def test_a_caller_learns_whether_its_request_may_have_been_stored(reach, monkeypatch):
    monkeypatch.setattr(link, "PATIENCE", 1)
    fabric = await reach(logging_app())
    async with proxy_to(fabric.redis_url) as proxy, connect(proxy.url) as far:
        accepted = await far.submit("log", 1, key="k", delay=600)
        waiting = asyncio.ensure_future(accepted.result())
        await far.overview()
        proxy.swallows_replies = proxy.refuses = True
        with pytest.raises(Unconfirmed) as unconfirmed:
            await far.submit("log", 2, key="k")
        with pytest.raises(Rejected, match="does not answer"):
            await far.submit("log", 3, key="k")

        await fabric.advance(601)
        proxy.swallows_replies = proxy.refuses = False
        assert await waiting == 1
        repeated = await unconfirmed.value.repeat()
        assert (repeated.id, await repeated.result()) == (unconfirmed.value.task_id, 2)
        assert await far.state("log", "k") == {"numbers": [2, 1]}


async def test_the_script_is_loaded_again_when_redis_forgets_it(reach):
    fabric = await reach(logging_app())
    await ask_once(fabric.redis_url, "FUNCTION", "FLUSH")
    assert await fabric.ask("log", 1, key="k") == 1


async def test_connecting_to_nothing_names_the_address_but_not_the_password(reach):
    with closed_port() as port, pytest.raises(Rejected, match=f"127.0.0.1:{port} does not answer") as raised:
        async with connect(f"redis://:hunter2@127.0.0.1:{port}"):
            pass
    assert "hunter2" not in str(raised.value)
    with pytest.raises(ConfigError, match="not valid"):
        async with connect("localhost:6379"):
            pass
    with pytest.raises(Rejected, match="Did you mean 'test'"):
        async with connect((await reach(logging_app())).redis_url, app="tset"):
            pass


async def test_a_link_closes_even_if_its_connection_fails_at_that_moment(reach, monkeypatch):
    fabric, failing = await reach(make_app()), asyncio.Event()

    async def fail_once(_):
        if not failing.is_set():
            await failing.wait()
            raise TimeoutError

    monkeypatch.setattr(link.Link, "_look_out", fail_once)
    line = link.Link(fabric.redis_url, "test", patient=True)
    line.on_notices = line.on_reconnect = lambda *_: None
    await line.open()
    await line.call(("confirm",))
    failing.set()
    await asyncio.sleep(0)
    await asyncio.wait_for(line.close(), 10)


async def test_a_redis_over_its_memory_limit_either_connects_or_names_the_cure(reach):
    """Redis 7 lets a client subscribe then, and Redis 8.8 does not."""
    fabric = await reach(logging_app())
    flags = (await ask_once(fabric.redis_url, "COMMAND", "INFO", "subscribe"))[0][2]
    await ask_once(fabric.redis_url, "CONFIG", "SET", "maxmemory", "1")
    with pytest.raises(Rejected, match="Raise that") if b"denyoom" in flags else nullcontext():
        async with connect(fabric.redis_url) as late:
            assert (await late.overview()).open == 0
    await ask_once(fabric.redis_url, "CONFIG", "SET", "maxmemory", "1gb")
