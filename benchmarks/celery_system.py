"""Celery's workers, and its blocking calls from a thread for each caller."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from benchmarks.load import Call, process_group


@asynccontextmanager
async def calls(redis_url: str) -> AsyncIterator[dict[str, Call]]:
    os.environ["BENCH_REDIS_URL"] = redis_url
    from benchmarks import celery_tasks as tasks

    def call(task: Any) -> Call:
        loop = asyncio.get_running_loop()
        return lambda _, payload: loop.run_in_executor(pool, lambda: task.delay(payload).get(timeout=30))

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(256))
        for queue in ("echo", "planner"):
            command = [sys.executable, "-m", "celery", "--quiet", "--app=benchmarks.celery_tasks", "worker"]
            command += [f"--queues={queue}", f"--hostname={queue}", "--pool=solo", "--loglevel=ERROR"]
            command += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
            stack.enter_context(process_group(command, {"C_FORCE_ROOT": "1", "PYTHONWARNINGS": "ignore"}))
        yield {"ask": call(tasks.echo), "tree": call(tasks.planner)}
