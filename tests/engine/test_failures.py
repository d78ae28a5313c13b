import asyncio
import random
from datetime import timedelta

import pytest
from pydantic import BaseModel

from reach_fabric import Handoff, Permanent, Rejected, Retry, TaskGone
from reach_fabric.fabric.host.failures import backoff
from reach_fabric.protocols.limits import Limits
from tests.support import events_of, failure_of, forever, make_app, until_state

EDITOR = {"editor": {"addresses": {"console": "ed"}}}


class Number(BaseModel):
    value: int


async def test_transient_errors_are_retried_and_permanent_ones_are_not(reach):
    app, attempts = make_app(), []

    @app.agent(attempts=3)
    async def flaky(ctx, kind: str) -> None:
        attempts.append((kind, ctx.attempt))
        if kind == "invalid":
            Number(value="private")
        if kind == "group":
            raise ExceptionGroup("", [OSError(), Permanent("inner")])
        raise {"transient": OSError("reset"), "exit": SystemExit(), "permanent": Permanent("no")}[kind]

    fabric = await reach(app)
    kinds = ["transient", "permanent", "invalid", "group", "exit"]
    failures = [await failure_of(fabric.ask(flaky, kind)) for kind in kinds]
    assert [sum(name == kind for name, _ in attempts) for kind in kinds] == [3, 1, 1, 1, 3]
    assert attempts[:3] == [("transient", 1), ("transient", 2), ("transient", 3)]
    assert [failure.causes[0].message for failure in failures[:2]] == ["OSError: reset", "no"]
    assert "private" not in str(failures[2])


def test_backoff_is_jittered_doubles_and_is_capped():
    random.seed(3)
    for failures, ceiling in [(1, 1), (3, 4), (5000, 300)]:
        pauses = [backoff(failures, Limits()) for _ in range(200)]
        assert 0 <= min(pauses) < ceiling * 0.1 and ceiling * 0.9 < max(pauses) <= ceiling


async def test_retry_after_spends_no_attempt(reach):
    app, runs = make_app(), []

    @app.agent(attempts=1)
    async def patient(ctx, _: None) -> int:
        runs.append(ctx.attempt)
        if len(runs) < 4:
            raise Retry("rate limited", after=timedelta(minutes=10))
        return len(runs)

    fabric = await reach(app)
    task = await fabric.submit(patient, None)
    await fabric.advance(timedelta(minutes=25))
    assert runs == [1, 1, 1]
    await fabric.advance(timedelta(minutes=6))
    assert await task.result() == 4


async def test_an_attempt_that_outlasts_its_timeout_is_retried(reach):
    app = make_app()

    @app.agent(timeout=0.05, attempts=2)
    async def slow(ctx, _: None) -> None:
        await forever()

    task = await (await reach(app)).submit(slow, None)
    assert "timeout of 0.05 seconds" in str(await failure_of(task.result()))
    assert [event.kind for event in await events_of(task)] == ["retry", "failure"]


async def test_a_failure_goes_down_its_chain_under_one_id_with_its_history(reach):
    app = make_app()

    @app.agent
    async def backup(ctx, text: str) -> list:
        (earlier,) = ctx.handoffs
        return [ctx.task_id, ctx.attempt, text, earlier.address, earlier.reason, earlier.progress]

    @app.agent(attempts=2, handoff=["backup"])
    async def first(ctx, text: str) -> list:
        ctx.progress(f"try {ctx.attempt}")
        raise OSError("down")

    task = await (await reach(app)).submit(first, "hi")
    assert await task.result() == [task.id, 1, "hi", "first", "OSError: down", ["try 1", "try 2"]]
    assert [event.kind for event in await events_of(task)] == [
        "progress",
        "retry",
        "progress",
        "handoff",
        "result",
    ]


async def test_a_deadline_holds_across_a_handoff(reach):
    app = make_app()

    @app.agent
    async def backup(ctx, _: None) -> None:
        await ctx.sleep(1000)

    @app.agent(handoff=backup)
    async def first(ctx, _: None) -> None:
        raise Permanent("no")

    fabric = await reach(app)
    task = await fabric.submit(first, None, deadline=60)
    await fabric.advance(61)
    failure = await failure_of(task.result())
    assert [(cause.address, cause.reason) for cause in failure.causes] == [
        ("backup", "expired"),
        ("first", "error"),
    ]


async def test_past_the_chain_a_person_was_asked_and_the_task_awaits_review(reach):
    app, mended = make_app(people=EDITOR), False

    @app.agent
    async def backup(ctx, file: str) -> str:
        raise Permanent("nor can I")

    @app.agent(handoff=[backup, "person:editor"])
    async def reader(ctx, file: str) -> str:
        if not mended:
            raise Permanent("cannot read it")
        return "read"

    fabric = await reach(app)
    task = await fabric.submit(reader, "scan.tiff")
    await fabric.advance(timedelta(days=1, seconds=1))
    causes = [cause.message for cause in (await failure_of(task.result())).causes]
    assert causes == ["nor can I", "cannot read it", "no answer came in time"]
    (notice,) = fabric.sent
    assert notice.person == "editor"
    assert all(part in notice.text for part in ("cannot read it", "nor can I", "scan.tiff", task.id))

    await fabric.advance(timedelta(days=30))
    assert [kept.id for kept in await fabric.review()] == [task.id]
    mended = True
    assert await task.replay()
    assert await task.result() == "read"
    assert await fabric.review() == []
    assert not await task.replay()


