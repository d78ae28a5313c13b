import asyncio
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import pytest
from pydantic import BaseModel, Field

from reach_fabric import Context, Rejected, TaskGone
from tests.support import events_of, failure_of, forever, make_app, until_state


class Order(BaseModel):
    item_id: int = Field(alias="itemId")
    day: date
    tags: set[str] = set()


@dataclass
class Receipt:
    order: Order
    total: float


async def test_payload_and_result_keep_their_types(reach):
    app = make_app()

    @app.agent
    async def price(ctx: Context, order: Order) -> Receipt:
        return Receipt(order, order.item_id * 1.5)

    fabric, order = await reach(app), Order(itemId=2, day=date(2027, 1, 2), tags={"a"})
    assert await fabric.ask(price, order) == Receipt(order, 3.0)
    by_name = await fabric.ask("price", {"itemId": 4, "day": "2027-01-02"})
    assert by_name == {"order": {"itemId": 4, "day": "2027-01-02", "tags": []}, "total": 6.0}


@pytest.mark.parametrize(
    "value", [[], {}, 1.0, 2**70, 1767225600123456, None, "é\0\U0001f600", {"a": [None, {}]}, "NaN"]
)
async def test_json_passes_through_the_store_unchanged(reach, value):
    app = make_app()

    @app.agent
    async def echo(ctx, payload):
        return payload

    assert repr(await (await reach(app)).ask(echo, value)) == repr(value)


async def test_large_payloads_and_results_arrive_whole(reach):
    app = make_app()

    @app.agent
    async def flip(ctx, text: str) -> str:
        return text[::-1]

    @app.agent
    async def twice(ctx, text: str) -> str:
        return await ctx.ask(flip, await ctx.ask(flip, text))

    fabric = await reach(app)
    texts = ["ab" * 7_000_000, *(f"{n}xy" * 15_000 for n in range(60))]
    assert await asyncio.gather(*(fabric.ask(twice, text) for text in texts)) == texts


async def test_a_plain_function_runs_in_a_thread_and_a_class_is_built_once(reach):
    app, built, both_running = make_app(), [], threading.Barrier(2)

    @app.agent
    def meet(ctx, name: str) -> str:
        ctx.progress("waiting")
        both_running.wait(10)
        return name

    @app.agent
    class Greeter:
        def __init__(self):
            built.append(self)

        async def __call__(self, ctx, name: str) -> str:
            return f"hello {name}"

    fabric = await reach(app)
    task = await fabric.submit(meet, "a")
    assert await fabric.ask(meet, "b") == "b"
    assert [(event.kind, event.text) for event in await events_of(task)] == [
        ("progress", "waiting"),
        ("result", ""),
    ]
    assert [await fabric.ask(Greeter, name) for name in "xy"] == ["hello x", "hello y"]
    assert len(built) == 1


async def test_every_waiter_sees_the_end_and_a_timeout_only_stops_waiting(reach):
    app, release = make_app(), asyncio.Event()

    @app.agent
    async def slow(ctx, number: int) -> int:
        await release.wait()
        return number

    fabric = await reach(app)
    task = await fabric.submit(slow, 7)
    with pytest.raises(TimeoutError):
        await task.result(timeout=0.01)
    waiters = asyncio.gather(task.result(), fabric.task(task.id).result(), events_of(task))
    release.set()
    first, second, events = await waiters
    assert (first, second, events[-1].data, await task.result()) == (7, 7, 7, 7)


async def test_an_idempotency_key_runs_its_task_once_for_a_day(reach):
    app, runs = make_app(), []

    @app.agent
    async def pay(ctx, order: dict) -> int:
        runs.append(order)
        return len(runs)

    fabric = await reach(app)
    orders = [{"a": 1, "b": 2}, {"b": 2, "a": 1}] * 3
    assert (
        await asyncio.gather(*(fabric.ask(pay, order, idempotency_key="o-1") for order in orders)) == [1] * 6
    )
    with pytest.raises(Rejected, match="already used for a different request"):
        await fabric.submit(pay, {"a": 2}, idempotency_key="o-1")
    assert await fabric.ask(pay, {"a": 1, "b": 2}, idempotency_key="o-2") == 2


async def test_a_delayed_task_runs_when_due(reach):
    app = make_app()

    @app.agent
    async def ring(ctx, _: None) -> str:
        return "ring"

    fabric = await reach(app)
    assert await fabric.ask(ring, None, delay=0.02) == "ring"
    in_an_hour = [timedelta(hours=1), datetime.now(UTC) + timedelta(hours=1), 3600]
    tasks = [await fabric.submit(ring, None, delay=when) for when in in_an_hour]
    await fabric.advance(timedelta(minutes=59))
    assert [(await task.status()).state for task in tasks] == ["scheduled"] * 3
    await fabric.advance(timedelta(minutes=2))
    assert [(await task.status()).state for task in tasks] == ["done"] * 3


async def test_a_deadline_ends_a_task_that_is_running_queued_or_already_late(reach):
    app, started = make_app(), []

    @app.agent(concurrency=1)
    async def stuck(ctx, name: str) -> None:
        started.append(name)
        await forever()

    fabric = await reach(app)
    assert (await failure_of(fabric.ask(stuck, "late", deadline=-1))).reason == "expired"
    running, queued = (
        await fabric.submit(stuck, "running", deadline=60),
        await fabric.submit(stuck, "queued", deadline=30),
    )
    await until_state(running, "running")
    await fabric._session.store.advance(61_000)
    assert [(await failure_of(task.result())).reason for task in (running, queued)] == ["expired"] * 2
    assert started == ["running"]


async def test_status_says_what_a_task_waits_for(reach):
    app = make_app()

    @app.agent(concurrency=1)
    async def stuck(ctx, _: None) -> None:
        await forever()

    @app.agent
    async def parent(ctx, _: None) -> None:
        await ctx.ask(stuck, None)

    fabric = await reach(app)
    holder, behind = await fabric.submit(stuck, None, key="k"), await fabric.submit(stuck, None, key="k")
    (wait,) = (await until_state(await fabric.submit(parent, None), "waiting")).waiting_for
    assert (wait.kind, wait.address) == ("subtask", "stuck")
    assert [wait.kind for wait in (await fabric.task(wait.task_id).status()).waiting_for] == ["slot"]
    assert [(wait.kind, wait.task_id) for wait in (await behind.status()).waiting_for] == [("key", holder.id)]


async def test_an_unknown_task_is_gone(reach):
    task = (await reach(make_app())).task("no-such-task")
    for look in (task.result, task.status, task.cancel, task.tree, lambda: events_of(task)):
        with pytest.raises(TaskGone, match="no-such-task"):
            await look()


async def test_status_can_be_read_in_the_same_breath_as_a_change(reach):
    app = make_app()

    @app.agent
    async def stuck(ctx, _: None) -> None:
        await forever()

    task = await (await reach(app)).submit(stuck, None)
    _, status = await asyncio.gather(task.cancel(), task.status())
    assert (status.id, status.state) == (task.id, "cancelled")
