"""Finished work is not repeated, and a rerun sees what the first run saw."""

import asyncio
import itertools
import random
import uuid
from contextlib import suppress
from datetime import date

import pytest
from pydantic import BaseModel

from reach_fabric import Rejected
from tests.support import failure_of, forever, make_app, until, until_state

calls = []


class Quote(BaseModel):
    day: date
    prices: tuple[int, int]


async def fetch_quote(symbol: str, *, scale: int = 1) -> Quote:
    calls.append(symbol)
    return Quote(day=date(2027, 1, 2), prices=(scale, len(calls)))


def untyped(name):
    calls.append(name)
    return name, date(2027, 1, 2)


@pytest.fixture(autouse=True)
def _no_calls_yet():
    calls.clear()


def fail_first_attempt(ctx):
    if ctx.attempt == 1:
        raise ConnectionError


async def test_a_rerun_finds_subtasks_by_what_it_asked_for_not_by_position(reach):
    app, numbers, seen = make_app(), itertools.count(), []

    @app.agent
    async def draw(ctx, request: dict) -> int:
        return next(numbers)

    @app.agent
    async def parent(ctx, _: None) -> None:
        requests = {"x": {"a": 1, "b": 2}, "y": {"c": 3}, "z": {"c": 3}}
        if ctx.attempt == 2:
            requests = {"y": {"c": 3}, "x": {"b": 2, "a": 1}, "z": {"c": 3}}
        seen.append({name: await ctx.ask(draw, request) for name, request in requests.items()})
        fail_first_attempt(ctx)

    await (await reach(app)).ask(parent, None)
    assert seen == [{"x": 0, "y": 1, "z": 2}] * 2


async def test_a_step_runs_once_and_gives_the_same_typed_value_to_every_run(reach):
    app, seen = make_app(), []

    @app.agent
    async def work(ctx, _: None) -> None:
        seen.append(
            [
                await ctx.step(fetch_quote, "a", scale=5),
                await ctx.step(fetch_quote, "a", scale=5),
                await ctx.step(untyped, "b"),
                await ctx.step(lambda: fetch_quote("c"), idempotency_key="c", returns=Quote),
                await ctx.step(uuid.uuid4),
            ]
        )
        fail_first_attempt(ctx)

    await (await reach(app)).ask(work, None)
    assert seen[0] == seen[1]
    assert [seen[0][0].prices, seen[0][1].prices, seen[0][3].prices] == [(5, 1), (5, 2), (1, 4)]
    assert seen[0][2] == ["b", "2027-01-02"]
    assert calls == ["a", "a", "b", "c"]


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda ctx: ctx.step(lambda: 1), "idempotency_key"),
        (lambda ctx: ctx.step(random.Random().randint, 1, 2), "bound method"),
        (lambda ctx: ctx.step(untyped, object()), "idempotency_key"),
        (lambda ctx: ctx.step(untyped("a")), r"not ctx.step(f(x))"),
        (lambda ctx: ctx.step(ctx.tell, "work", idempotency_key="k"), "inside a step"),
    ],
)
async def test_a_step_that_could_not_be_found_again_is_refused(reach, misuse, cause):
    app = make_app()

    @app.agent
    async def work(ctx, _: None) -> None:
        await misuse(ctx)

    assert cause in str(await failure_of((await reach(app)).ask(work, None)))


async def test_requests_inside_a_step_do_not_disturb_those_outside(reach):
    app, numbers = make_app(), itertools.count()

    @app.agent
    async def draw(ctx, _: None) -> int:
        return next(numbers)

    @app.agent
    async def parent(ctx, _: None) -> list[int]:
        inside = await ctx.step(lambda: ctx.ask(draw, None), idempotency_key="inside")
        fail_first_attempt(ctx)
        return [inside, await ctx.ask(draw, None)]

    assert await (await reach(app)).ask(parent, None) == [0, 1]


async def test_a_sleep_survives_a_restart_and_waits_only_for_the_rest(reach):
    app = make_app()

    @app.agent
    async def napper(ctx, _: None) -> None:
        await ctx.sleep(3600)

    fabric = await reach(app)
    task = await fabric.submit(napper, None)
    await fabric.advance(3000)
    await fabric.restart()
    await fabric.advance(590)
    assert (await task.status()).state == "waiting"
    await fabric.advance(20)
    assert (await task.status()).state == "done"