async def test_a_replay_reruns_only_the_subtasks_that_failed(reach):
    app, runs, mended = make_app(), [], False

    @app.agent
    async def part(ctx, number: int) -> int:
        runs.append(number)
        if number == 2 and not mended:
            raise Permanent("bad part")
        return number

    @app.agent
    async def whole(ctx, _: None) -> list[int]:
        return [await ctx.ask(part, number) for number in (1, 2, 3)]

    fabric = await reach(app)
    task = await fabric.submit(whole, None)
    failure = await failure_of(task.result())
    assert [cause.address for cause in failure.causes] == ["whole", "part"]
    assert [kept.id for kept in await fabric.review()] == [task.id]
    mended = True
    await task.replay()
    assert await task.result() == [1, 2, 3]
    assert runs == [1, 2, 2, 3]


async def test_only_a_failure_that_nobody_saw_needs_review(reach):
    app = make_app()

    @app.agent
    async def bad(ctx, _: str) -> None:
        raise Permanent

    @app.agent
    async def parent(ctx, _: None) -> str:
        await failure_of(ctx.ask(bad, "caught"))
        unseen = await ctx.submit(bad, "unseen")
        await until_state(unseen, "failed")
        return unseen.id

    fabric = await reach(app)
    await (await fabric.submit(parent, None, delay=60)).cancel()
    unseen_id = await fabric.ask(parent, None)
    (kept,) = await fabric.review()
    assert kept.id == unseen_id
    assert await kept.discard()
    assert await fabric.review() == []


async def test_a_handler_can_choose_who_takes_over(reach):
    app = make_app()

    @app.agent
    async def manager(ctx, topic: str) -> str:
        return " > ".join(record.address for record in ctx.handoffs)

    @app.agent(handoff=manager)
    async def billing(ctx, topic: str) -> str:
        raise Permanent("over my limit")

    @app.agent
    async def triage(ctx, topic: str) -> str:
        raise Handoff(topic)

    fabric = await reach(app)
    assert await fabric.ask(triage, "billing") == "triage > billing"
    assert "Did you mean 'billing'" in str(await failure_of(fabric.ask(triage, "biling")))
    assert (await failure_of(fabric.ask(triage, "triage"))).reason == "budget"


async def test_an_answer_of_another_type_after_a_handoff_is_a_failure(reach):
    app = make_app()

    @app.agent
    async def backup(ctx, _: None) -> str:
        return "words"

    @app.agent(handoff=backup)
    async def count(ctx, _: None) -> int:
        raise Permanent

    assert "does not fit its type" in str(await failure_of((await reach(app)).ask(count, None)))


async def test_a_restart_costs_no_attempt(reach):
    app, started = make_app(), asyncio.Queue()

    @app.agent(attempts=1)
    async def work(ctx, _: None) -> None:
        started.put_nowait(ctx.attempt)
        await forever()

    fabric = await reach(app)
    await fabric.tell(work, None)
    for _ in range(4):
        assert await started.get() == 1
        await fabric.restart()


async def test_a_replay_reaches_a_failure_deep_in_the_tree_and_frees_its_key(reach):
    app, mended = make_app(), False

    @app.agent
    async def node(ctx, depth: int) -> int:
        if depth:
            return await ctx.ask(node, depth - 1, key=str(depth)) + 1
        if not mended:
            raise Permanent
        return 0

    fabric = await reach(app)
    task = await fabric.submit(node, 3)
    await failure_of(task.result())
    mended = True
    await task.replay()
    assert await task.result(timeout=5) == 3
    assert await fabric.ask(node, 0, key="1") == 0


async def test_a_replay_long_after_finds_its_detached_work(reach):
    app, paid, mended = make_app(), [], False

    @app.agent
    async def pay(ctx, _: None) -> None:
        paid.append(ctx.task_id)

    @app.agent
    async def order(ctx, _: None) -> None:
        await ctx.ask(pay, None, detach=True)
        if not mended:
            raise Permanent

    fabric = await reach(app)
    replayed, discarded = await fabric.submit(order, None), await fabric.submit(order, None)
    await fabric.advance(timedelta(days=3))
    mended = True
    await replayed.replay()
    await discarded.discard()
    await replayed.result()
    assert len(paid) == 2
    for _ in range(2):
        await fabric.advance(timedelta(days=2))
    assert (await fabric.overview()).finished == 0
    for task_id in paid:
        with pytest.raises(TaskGone):
            await fabric.task(task_id).status()


@pytest.mark.parametrize("reopened_by", ["a replay", "its parent"])
async def test_a_keyed_task_starts_again_only_when_its_last_handler_has_stopped(reach, reopened_by):
    app, may_stop, log = make_app(), asyncio.Event(), []

    @app.agent
    async def work(ctx, _: None) -> None:
        log.append("start")
        try:
            await forever() if len(log) == 1 else None
        finally:
            await may_stop.wait()
            log.append("stop")

    @app.agent
    async def parent(ctx, _: None) -> None:
        await asyncio.wait_for(ctx.ask(work, None, key="k"), 0.1 if ctx.attempt == 1 else 30)

    fabric = await reach(app)
    if reopened_by == "a replay":
        task = await fabric.submit(work, None, key="k", deadline=0.1)
        await failure_of(task.result())
        with pytest.raises(Rejected, match="still has its key"):
            await task.replay()
        may_stop.set()
        await fabric.settle()
        await task.replay()
    else:
        task = await fabric.submit(parent, None)
        with pytest.raises(TimeoutError):
            await task.result(timeout=0.4)
        may_stop.set()
    await task.result(timeout=5)
    assert log == ["start", "stop", "start", "stop"]
