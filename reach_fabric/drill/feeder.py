"""Sends a drill's load as a caller would, and waits for each end."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from reach_fabric.drill.audit import Audit
from reach_fabric.drill.evidence import Accepted
from reach_fabric.drill.load import Job
from reach_fabric.drill.witness import lane_of
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.task import Task
from reach_fabric.protocols.errors import Rejected, TaskFailed, TaskGone, Unconfirmed

_CALLERS = 256
_LOOK_EVERY = 0.02


class Feeder:
    def __init__(self, fabric: Fabric, audit: Audit, jobs: Iterator[Job], tasks: int) -> None:
        self._fabric, self._audit, self._jobs, self._tasks = fabric, audit, jobs, tasks
        self._lanes = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._callers = asyncio.Semaphore(_CALLERS)
        self.sent = 0
        self.allowed = 0
        """The load stops here until it is raised."""
        self.is_backlogged = False
        self.awaited: set[str] = set()
        self.last_refusal: str | None = None

    async def feed(self) -> None:
        async with asyncio.TaskGroup() as callers:
            while self.sent < self._tasks:
                while self.sent >= self.allowed or self.is_backlogged:
                    await asyncio.sleep(_LOOK_EVERY)
                await self._callers.acquire()
                job = next(self._jobs)
                self.sent += job.tasks
                callers.create_task(self._call(job))

    async def _call(self, job: Job) -> None:
        lane = lane_of(job.agent.address, job.key)
        # A key's order is promised only among tasks that are stored one after the other.
        async with self._lanes[lane] if lane else nullcontext():
            task = await self._submit(job)
            self._audit.accept(Accepted(task.id, job.agent.address, lane))
        self.awaited.add(task.id)
        # What became of it is for the audit to find.
        with suppress(TaskFailed, TaskGone):
            await task.result()
        self.awaited.discard(task.id)
        self._callers.release()

    async def _submit(self, job: Job) -> Task[Any]:
        send: Callable[[], Awaitable[Task[Any]]]
        send = partial(self._fabric.submit, job.agent, job.payload, key=job.key)
        while True:
            try:
                task = await send()
            except Unconfirmed as error:
                send = error.repeat
            except Rejected as error:
                self.last_refusal = str(error)
                await asyncio.sleep(0.25)
            else:
                self.last_refusal = None
                return task
