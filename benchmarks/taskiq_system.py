"""taskiq's workers, and its calls at a given polling interval."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

from benchmarks.load import Call, payload, process_group

POLLS = {1: (0, 0.0005, 0.001, 0.002), 32: (0.005, 0.01, 0.02, 0.04), 256: (0.005, 0.01, 0.02, 0.04, 0.08)}
"""The intervals to try for each number of callers. The best one is used."""


@asynccontextmanager
async def calls(redis_url: str) -> AsyncIterator[Callable[[str, float], Call]]:
    os.environ["BENCH_REDIS_URL"] = redis_url
    from benchmarks import taskiq_tasks as tasks

    def call(workload: str, poll: float) -> Call:
        if workload == "tree":
            return lambda _, payload: tasks.ask(tasks.planner, poll, payload, poll)
        return lambda _, payload: tasks.ask(tasks.echo, poll, payload)

    with ExitStack() as workers:
        for broker in ("echo_broker", "planner_broker"):
            command = [sys.executable, "-m", "taskiq", "worker", f"benchmarks.taskiq_tasks:{broker}"]
            command += ["--workers=1", "--max-async-tasks=256", "--max-prefetch=256", "--log-level=ERROR"]
            workers.enter_context(process_group([*command, "--no-parse"]))
        await asyncio.wait_for(call("tree", 0.05)(0, payload(0)), 60)
        yield call
