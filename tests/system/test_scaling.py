"""Replicas follow the backlog, on real actors."""

import asyncio
import os

from tests.support import make_app, until
from tests.system.processes import pids_of


async def test_replicas_follow_the_backlog_down_to_none_which_is_not_down(run, tmp_path):
    app, gate = make_app(idle=0.5, lease=1), tmp_path / "gate"

    @app.agent
    async def backup(ctx, _: None) -> int:
        return 0

    @app.agent(replicas=(0, 3), concurrency=2, handoff=backup)
    async def work(ctx, _: None) -> int:
        while not gate.exists():
            await asyncio.sleep(0.01)
        return os.getpid()

    async with run(app) as fabric:

        async def has(count):
            queue = next(queue for queue in (await fabric.overview()).queues if queue.address == "work")
            assert queue.up and len(queue.hosts) <= 3
            return len(queue.hosts) == count

        await until(lambda: has(0))
        assert "work" in await fabric.tools()
        tasks = [await fabric.submit(work, None) for _ in range(20)]
        await until(lambda: has(3), timeout=60)
        pids = await pids_of(fabric, "work")
        gate.touch()
        assert {await task.result() for task in tasks} == set(pids)
        await until(lambda: has(0))
        assert await fabric.ask(work, None) not in (0, *pids)
        assert {(await task.status()).attempt for task in tasks} == {1}


async def test_a_replica_that_lacks_resources_is_demand_that_ray_sees(run):
    from ray._private import state

    app = make_app()

    @app.agent(ray={"num_cpus": 1})
    async def heavy(ctx, _: None) -> None: ...

    def waiting_for_a_node():
        return [actor for actor in state.actors().values() if actor["State"] == "PENDING_CREATION"]

    async with run(app) as fabric:
        cores = int(state.cluster_resources()["CPU"])
        await fabric.scale(heavy, cores + 2)
        await until(lambda: not state.available_resources().get("CPU"))
        await until(lambda: len(waiting_for_a_node()) == 2, timeout=60)
        await fabric.scale(heavy, 1)
        await until(lambda: not waiting_for_a_node())
        assert await fabric.ask(heavy, None) is None