def refund_desk(*, repeatable=False, **ask_options):
    app, paid = make_app(), []

    @app.agent(repeatable=repeatable)
    async def refund(ctx, wording: str) -> str:
        paid.append(wording)
        return wording

    @app.agent(handoff=refund)
    async def clerk(ctx, _: None) -> str:
        receipt = await ctx.ask(refund, f"refund, wording {ctx.attempt}", **ask_options)
        fail_first_attempt(ctx)
        return receipt

    return app, paid


async def test_a_reworded_request_diverges_instead_of_paying_twice(reach):
    app, paid = refund_desk()
    failure = await failure_of((await reach(app)).ask("clerk"))
    assert failure.reason == "diverged"
    assert "idempotency_key" in str(failure) and "repeatable=True" in str(failure)
    assert paid == ["refund, wording 1"]


async def test_an_idempotency_key_finds_a_reworded_request(reach):
    app, paid = refund_desk(idempotency_key="order-7")
    assert await (await reach(app)).ask("clerk") == "refund, wording 1"
    assert paid == ["refund, wording 1"]


async def test_a_repeatable_target_has_its_old_subtask_cancelled_and_runs_the_new(reach):
    app, old = make_app(), []

    @app.agent(repeatable=True)
    async def search(ctx, query: int) -> int:
        return query if query == 2 else await forever()

    @app.agent
    async def parent(ctx, _: None) -> int:
        old.append(await ctx.submit(search, ctx.attempt, key="one at a time"))
        fail_first_attempt(ctx)
        return await old[-1].result()

    fabric = await reach(app)
    assert await fabric.ask(parent, None) == 2
    assert (await fabric.task(old[0].id).status()).state == "cancelled"


@pytest.mark.parametrize(("repeatable", "expected"), [(False, ["1"]), (True, ["1", "2"])])
async def test_a_reworded_step_diverges_unless_it_is_repeatable(reach, repeatable, expected):
    app = make_app()

    @app.agent
    async def work(ctx, _: None) -> None:
        await ctx.step(untyped, str(ctx.attempt), repeatable=repeatable)
        fail_first_attempt(ctx)

    task = await (await reach(app)).submit(work, None)
    await until_state(task, "done" if repeatable else "failed")
    assert calls == expected


async def test_a_new_request_made_before_an_old_one_is_repeated_is_no_divergence(reach):
    app, runs = make_app(), []

    @app.agent
    async def part(ctx, name: str) -> str:
        runs.append(name)
        return name

    @app.agent
    async def parent(ctx, _: None) -> list[str]:
        async def after_some_work(name):
            await asyncio.sleep(0.05)
            return await ctx.ask(part, name)

        if ctx.attempt == 1:
            await ctx.ask(part, "old")
            raise ConnectionError
        return await asyncio.gather(ctx.ask(part, "new"), after_some_work("old"))

    assert await (await reach(app)).ask(parent, None) == ["new", "old"]
    assert runs == ["old", "new"]


@pytest.mark.parametrize("finishing_order", [[4, 0, 2], [3, 2, 1], [1, 4, 0]])
async def test_a_race_cancels_its_losers_and_picks_the_same_winners_on_a_rerun(reach, finishing_order):
    app, gates, runs, winners = make_app(), [asyncio.Event() for _ in range(5)], [], []

    @app.agent
    async def runner(ctx, lane: int) -> int:
        runs.append(lane)
        await gates[lane].wait()
        return lane

    @app.agent
    async def race(ctx, _: None) -> None:
        pending, first_three = {asyncio.ensure_future(ctx.ask(runner, lane)) for lane in range(5)}, []
        while len(first_three) < 3:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            first_three += [task.result() for task in done]
        for loser in pending:
            loser.cancel()
        await ctx.sleep(0.01)
        winners.append(first_three)
        if ctx.attempt < 3:
            raise ConnectionError

    fabric = await reach(app)
    task = await fabric.submit(race, None)
    await until(lambda: len(runs) == 5)
    for lane in finishing_order:
        gates[lane].set()
    await task.result()
    assert winners == [finishing_order] * 3
    assert len(runs) == 5
    states = [child.status.state for child in (await task.tree()).children[:5]]
    assert states == ["done" if lane in finishing_order else "cancelled" for lane in range(5)]


