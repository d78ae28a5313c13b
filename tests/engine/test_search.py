import asyncio
import inspect

import pytest

from reach_fabric import Context, Permanent, Rejected, Task, TaskGone
from tests.support import events_of, failure_of, forever, make_app, until_state

app = make_app(people={"ann": {"addresses": {"console": "ann"}}}, retention=60)


@app.agent
async def echo(ctx: Context, value: int) -> int:
    return value


@app.agent
async def stuck(ctx: Context, value: int) -> int:
    await forever()


@app.agent
async def broken(ctx: Context, value: int) -> int:
    raise Permanent("no")


@app.agent
async def parent(ctx: Context, value: int) -> list[str]:
    bound, detached = await ctx.submit(echo, value), await ctx.submit(echo, value + 1, detach=True)
    await bound.result()
    return [bound.id, detached.id]


@app.agent
async def waiter(ctx: Context, value: int) -> int:
    return await ctx.ask(stuck, value)


async def ids(fabric, **wanted):
    found, after = [], None
    while True:
        page = await fabric.tasks(after=after, **wanted)
        found += [status.id for status in page.tasks]
        if not (after := page.next):
            return found


async def test_roots_are_found_by_address_state_key_and_conversation():
    async with app.test() as fabric:
        done = await fabric.submit(echo, 1, key="k")
        await done.result()
        failed = await fabric.submit(broken, 1, conversation=done.id)
        await failure_of(failed.result())
        running, waiting = await fabric.submit(stuck, 1), await fabric.submit(waiter, 1)
        await until_state(waiting, "waiting")

        assert await ids(fabric) == [waiting.id, running.id, failed.id, done.id]
        assert await ids(fabric, limit=1) == await ids(fabric)
        assert await ids(fabric, state="open") == [waiting.id, running.id]
        for task, state in {done: "done", failed: "failed", running: "running", waiting: "waiting"}.items():
            assert await ids(fabric, state=state) == [task.id]
        assert await ids(fabric, address="echo") == await ids(fabric, key="k") == [done.id]
        assert await ids(fabric, conversation=done.id, limit=1) == [failed.id, done.id]


async def test_paging_misses_nothing_while_tasks_come_and_are_trimmed():
    async with app.test() as fabric:
        await asyncio.gather(*(fabric.ask(echo, n) for n in range(300)))
        await fabric.advance(40)
        kept = await asyncio.gather(*(fabric.submit(echo, n) for n in range(1200)))
        await asyncio.gather(*(task.result() for task in kept))

        first = await fabric.tasks(limit=500)
        await fabric.advance(30)
        await fabric.ask(echo, 0)
        second = await fabric.tasks(limit=500, after=first.next)
        third = await fabric.tasks(limit=500, after=second.next)

        found = [status.id for page in (first, second, third) for status in page.tasks]
        assert sorted(found[:1200]) == sorted(task.id for task in kept)
        assert len(set(found)) == len(found)


@pytest.mark.parametrize(
    ("wanted", "says"),
    [
        ({"state": "faild"}, "'failed'"),
        ({"adress": "x"}, "'address'"),
        ({"after": "7"}, "next"),
        ({"limit": 0}, "limit"),
    ],
)
async def test_a_bad_search_is_refused(wanted, says):
    async with app.test() as fabric:
        with pytest.raises(Rejected, match=says):
            await fabric.tasks(**wanted)


async def test_an_owner_finds_only_their_own_trees():
    async with app.test() as fabric:
        ann, bob, boss = (
            fabric.acting_for("ann"),
            fabric.acting_for("bob"),
            fabric.acting_for("x", sees_all=True),
        )
        hers = await ann.submit(parent, 1, idempotency_key="same", conversation="c")
        his = await bob.submit(parent, 2, idempotency_key="same", conversation="c")
        note = await ann.submit("person:ann", "hi")

        assert (await ann.submit(parent, 1, idempotency_key="same", conversation="c")).id == hers.id != his.id
        assert await ids(ann) == [note.id, hers.id]
        assert await ids(bob, conversation="c") == [his.id]
        assert await ids(boss, conversation="c") == [his.id, hers.id]
        assert (await boss.task(hers.id).status()).owner == "ann"
        assert [await ann.task(child).result() for child in await hers.result()] == [1, 2]
        assert (await ann.delivery(note.id)).to == "person:ann"
        with pytest.raises(TaskGone):
            await bob.delivery(note.id)

        methods = [name for name in vars(Task) if not name.startswith("_")]
        for task_id in [hers.id, *await hers.result()]:
            for name in methods:
                task = bob.task(task_id)
                is_stream = inspect.isasyncgenfunction(getattr(Task, name))
                with pytest.raises(TaskGone):
                    await (
                        events_of(task) if is_stream else getattr(task, name)(*["yes"] * (name == "answer"))
                    )
