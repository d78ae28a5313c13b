"""Cancellation, deadlines, budgets and wait cycles belong to the whole tree."""

import asyncio

import pytest

from reach_fabric import Budget, TaskFailed
from tests.support import events_of, failure_of, forever, make_app, until, until_state


def flatten(tree):
    return [tree.status, *(status for child in tree.children for status in flatten(child))]


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
async def test_the_end_of_a_root_stops_its_grandchildren_running_or_queued(reach, ending):
    app, running = make_app(), set()

    @app.agent(concurrency=2)
    async def leaf(ctx, _: int) -> None:
        running.add(ctx.task_id)
        try:
            await forever()
        finally:
            running.remove(ctx.task_id)

    @app.agent
    async def branch(ctx, depth: int) -> None:
        await asyncio.gather(*(ctx.ask(branch if depth else leaf, depth - 1) for _ in range(3)))

    fabric = await reach(app)
    root = await fabric.submit(branch, 1, deadline=600)

    async def whole_tree():
        statuses = flatten(await root.tree())
        return len(statuses) == 13 and len(running) == 2 and statuses

    streams = asyncio.gather(*(events_of(fabric.task(status.id)) for status in await until(whole_tree)))
    if ending == "cancelled":
        await root.cancel()
    else:
        await fabric._session.store.advance(601_000)
        await fabric.now()
    await until(lambda: not running, timeout=1)
    assert {(events[-1].kind, events[-1].data["reason"]) for events in await streams} == {("failure", ending)}
    assert len(await fabric.review()) == (ending == "expired")


async def test_a_tree_wider_than_one_chunk_is_cancelled_whole(reach):
    app = make_app()

    @app.agent
    async def leaf(ctx, _: int) -> None: ...

    @app.agent
    async def wide(ctx, width: int) -> None:
        await asyncio.gather(*(ctx.ask(leaf, number, delay=600) for number in range(width)))

    async def open_tasks_are(count):
        return (await fabric.overview()).open == count

    fabric = await reach(app)
    root = await fabric.submit(wide, 3000)
    await until(lambda: open_tasks_are(3001))
    await root.cancel()
    await until(lambda: open_tasks_are(0))


async def test_subtasks_end_with_their_parent_but_tells_notices_and_detached_work_go_on(reach):
    app = make_app(people={"editor": {"addresses": {"console": "ed"}}})

    @app.agent
    async def later(ctx, _: str) -> None:
        await ctx.sleep(120)

    @app.agent
    async def parent(ctx, _: None) -> None:
        await ctx.submit(later, "bound")
        await ctx.submit(later, "detached", detach=True)
        await ctx.submit("person:editor", "notice", delay=120)
        ctx.tell(later, "told")

    fabric = await reach(app)
    task = await fabric.submit(parent, None, deadline=60)
    await fabric.advance(121)
    tree = await task.tree()
    assert [child.status.state for child in tree.children] == ["cancelled", "done", "done", "done"]
    assert [child.status.conversation == task.id for child in tree.children] == [True, False, True, True]
    assert [sent.text for sent in fabric.sent] == ["notice"]


async def test_a_cancelled_handler_can_send_nothing_more(reach):
    app, started, tried, heard = make_app(), asyncio.Event(), asyncio.Event(), []

    @app.agent
    async def listener(ctx, _: None) -> None:
        heard.append(ctx.task_id)

    @app.agent
    async def stubborn(ctx, _: None) -> None:
        ctx.tell(listener, None)
        started.set()
        for attempt_to_go_on in (
            forever,
            lambda: ctx.submit(listener, None),
            lambda: ctx.ask(listener, None),
        ):
            with pytest.raises(asyncio.CancelledError):
                await attempt_to_go_on()
        tried.set()

    fabric = await reach(app)
    task = await fabric.submit(stubborn, None)
    await started.wait()
    await task.cancel()
    await tried.wait()
    await fabric.settle()
    assert heard == []
    assert (await task.status()).state == "cancelled"


