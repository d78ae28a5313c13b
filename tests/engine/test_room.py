"""Full means refuse, and what is finished is trimmed."""

import asyncio
from datetime import timedelta

import pytest

from reach_fabric import Permanent, Rejected, TaskGone
from reach_fabric.fabric.store.server import ask_once
from tests.support import failure_of, make_app, until

MEGABYTE = "x" * 2**20


async def is_stored(task):
    try:
        return bool(await task.status())
    except TaskGone:
        return False


async def test_a_finished_tree_is_kept_for_a_day_and_then_leaves_no_key(reach):
    app = make_app()

    @app.agent
    async def node(ctx, depth: int) -> None:
        ctx.progress("here")
        await ctx.sleep(1)
        await asyncio.gather(*(ctx.ask(node, depth - 1, key=f"{ctx.task_id}{n}") for n in range(depth * 2)))

    fabric = await reach(app)
    before = set(await ask_once(fabric.redis_url, "KEYS", "*"))
    task = await fabric.submit(node, 3)
    await fabric.advance(timedelta(hours=23))
    assert len((await task.tree()).children) == 7
    await fabric.advance(timedelta(hours=2))
    assert not await is_stored(task)
    assert {key for key in await ask_once(fabric.redis_url, "KEYS", "*") if b":health" not in key} <= before


async def test_nothing_is_trimmed_while_open_awaited_or_under_review(reach):
    app, subtasks = make_app(), []

    @app.agent
    async def quick(ctx, fails: bool) -> None:
        if fails:
            raise Permanent

    @app.agent
    async def parent(ctx, _: None) -> None:
        subtasks.extend([await ctx.submit(quick, False), await ctx.submit(quick, False, detach=True)])
        await ctx.sleep(timedelta(days=10))

    fabric = await reach(app)
    tasks = [await fabric.submit(quick, True), await fabric.submit(parent, None)]
    await fabric.advance(timedelta(days=9))
    tasks += [fabric.task(subtask.id) for subtask in subtasks]
    assert [await is_stored(task) for task in tasks] == [True] * 4
    await tasks[0].discard()
    await fabric.advance(timedelta(days=3))
    assert [await is_stored(task) for task in tasks] == [False] * 4


async def test_near_the_limit_outsiders_are_refused_while_accepted_work_drains(reach):
    app, release = make_app(people={"ed": {"addresses": {"console": "ed"}}}, memory="40MiB"), asyncio.Event()

    @app.agent
    async def keep(ctx, text: str) -> str:
        await release.wait()
        ctx.tell("person:ed", "done")
        return text

    fabric, accepted = await reach(app), []
    with pytest.raises(Rejected, match="nearly full"):
        for _ in range(40):
            accepted.append(await fabric.submit(keep, MEGABYTE))
    assert 10 < len(accepted) < 30
    release.set()
    assert all([await task.result() == MEGABYTE for task in accepted])
    await until(lambda: len(fabric.sent) == len(accepted))

    await fabric.advance(50)
    assert await is_stored(accepted[0])
    await fabric.advance(20)
    assert not await is_stored(accepted[0])
    assert await is_stored(accepted[-1])
    assert await fabric.ask(keep, MEGABYTE) == MEGABYTE


async def test_closer_still_a_new_subtask_fails(reach):
    app = make_app(memory="40MiB")

    @app.agent
    async def sink(ctx, text: str) -> None: ...

    @app.agent
    async def flood(ctx, _: None) -> None:
        for _ in range(60):
            await ctx.submit(sink, MEGABYTE, delay=600)

    assert "nearly full" in str(await failure_of((await reach(app)).ask(flood, None)))


async def test_commits_get_in_even_past_redis_own_limit(reach):
    app, release = make_app(), asyncio.Event()

    @app.agent
    async def grow(ctx, _: None) -> str:
        await release.wait()
        return MEGABYTE

    fabric = await reach(app)
    task = await fabric.submit(grow, None)
    await ask_once(fabric.redis_url, "CONFIG", "SET", "maxmemory", "100000")
    await fabric.now()
    with pytest.raises(Rejected, match="nearly full"):
        await fabric.tell(grow, None)
    release.set()
    assert await task.result() == MEGABYTE


@pytest.mark.parametrize(("count", "size"), [(11, 1), (5, 1000)])
async def test_a_commit_past_its_limit_of_messages_or_bytes_sends_none(reach, count, size):
    app, heard = make_app(tells=10, payload=1024), []

    @app.agent
    async def listener(ctx, text: str) -> None:
        heard.append(text)

    @app.agent
    async def teller(ctx, messages: int) -> None:
        for _ in range(messages):
            ctx.tell(listener, "x" * size)

    fabric = await reach(app)
    assert "one commit carries at most" in str(await failure_of(fabric.ask(teller, count)))
    await fabric.ask(teller, count - 1)
    await fabric.settle()
    assert len(heard) == count - 1
