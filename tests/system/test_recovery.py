"""Real actors and a real Redis, killed and paused."""

import asyncio
import os
import random
import signal
import time
from pathlib import Path

import pytest
from pydantic import BaseModel

from reach_fabric import Rejected, Unconfirmed
from tests.support import events_of, failure_of, forever, make_app, until, until_state
from tests.system.processes import kill, pids_of, redis_pid


class Tally(BaseModel):
    total: int = 0
    out_of_order: int = 0


def note(path, line):
    with Path(path).open("a") as file:
        file.write(f"{line}\n")


def notes(path):
    return path.read_text().split() if path.exists() else []


async def file_appears(path):
    await until(Path(path).exists, timeout=60)


@pytest.mark.timeout(240)
async def test_20000_keyed_increments_end_exact_and_in_order_under_repeated_kills(run):
    app, keys, each, chance = make_app(), 50, 400, random.Random(2)

    @app.agent(state=Tally, replicas=2)
    async def counter(ctx, expected: int) -> int:
        ctx.state.out_of_order += ctx.state.total != expected
        await asyncio.sleep(0.02)
        ctx.state.total += 1
        return ctx.state.total

    async def submit(key, number):
        while True:
            try:
                return await fabric.submit(counter, number, key=key, idempotency_key=f"{key}/{number}")
            except (Rejected, Unconfirmed):
                continue

    async def feed(key):
        tasks = []
        for number in range(each):
            tasks.append(await submit(key, number))
            # Stay a little ahead, so that the kills fall on posts as well as on commits.
            if number >= 20:
                await tasks[number - 20].result()
        return [await task.result() for task in tasks]

    async def has_passed(total):
        return (await fabric.state(counter, "0")).total >= total

    async with run(app) as fabric:
        work = asyncio.gather(*(feed(str(key)) for key in range(keys)))
        for turn in range(12):
            await until(lambda turn=turn: has_passed(20 + turn * 25), timeout=60)
            if turn % 3 == 1:
                kill(await redis_pid(fabric))
            else:
                kill(chance.choice(await until(lambda: pids_of(fabric, "counter"))))
        assert not work.done()
        assert await work == [list(range(1, each + 1))] * keys
        assert [await fabric.state(counter, str(key)) for key in range(keys)] == [Tally(total=each)] * keys


async def test_a_paused_hosts_late_commit_is_refused(run, tmp_path):
    # The first host must reach its commit before it learns that its lease is gone.
    app, go_on, heard = make_app(lease=1), tmp_path / "go on", tmp_path / "heard"

    @app.agent
    def listener(ctx, attempt: int) -> None:
        note(heard, attempt)

    @app.agent(state=Tally, replicas=2)
    async def work(ctx, _: None) -> int:
        ctx.state.total += 100 if ctx.attempt == 1 else 1
        ctx.tell(listener, ctx.attempt)
        if ctx.attempt == 1:
            attempt = ctx._attempt
            attempt.host._warden.stop()
            store, verdict = attempt.session.store, attempt._on_verdict
            attempt._on_verdict = lambda answer: (note(go_on, answer), verdict(answer))
            ctx.progress(str(os.getpid()))
            await store.overview()
            await store.overview()
            # Sent to this thread: sent to the process, it could let the thread run on to its commit.
            signal.raise_signal(signal.SIGSTOP)
        return ctx.attempt

    async with run(app) as fabric:
        task = await fabric.submit(work, None, key="k")
        paused = int((await anext(task.events())).text)
        assert await task.result() == 2
        os.kill(paused, signal.SIGCONT)
        assert await until(lambda: notes(go_on)) == ["fenced"]
        await fabric.ask(listener, 0)
        assert (await fabric.state(work, "k")).total == 1
        assert (await task.result(), sorted(notes(heard))) == (2, ["0", "2"])


async def test_a_host_that_lost_its_lease_is_replaced(run):
    app = make_app(lease=1)

    @app.agent
    async def pid(ctx, _: None) -> int:
        return os.getpid()

    async def has_no_host():
        return not await pids_of(fabric, "pid")

    async with run(app) as fabric:
        paused = await fabric.ask(pid, None)
        os.kill(paused, signal.SIGSTOP)
        await until(has_no_host)
        os.kill(paused, signal.SIGCONT)
        assert await fabric.ask(pid, None) != paused


async def test_a_handler_that_blocks_its_loop_for_several_leases_runs_once(run, tmp_path):
    app, runs = make_app(lease=1), tmp_path / "runs"

    @app.agent(replicas=2)
    async def blocker(ctx, _: None) -> int:
        note(runs, ctx.attempt)
        time.sleep(3.5)
        return ctx.attempt

    async with run(app) as fabric:
        assert await fabric.ask(blocker, None) == 1
    assert notes(runs) == ["1"]


@pytest.mark.parametrize("resumed_by", ["its next life", "another replica"])
async def test_work_resumes_within_3_seconds_of_an_actors_death(run, tmp_path, resumed_by):
    # The lease is far longer, so only Ray's restart or its notice of the death can explain a resumption.
    app, broken = make_app(lease=60), tmp_path / "broken"

    @app.agent(replicas=2 if resumed_by == "another replica" else 1)
    class Worker:
        def __init__(self):
            assert not broken.exists()

        async def __call__(self, ctx, _: None) -> None:
            ctx.progress(str(os.getpid()))
            await forever()

    async with run(app) as fabric:
        events = (await fabric.submit(Worker, None)).events()
        if resumed_by == "another replica":
            broken.touch()
        kill(int((await anext(events)).text))
        async with asyncio.timeout(3):
            assert [(await anext(events)).kind for _ in range(2)] == ["retry", "progress"]