async def test_an_ask_that_timed_out_in_one_run_is_started_again_by_the_next(reach):
    app, runs = make_app(), []

    @app.agent
    async def slow_once(ctx, _: None) -> str:
        runs.append(ctx.task_id)
        return "done" if len(runs) > 1 else await forever()

    @app.agent
    async def parent(ctx, _: None) -> str:
        return await asyncio.wait_for(ctx.ask(slow_once, None), 0.1 if ctx.attempt == 1 else 30)

    assert await (await reach(app)).ask(parent, None) == "done"
    assert len(runs) == 2 and runs[0] == runs[1]


@pytest.mark.parametrize("parent_is", ["busy", "idle", "restarting"])
async def test_a_childs_result_reaches_its_parent_once(reach, parent_is):
    app, runs, results, child_may_end, parent_may_look = make_app(), [], [], asyncio.Event(), asyncio.Event()

    @app.agent
    async def child(ctx, _: None) -> int:
        await child_may_end.wait()
        runs.append(ctx.task_id)
        return 42

    @app.agent
    async def parent(ctx, _: None) -> None:
        subtask = await ctx.submit(child, None)
        ctx.progress(subtask.id)
        await parent_may_look.wait()
        results.append(await subtask.result())

    fabric = await reach(app)
    task = await fabric.submit(parent, None)
    subtask = fabric.task((await anext(task.events())).text)
    if parent_is != "busy":
        parent_may_look.set()
        await until_state(task, "waiting")
    if parent_is == "restarting":
        await fabric._hosts.pop(("parent", 0)).stop(0)
    child_may_end.set()
    await subtask.result()
    parent_may_look.set()
    await fabric.restart() if parent_is == "restarting" else None
    await task.result()
    assert (len(runs), results) == (1, [42])


async def test_a_child_that_times_out_ends_its_parents_wait(reach):
    app = make_app()

    @app.agent(timeout=0.03, attempts=1)
    async def child(ctx, _: int) -> None:
        await forever()

    @app.agent
    async def parent(ctx, _: None) -> list[str]:
        failures = [
            await failure_of(ctx.ask(child, 1)),
            await failure_of(ctx.ask(child, 2, delay=60, deadline=0.02)),
        ]
        return [failure.reason for failure in failures]

    assert await (await reach(app)).ask(parent, None) == ["error", "expired"]


def fails_when_bad(name: str) -> str:
    calls.append(name)
    if name == "bad" or (name == "flaky" and calls.count(name) == 1):
        raise OSError
    return name


async def test_a_step_whose_error_was_caught_does_not_make_a_rerun_diverge(reach):
    app = make_app()

    @app.agent
    async def work(ctx, _: None) -> list[str]:
        results = []
        for name in ("flaky", "bad", "good"):
            for _ in range(2):
                with suppress(OSError):
                    results.append(await ctx.step(fails_when_bad, name))
                    break
        fail_first_attempt(ctx)
        return [*results, await ctx.step(fails_when_bad, "new")]

    assert await (await reach(app)).ask(work, None) == ["flaky", "good", "new"]
    assert calls == ["flaky", "flaky", "bad", "bad", "good", "bad", "bad", "new"]


async def test_one_idempotency_key_is_one_request_within_a_run_too(reach):
    app = make_app()

    @app.agent
    async def draw(ctx, name: str) -> int:
        calls.append(name)
        return len(calls)

    @app.agent
    async def work(ctx, _: None) -> list:
        steps = await asyncio.gather(*(ctx.step(fetch_quote, "q", idempotency_key="q") for _ in range(2)))
        steps.append(await ctx.step(fetch_quote, "q", idempotency_key="q"))
        asks = [await ctx.ask(draw, name, idempotency_key=name) for name in "aab"]
        await ctx.step(lambda: "reserved", idempotency_key="order")
        with pytest.raises(Rejected, match="already used"):
            await ctx.step(lambda: "charged", idempotency_key="order")
        fail_first_attempt(ctx)
        return [[step.prices[1] for step in steps], asks]

    assert await (await reach(app)).ask(work, None) == [[1, 1, 1], [2, 2, 3]]
    assert calls == ["q", "a", "b"]


async def test_a_computed_sleep_goes_on_after_a_park_but_a_retry_sleeps_anew(reach):
    app, chance = make_app(waiting=0), random.Random(4)

    @app.agent
    async def napper(ctx, _: None) -> None:
        for _ in range(2):
            await ctx.sleep(100 + chance.random())
        fail_first_attempt(ctx)

    fabric = await reach(app)
    task = await fabric.submit(napper, None)
    for seconds in (105, 105, 105):
        await fabric.advance(seconds)
        assert (await task.status()).state == "waiting"
    await fabric.advance(105)
    await task.result(timeout=5)