async def test_endless_delegation_stops_at_the_hop_limit(reach):
    app, depths = make_app(), []

    @app.agent
    async def asker(ctx, depth: int) -> None:
        depths.append(depth)
        await ctx.ask(asker, depth + 1)

    @app.agent
    async def teller(ctx, depth: int) -> None:
        depths.append(depth)
        ctx.tell(teller, depth + 1)

    fabric = await reach(app)
    failure = await failure_of(fabric.ask(asker, 0))
    assert (failure.reason, max(depths)) == ("budget", 200)
    assert "200 hops" in failure.causes[0].message and len(failure.causes) <= 20

    depths.clear()
    await fabric.tell(teller, 0, budget=Budget(hops=5))
    await fabric.settle()
    assert depths == [0, 1, 2, 3, 4, 5]


async def test_a_tree_cannot_grow_past_its_task_budget(reach):
    app, runs = make_app(), []

    @app.agent
    async def split(ctx, _: None) -> None:
        runs.append(ctx.task_id)
        await asyncio.gather(ctx.ask(split, None), ctx.ask(split, None))

    task = await (await reach(app)).submit(split, None, budget=Budget(tasks=40))
    assert (await failure_of(task.result())).reason == "budget"
    assert len(flatten(await task.tree())) == 40


async def test_fifty_workers_never_reserve_more_than_their_budget(reach):
    app = make_app(breaker_failures=100)

    @app.agent(replicas=3)
    async def worker(ctx, _: int) -> bool:
        try:
            await ctx.spend(0.1)
        except TaskFailed as refusal:
            assert refusal.reason == "budget"
            return False
        if ctx.attempt == 1:
            raise ConnectionError
        return True

    @app.agent
    async def planner(ctx, _: None) -> int:
        return sum(await asyncio.gather(*(ctx.ask(worker, number) for number in range(50))))

    task = await (await reach(app)).submit(planner, None, budget=1.7)
    assert await task.result() == 17
    assert (await task.status()).spent == pytest.approx(1.7)


def relay_app(gate=None):
    """Each task asks the next (agent, key) on its route."""
    app = make_app()

    async def relay(ctx, route: list[tuple[str, str | None]]) -> str:
        if not route:
            return "arrived"
        if gate:
            await gate.wait()
        return await ctx.ask(route[0][0], route[1:], key=route[0][1])

    for name in "ab":
        app.agent(name=name)(relay)
    return app


async def test_a_to_b_to_a_on_one_key_fails_and_names_the_cycle(reach):
    fabric = await reach(relay_app())
    failure = await asyncio.wait_for(failure_of(fabric.ask("a", [("b", None), ("a", "k")], key="k")), 2)
    assert failure.reason == "deadlock"
    assert "a[k] -> b -> a[k]" in failure.causes[0].message
    assert await fabric.ask("a", [("b", "k"), ("a", "other")], key="k") == "arrived"


async def test_a_cycle_between_two_trees_fails_one_and_frees_the_other(reach):
    gate = asyncio.Barrier(2)
    fabric = await reach(relay_app(gate))
    asks = fabric.ask("a", [("b", "y")], key="x"), fabric.ask("b", [("a", "x")], key="y")
    survivor, failure = sorted(
        await asyncio.gather(*asks, return_exceptions=True), key=lambda end: end != "arrived"
    )
    assert (survivor, failure.reason) == ("arrived", "deadlock")
    assert all(name in failure.causes[0].message for name in ("a[x]", "b[y]"))


async def test_a_cycle_closed_by_a_later_wait_is_found_too(reach):
    app = relay_app()

    @app.agent
    async def holder(ctx, awaits: bool) -> str:
        if ctx.sender:
            return "second"
        subtask = await ctx.submit("a", [("holder", "k")])
        await until_state(subtask, "waiting")
        return await subtask.result() if awaits else "first"

    fabric = await reach(app)
    assert await fabric.ask(holder, False, key="k") == "first"
    assert (await failure_of(fabric.ask(holder, True, key="k"))).reason == "deadlock"
