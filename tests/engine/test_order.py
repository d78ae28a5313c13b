import asyncio
import random

from pydantic import BaseModel

from reach_fabric import Permanent
from tests.support import failure_of, forever, make_app, until_state


class Seen(BaseModel):
    numbers: list[int] = []


async def test_a_key_keeps_its_order_through_retries_replicas_and_priorities(reach):
    app, chance, inside = make_app(breaker_failures=1000), random.Random(1), set()

    @app.agent(state=Seen, replicas=3, attempts=50)
    async def collect(ctx, number: int) -> None:
        assert ctx.key not in inside
        inside.add(ctx.key)
        ctx.state.numbers.append(number)
        await asyncio.sleep(0)
        inside.remove(ctx.key)
        if chance.random() < 0.2:
            raise ConnectionError

    fabric = await reach(app)
    priorities = ["bulk", "normal", "critical"]
    await asyncio.gather(
        *(
            fabric.ask(collect, n, key=key, priority=chance.choice(priorities))
            for n in range(40)
            for key in "abc"
        )
    )
    assert [(await fabric.state(collect, key)).numbers for key in "abc"] == [list(range(40))] * 3
    assert await fabric.state(collect, "unused") == Seen()


async def test_a_slow_key_delays_no_other_and_no_key_means_parallel(reach):
    app, everyone = make_app(), asyncio.Barrier(20)

    @app.agent
    async def work(ctx, kind: str) -> str:
        await {"stuck": forever, "meet": everyone.wait, "quick": lambda: asyncio.sleep(0)}[kind]()
        return kind

    fabric = await reach(app)
    await fabric.tell(work, "stuck", key="slow")
    assert await fabric.ask(work, "quick", key="other") == "quick"
    assert await asyncio.gather(*(fabric.ask(work, "meet") for _ in range(20))) == ["meet"] * 20


async def test_critical_goes_first_and_normal_beats_bulk_three_to_one(reach):
    app, release, order = make_app(), asyncio.Event(), []

    @app.agent(concurrency=1)
    async def work(ctx, _: None) -> None:
        await release.wait()
        order.append(ctx.priority[0])

    fabric = await reach(app)
    await until_state(await fabric.submit(work, None), "running")
    backlog = ["bulk"] * 4 + ["normal"] * 9 + ["critical"] * 2
    tasks = [await fabric.submit(work, None, priority=priority) for priority in backlog]
    release.set()
    await asyncio.gather(*(task.result() for task in tasks))
    assert "".join(order[1:]) == "cc" + "nnnb" * 3 + "b"


async def test_a_delayed_task_joins_its_key_when_due_and_a_handed_off_one_leaves_it(reach):
    app, order = make_app(), []

    @app.agent
    async def backup(ctx, name: str) -> None:
        await ctx.sleep(600)

    @app.agent(handoff=backup)
    async def work(ctx, name: str) -> None:
        if name == "bad":
            raise Permanent
        order.append(name)

    fabric = await reach(app)
    await fabric.tell(work, "delayed", key="k", delay=60)
    await fabric.tell(work, "bad", key="k")
    await fabric.ask(work, "plain", key="k")
    await fabric.advance(61)
    assert order == ["plain", "delayed"]


async def test_tasks_that_fall_due_together_keep_their_order(reach):
    app = make_app()

    @app.agent(state=Seen)
    async def collect(ctx, number: int) -> None:
        ctx.state.numbers.append(number)

    @app.agent
    async def sender(ctx, count: int) -> None:
        for number in range(count):
            ctx.tell(collect, number, key="k", delay=60)

    fabric = await reach(app)
    await fabric.ask(sender, 30)
    await fabric.advance(61)
    assert (await fabric.state(collect, "k")).numbers == list(range(30))


async def test_result_state_and_tells_commit_together_or_not_at_all(reach):
    app, heard = make_app(), []

    @app.agent
    async def listener(ctx, note: str) -> None:
        heard.append(note)

    @app.agent(state=Seen)
    async def work(ctx, succeeds_at: int) -> None:
        ctx.state.numbers.append(ctx.attempt)
        ctx.tell(listener, f"attempt {ctx.attempt}")
        ctx.tell(listener, "welcome", idempotency_key="welcome")
        if ctx.attempt < succeeds_at:
            raise ConnectionError

    fabric = await reach(app)
    await failure_of(fabric.ask(work, 9, key="k"))
    await fabric.ask(work, 2, key="k")
    await fabric.ask(work, 1, key="k")
    await fabric.settle()
    assert (await fabric.state(work, "k")).numbers == [2, 1]
    assert heard == ["attempt 2", "welcome", "attempt 1"]


async def test_a_cancelled_task_keeps_its_key_until_its_handler_has_stopped(reach):
    app, started, may_stop, order = make_app(), asyncio.Event(), asyncio.Event(), []

    @app.agent(state=Seen)
    async def work(ctx, number: int) -> None:
        ctx.state.numbers.append(number)
        if number == 1:
            started.set()
            try:
                await forever()
            except asyncio.CancelledError:
                await may_stop.wait()
        order.append(number)

    fabric = await reach(app)
    first, second = await fabric.submit(work, 1, key="k"), await fabric.submit(work, 2, key="k")
    await started.wait()
    assert await first.cancel()
    assert (await second.status()).waiting_for[0].kind == "key"
    may_stop.set()
    await second.result()
    assert order == [1, 2]
    assert (await fabric.state(work, "k")).numbers == [2]
    assert not await first.cancel()


async def test_forgetting_a_key_takes_its_turn(reach):
    app, release = make_app(), asyncio.Event()

    @app.agent(state=Seen)
    async def collect(ctx, number: int) -> list[int]:
        await release.wait()
        ctx.state.numbers.append(number)
        return ctx.state.numbers

    fabric = await reach(app)
    await fabric.tell(collect, 1, key="k")
    await fabric.tell(collect, 9, key="other")
    forgetting = asyncio.gather(fabric.forget(collect, "k"), fabric.ask(collect, 2, key="k"))
    await fabric.overview()
    release.set()
    assert await forgetting == [None, [2]]
    assert await fabric.state("collect", "other") == {"numbers": [9]}