async def test_a_parent_reads_its_childs_progress_across_a_kill_of_each(run, tmp_path):
    app, go_on = make_app(), tmp_path / "go on"

    @app.agent
    async def child(ctx, _: None) -> None:
        ctx.progress(f"begun {ctx.attempt}")
        await file_appears(go_on)
        ctx.progress("finished")

    @app.agent
    async def parent(ctx, _: None) -> list[str]:
        seen = []
        async for event in (await ctx.submit(child, None)).events():
            seen.append(event.text if event.kind == "progress" else event.kind)
            ctx.progress(f"{ctx.attempt}: {seen[-1]}")
        return seen

    async with run(app) as fabric:
        task = await fabric.submit(parent, None)
        async for event in task.events():
            if victim := {"1: begun 1": "child", "1: begun 2": "parent"}.get(event.text):
                kill(*await pids_of(fabric, victim))
            elif event.text == "2: begun 2":
                go_on.touch()
        assert await task.result() == ["begun 1", "retry", "begun 2", "finished", "result"]


async def test_a_planner_killed_after_7_of_10_subtasks_runs_only_the_other_3(run, tmp_path):
    app, ran = make_app(), tmp_path / "ran"

    @app.agent
    def worker(ctx, number: int) -> int:
        note(ran, f"subtask-{number}")
        return number

    @app.agent
    async def planner(ctx, _: None) -> int:
        total = 0
        for number in range(10):
            if number == 7 and ctx.attempt == 1:
                kill(os.getpid())
            await ctx.step(note, str(ran), f"step-{number}")
            total += await ctx.ask(worker, number)
        return total

    async with run(app) as fabric:
        task = await fabric.submit(planner, None)
        assert (await task.result(), (await task.status()).attempt) == (45, 2)
    assert notes(ran) == [f"{kind}-{number}" for number in range(10) for kind in ("step", "subtask")]


async def test_a_reworded_request_after_a_crash_does_not_pay_a_refund_twice(run, tmp_path):
    app, paid = make_app(), tmp_path / "paid"

    @app.agent
    def refund(ctx, wording: str) -> None:
        note(paid, wording)

    @app.agent
    async def clerk(ctx, _: None) -> None:
        await ctx.ask(refund, f"wording-{ctx.attempt}")
        kill(os.getpid())

    async with run(app) as fabric:
        assert (await failure_of(fabric.ask(clerk, None))).reason == "diverged"
    assert notes(paid) == ["wording-1"]


async def test_a_task_that_kills_its_host_fails_alone(run):
    app = make_app()

    @app.agent(attempts=1)
    async def parse(ctx, number: int) -> int:
        await asyncio.sleep(0.01 if number == 5 else 0.05)
        if number == 5:
            os._exit(1)
        return number

    async with run(app) as fabric:
        ends = await asyncio.gather(
            *(fabric.ask(parse, number) for number in range(10)), return_exceptions=True
        )
    assert [getattr(end, "reason", end) for end in ends] == [0, 1, 2, 3, 4, "crashed", 6, 7, 8, 9]


@pytest.mark.parametrize("hangs_in", ["a thread", "the loop"])
async def test_an_actor_is_replaced_when_a_handler_outlives_its_timeout_or_cancellation(
    run, tmp_path, hangs_in
):
    app = make_app(stop_grace=0.2)

    def in_a_thread(ctx, seconds: float) -> int:
        note(tmp_path / ctx.task_id, "begun")
        time.sleep(seconds)
        return os.getpid()

    async def in_the_loop(ctx, seconds: float) -> int:
        return in_a_thread(ctx, seconds)

    handler = in_a_thread if hangs_in == "a thread" else in_the_loop
    timed = app.agent(handler, name="timed", timeout=0.3, attempts=1)
    untimed = app.agent(handler, name="untimed")
    async with run(app) as fabric:
        first_pids = [await fabric.ask(agent, 0) for agent in (timed, untimed)]
        late, cancelled = await fabric.submit(timed, 600, key="k"), await fabric.submit(untimed, 600, key="k")
        await file_appears(tmp_path / cancelled.id)
        await cancelled.cancel()
        assert "timeout" in str(await failure_of(late.result()))
        for agent, first_pid in zip((timed, untimed), first_pids, strict=True):
            assert await fabric.ask(agent, 0, key="k") != first_pid


async def test_tasks_for_an_agent_whose_actor_cannot_come_back_move_down_their_chain(run, tmp_path):
    app, broken = make_app(lease=1), tmp_path / "broken"

    @app.agent
    async def backup(ctx, _: None) -> str:
        return ctx.handoffs[0].reason

    @app.agent(handoff=backup)
    class Model:
        def __init__(self):
            assert not broken.exists()

        async def __call__(self, ctx, _: None) -> str:
            return "model"

    async with run(app) as fabric:
        broken.touch()
        kill(*await pids_of(fabric, "Model"))
        task = await fabric.submit(Model, None)
        await until_state(task, "done")
        assert (await events_of(task))[-1].data == "it is down: none of its actors is running"
        broken.unlink()
        await until(lambda: pids_of(fabric, "Model"))
