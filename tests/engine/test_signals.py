import pytest

from reach_fabric.fabric.host.signals import leave_lane, wait_for_signal
from reach_fabric.fabric.store.signals import send_signal
from reach_fabric.protocols.outcomes import Ended
from tests.support import failure_of, make_app, until_state


@pytest.fixture(params=[1000, 0], ids=["in memory", "parked"])
def app(request):
    app = make_app(waiting=request.param)

    @app.agent(handoff="backup")
    async def listen(ctx, plan: dict) -> list:
        if plan.get("leave"):
            leave_lane(ctx)
            leave_lane(ctx)
        heard = [await wait_for_signal(ctx, name, plan.get("timeout")) for name in plan.get("names", ())]
        if plan.get("end"):
            raise Ended("blocked", "it said so")
        return heard

    @app.agent
    async def backup(ctx, plan: dict) -> list:
        return ["backup"]

    return app


async def test_an_early_signal_is_kept_and_the_first_wins(reach, app):
    fabric = await reach(app)
    store, task = fabric._session.store, await fabric.submit("listen", {"names": ["a", "b", "a"]})
    assert [await send_signal(store, task.id, "b", body) for body in ("", "2")] == ["signalled", "repeat"]
    status = await until_state(task, "waiting")
    assert [(wait.kind, wait.address) for wait in status.waiting_for] == [("signal", "signal:a")]
    await fabric.restart()
    await send_signal(store, task.id, "a", "1")
    assert await task.result() == ["1", "", "1"]
    assert [await send_signal(store, task_id, "c") for task_id in (task.id, "none")] == ["closed"] * 2


async def test_a_wait_times_out_once_however_often_it_reruns(reach, app):
    fabric = await reach(app)
    task = await fabric.submit("listen", {"names": ["a", "a"], "timeout": 100})
    await fabric.advance(60)
    await fabric.restart()
    await fabric.advance(60)
    await send_signal(fabric._session.store, task.id, "a", "late")
    await fabric.restart()
    assert await task.result() == [None, "late"]


async def test_a_task_that_left_its_lane_neither_blocks_nor_frees_it(reach, app):
    fabric = await reach(app)
    plans = [{"names": ["a"], "leave": True}, {"names": ["a"]}, {}]
    left, holder, last = [await fabric.submit("listen", plan, key="k") for plan in plans]
    await until_state(holder, "waiting")
    await fabric.restart()
    await send_signal(fabric._session.store, left.id, "a", "left")
    assert await left.result() == ["left"]
    assert [wait.task_id for wait in (await last.status()).waiting_for] == [holder.id]
    await send_signal(fabric._session.store, holder.id, "a")
    assert await last.result() == []


async def test_ending_a_task_skips_its_chain(reach, app):
    fabric = await reach(app)
    assert (await failure_of(fabric.ask("listen", {"end": True}))).reason == "blocked"
