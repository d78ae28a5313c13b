import asyncio
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from reach_fabric import Rejected, TaskFailed, connect_sync
from tests.support import make_app


@pytest.fixture
async def url(reach):
    app = make_app()

    @app.agent
    async def double(ctx, number: int) -> int:
        ctx.progress("doubling")
        return number * 2

    return (await reach(app)).redis_url


async def test_it_serves_many_threads_and_has_the_whole_task(url):
    def use():
        with connect_sync(url, app="test") as fabric, ThreadPoolExecutor(8) as threads:
            assert list(threads.map(lambda n: fabric.ask("double", n), range(100))) == list(range(0, 200, 2))
            task = fabric.submit("double", 4)
            assert [event.kind for event in task.events()] == ["progress", "result"]
            assert (fabric.task(task.id).result(), task.status().state, task.cancel()) == (8, "done", False)
            assert fabric.call_tool("double", {"number": 5}) == 10
            with pytest.raises(TaskFailed):
                fabric.ask("double", "many")
            assert [kept.discard() for kept in fabric.review()] == [True]
        with pytest.raises(Rejected, match="closed"):
            fabric.ask("double", 1)

    await asyncio.to_thread(use)


async def test_it_survives_a_fork_and_imports_no_ray(url):
    source = """
        import gc, os, sys
        from reach_fabric import connect_sync

        fabric = connect_sync(sys.argv[1])
        task = fabric.submit("double", 1)
        for number in (2, 3):
            if os.fork() == 0:
                print(fabric.ask("double", number), task.result(), flush=True)
                fabric.close()
                gc.collect()
                os._exit(0)
            os.wait()
        print(fabric.ask("double", 4), "ray" in sys.modules)
    """
    command = [sys.executable, "-c", textwrap.dedent(source), url]
    run = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=30)
    assert run.stdout.splitlines() == ["4 2", "6 2", "8 False"], run.stderr
