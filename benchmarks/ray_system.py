"""The same two agents as bare async Ray actors, which store nothing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.load import Call, Payload, merge, parts
from reach_fabric.actors.ray_runtime import runtime


class Echo:
    async def run(self, payload: Payload) -> Payload:
        return payload


class Planner:
    def __init__(self, echo: Any) -> None:
        self._echo = echo

    async def run(self, whole: Payload) -> Payload:
        return merge(whole, await asyncio.gather(*(self._echo.run.remote(part) for part in parts(whole))))


def _actor(cls: type, *arguments: object) -> Any:
    import ray

    # Task events feed only the dashboard, and Ray's docs name them as a cost.
    return ray.remote(num_cpus=0, enable_task_events=False)(cls).remote(*arguments)


@asynccontextmanager
async def bare_ray(echoes: int) -> AsyncIterator[list[Any]]:
    """Ray starts as it does for an app: on loopback, with no usage statistics and no probe of a cloud."""
    async with runtime.use("local"):
        yield [_actor(Echo) for _ in range(echoes)]


@asynccontextmanager
async def calls(_: str) -> AsyncIterator[dict[str, Call]]:
    async with bare_ray(1) as [echo]:
        planner = _actor(Planner, echo)
        yield {
            "ask": lambda _, payload: echo.run.remote(payload),
            "tree": lambda _, payload: planner.run.remote(payload),
        }
