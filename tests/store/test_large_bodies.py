"""Bodies that are too large to pass through Lua."""

import asyncio

import pytest

from reach_fabric import Rejected, connect
from reach_fabric.fabric.store import batches, script
from reach_fabric.fabric.store.server import ask_once
from tests.store.fleet import SYNCED
from tests.store.load import Log, hosted
from tests.store.proxy import proxy_to
from tests.support import make_app, until

LARGE = "é" * (script.LARGE_BODY + 1)


def shouting_app():
    app = make_app()

    @app.agent
    async def shout(ctx, text: str) -> str:
        return text.upper()

    return app


async def leftovers(url):
    """Parcels, and bodies that would expire."""
    bodies = await ask_once(url, "KEYS", "*:body:*")
    expiring = [key for key in bodies if await ask_once(url, "PTTL", key.decode()) >= 0]
    return [*await ask_once(url, "KEYS", "*:parcel:*"), *expiring]


async def test_a_large_body_takes_every_path_and_leaves_nothing_behind(reach):
    app, heard = shouting_app(), []

    def doubled(text: str) -> str:
        return text * 2

    @app.agent(state=Log)
    async def planner(ctx, text: str) -> str:
        ctx.state.numbers.append(len(text))
        return await ctx.ask("shout", await ctx.step(doubled, text)) + str(len(ctx.state.numbers))

    @app.agent
    async def joiner(ctx, text: str) -> str:
        return text + await ctx.receive()

    async def listen(ctx, text: str) -> None:
        heard.append(text)

    for name in ("one", "two", "three"):
        app.agent(listen, name=name, subscribes="topic:news")

    fabric = await reach(app)
    for turn in "12":
        assert await fabric.ask(planner, LARGE, key="k") == LARGE.upper() * 2 + turn
    both = [await fabric.submit(joiner, LARGE + end, key="k") for end in "ab"]
    assert [await task.result() for task in both] == [f"{LARGE}a{LARGE}b"] * 2
    await fabric.tell("topic:news", LARGE)
    with pytest.raises(Rejected, match="nobody"):
        await fabric.ask("nobody", LARGE)
    await fabric.settle()
    assert heard == [LARGE] * 3
    assert not await leftovers(fabric.redis_url)


async def test_sizes_around_the_line_share_a_batch(reach):
    fabric = await reach(shouting_app())
    texts = [
        letter * size for letter in "aé" for size in (0, *range(script.LARGE_BODY - 3, script.LARGE_BODY + 2))
    ]
    assert await asyncio.gather(*(fabric.ask("shout", text) for text in texts)) == [t.upper() for t in texts]


async def test_a_repeated_batch_does_not_put_the_payload_over_the_result(reach):
    fabric = await reach(shouting_app())
    async with proxy_to(fabric.redis_url) as proxy, connect(proxy.url) as far:
        proxy.swallows_replies = True
        submitting = asyncio.create_task(far.submit("shout", LARGE))
        await until(lambda: ask_once(fabric.redis_url, "KEYS", "*:finished"))
        proxy.cut()
        proxy.swallows_replies = False
        assert await (await submitting).result() == LARGE.upper()
    assert not await leftovers(fabric.redis_url)


async def test_a_body_outlives_its_parcel_when_the_log_is_read_again(fleet, monkeypatch):
    monkeypatch.setattr(batches, "_PARCEL_LIFETIME_MS", 300)
    redis = await fleet.server(*SYNCED)
    async with hosted(shouting_app(), redis.url) as fabric:
        task = await fabric.submit("shout", LARGE)
        await task.result()
    await redis.ask("SET", "later", "", "PX", 300)

    async def has_expired():
        return not await redis.ask("EXISTS", "later")

    await until(has_expired)
    redis.kill()
    await redis.start()
    await redis.until_info("\nloading:0")
    async with hosted(shouting_app(), redis.url) as fabric:
        assert await fabric.task(task.id).result() == LARGE.upper()


async def test_a_replica_has_a_large_body_once_it_is_accepted(fleet):
    primary = await fleet.server(*SYNCED)
    replica = await fleet.replica(primary)
    async with hosted(shouting_app(), primary.url) as fabric:
        task = await fabric.submit("shout", LARGE)
        assert await task.result() == LARGE.upper()
        stored = await replica.ask("GET", f"{script.key_prefix('test')}body:{task.id}")
        assert stored.decode() == f'"{LARGE.upper()}"'


async def test_a_cluster_takes_large_bodies(fleet):
    node, *_ = await fleet.cluster()
    async with hosted(shouting_app(), node.url) as fabric:
        assert await fabric.ask("shout", LARGE) == LARGE.upper()
