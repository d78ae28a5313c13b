"""Waiting is cheap: it takes no slot, stops the timeout clock, and past a count takes no memory."""

import asyncio

import pytest

from tests.support import failure_of, forever, make_app, until, until_state


async def with_gather(asks):
    return await asyncio.gather(*asks)


async def with_task_group(asks):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(ask) for ask in asks]
    return [task.result() for task in tasks]


async def with_as_completed(asks):
    return [await next_done for next_done in asyncio.as_completed(asks)]


async def with_wait_for_and_shield(asks):
    return [await asyncio.wait_for(asyncio.shield(ask), 60) for ask in asks]


async def with_a_semaphore(asks):
    semaphore = asyncio.Semaphore(1)

    async def limited(ask):
        async with semaphore:
            return await ask

    return await asyncio.gather(*map(limited, asks))


async def with_an_async_generator(asks):
    async def results():
        for task in (await asyncio.wait([asyncio.ensure_future(ask) for ask in asks]))[0]:
            yield task.result()

    return [result async for result in results()]


JOINS = [with_gather, with_task_group, with_as_completed, with_wait_for_and_shield, with_a_semaphore]


@pytest.mark.parametrize("join", [*JOINS, with_an_async_generator])
async def test_an_agent_with_one_slot_can_recurse(reach, join):
    app = make_app()

    @app.agent(concurrency=1)
    async def fibonacci(ctx, n: int) -> int:
        return n if n < 2 else sum(await join([ctx.ask(fibonacci, n - 1), ctx.ask(fibonacci, n - 2)]))

    assert await asyncio.wait_for((await reach(app)).ask(fibonacci, 7), 30) == 13


async def test_no_more_handlers_work_at_once_than_there_are_slots(reach):
    app, working, most = make_app(), 0, 0

    async def work():
        nonlocal working, most
        working += 1
        most = max(most, working)
        await asyncio.sleep(0.003)
        working -= 1

    @app.agent
    async def child(ctx, _: None) -> None:
        await ctx.sleep(0.03)

    @app.agent(concurrency=2)
    async def parent(ctx, _: None) -> None:
        # It works while a subtask is pending, and wakes by asyncio's own timers as well as by results.
        pending = asyncio.ensure_future(ctx.ask(child, None))
        await work()
        await asyncio.wait([pending], timeout=0.005)
        await work()
        await pending
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.sleep(60), 0.005)
        await work()

    fabric = await reach(app)
    await asyncio.gather(*(fabric.ask(parent, None) for _ in range(20)))
    assert most == 2


async def test_the_timeout_clock_stops_only_while_every_branch_waits(reach):
    app = make_app()

    @app.agent(timeout=0.2, attempts=1)
    async def parent(ctx, also_works: bool) -> str:
        await asyncio.gather(ctx.sleep(0.6), *([forever()] if also_works else []))
        return "done"

    fabric = await reach(app)
    assert await fabric.ask(parent, False) == "done"
    assert "timeout" in str(await failure_of(fabric.ask(parent, True)))


async def test_a_waiting_handler_keeps_its_key(reach):
    app, started = make_app(), []

    @app.agent
    async def work(ctx, name: str) -> None:
        started.append(name)
        await ctx.sleep(60)

    fabric = await reach(app)
    await fabric.tell(work, "first", key="k")
    await fabric.tell(work, "second", key="k")
    await fabric.advance(59)
    assert started == ["first"]
    await fabric.advance(2)
    assert started == ["first", "second"]


async def test_past_the_limit_waiting_handlers_are_parked_and_resume_at_no_attempt(reach):
    app, alive, steps = make_app(waiting=3), set(), []

    @app.agent
    async def child(ctx, number: int) -> int:
        await ctx.sleep(3600)
        return number

    @app.agent(attempts=1)
    async def parent(ctx, number: int) -> list[int]:
        alive.add(number)
        try:
            await ctx.step(steps.append, number, idempotency_key="once")
            return [await ctx.ask(child, number), ctx.attempt]
        finally:
            alive.remove(number)

    fabric = await reach(app)
    tasks = [await fabric.submit(parent, number, key=str(number)) for number in range(30)]
    behind = await fabric.submit(parent, 99, key="0")
    await until(lambda: len(steps) == 30 and len(alive) == 3)
    assert (await until_state(tasks[0], "waiting")).waiting_for[0].address == "child"
    assert (await behind.status()).waiting_for[0].kind == "key"
    await fabric.advance(3601)
    assert [await task.result() for task in tasks] == [[number, 1] for number in range(30)]
    assert sorted(steps) == [*range(30), 99]


async def test_a_lock_shared_by_handlers_and_held_across_a_wait_blocks_no_one_for_good(reach):
    app, semaphore = make_app(), asyncio.Semaphore(2)

    @app.agent(concurrency=4)
    async def work(ctx, number: int) -> int:
        async with semaphore:
            await ctx.sleep(0.03)
        return number

    fabric = await reach(app)
    async with asyncio.timeout(15):
        assert await asyncio.gather(*(fabric.ask(work, number) for number in range(16))) == list(range(16))


async def test_a_worker_started_by_one_handler_serves_the_others_while_that_one_waits(reach):
    app, requests, workers = make_app(), asyncio.Queue(), []

    async def serve():
        while True:
            answer = await requests.get()
            await asyncio.sleep(0)
            answer.set_result("served")

    @app.agent(concurrency=1)
    async def work(ctx, is_first: bool) -> str:
        if is_first:
            workers.append(asyncio.create_task(serve()))
            await ctx.sleep(3600)
        requests.put_nowait(answer := asyncio.get_running_loop().create_future())
        return await answer

    fabric = await reach(app)
    await fabric.tell(work, True)
    assert await asyncio.wait_for(fabric.ask(work, False), 5) == "served"
    workers[0].cancel()
