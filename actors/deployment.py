"""A plan's actors on Ray: starting them, and stopping them in an order that strands no message."""

import asyncio
import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError

from reach_fabric.actors.base import Posting, logger
from reach_fabric.actors.health_actor import HealthActor
from reach_fabric.actors.host_actor import HostActor
from reach_fabric.actors.ray_runtime import RayRuntime
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.plan import Plan
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.address import is_for_people
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.identity import random_id

# Seconds.
HANDLERS_PATIENCE = 2
SENDS_PATIENCE = 10
_STOP_OVERHEAD = 8
_SLOW_START = 30

_CODE_PIECE, _LARGEST_CODE = 96_000, 9_000_000

# Agents mostly wait on models, so they reserve no CPU.
_ACTOR_DEFAULTS = {"num_cpus": 0, "max_restarts": -1}
_RAY_OPTIONS = {"num_cpus", "num_gpus", "memory", "resources", "accelerator_type", "runtime_env"}
_RAY_OPTIONS |= {"scheduling_strategy", "label_selector"}


class Deployment:
    def __init__(self, plan: Plan, store: Store, runtime: RayRuntime) -> None:
        self._plan, self._store, self._runtime = plan, store, runtime
        self._hosts: list[tuple[str, Any]] = []
        self._health: list[tuple[str, Any]] = []
        self._last_lines = 0
        environment = {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}
        paths = [str(Path(path).absolute()) for path in sys.path]
        self._posting = Posting(plan.name, store.link.url, paths, environment)

    async def start(self) -> None:
        if self._runtime.is_local:
            _require_resources(self._plan.hosted)
        run_id, host_actor, names = random_id(), ray.remote(HostActor), {}
        for agent in self._plan.hosted:
            pickled = _pickled(agent)
            for replica in range(agent.policy.replicas.least or 1):
                name = f"{self._plan.name}/{agent.address}/{replica}/{run_id}"
                actor = _with_options(host_actor, agent, name).remote(self._posting, name, *pickled)
                self._hosts.append((agent.address, actor))
                names[name] = agent.address
        health: Any = ray.remote(HealthActor).options(**_ACTOR_DEFAULTS)
        self._health = [("the health aggregator", health.remote(self._posting, names, self._plan.schedules))]
        starts = [asyncio.create_task(_started(*actor)) for actor in self._hosts + self._health]
        try:
            await asyncio.gather(*starts)
        finally:
            for start in starts:
                start.cancel()

    async def stop(self) -> None:
        """Agents stop first, since their last commits may still send to people."""
        try:
            await self._stop(self._health, 0)
            await self._stop([host for host in self._hosts if not is_for_people(host[0])], HANDLERS_PATIENCE)
            with suppress(TimeoutError, Rejected):
                await asyncio.wait_for(self._sends_drained(), SENDS_PATIENCE)
            await self._stop([host for host in self._hosts if is_for_people(host[0])], HANDLERS_PATIENCE)
            if relay := self._runtime.relay:
                await asyncio.to_thread(relay.wait_for, self._last_lines, 2)
            with suppress(Rejected):
                await self._say_what_is_left()
        finally:
            self.kill()

    def kill(self) -> None:
        for _, actor in self._health + self._hosts:
            ray.kill(actor)

    async def _stop(self, actors: Sequence[tuple[str, Any]], patience: float) -> None:
        relay = self._runtime.relay
        self._last_lines = max(self._last_lines, relay.last_lines if relay else 0)

        async def stop(actor: Any) -> None:
            # One that is dead or hung is killed afterwards, and its lease runs out.
            with suppress(RayError, TimeoutError):
                await asyncio.wait_for(actor.stop.remote(patience, bool(relay)), patience + _STOP_OVERHEAD)
                self._last_lines += 2

        await asyncio.gather(*(stop(actor) for _, actor in actors))

    async def _sends_drained(self) -> None:
        """Twice in a row, since a message between the router and a channel shows at neither."""
        quiet = 0
        while quiet < 2 and any(is_for_people(address) for address, _ in self._hosts):
            queues = [
                queue for queue in (await self._store.overview()).queues if is_for_people(queue.address)
            ]
            quiet = 0 if any(queue.running or (queue.ready and queue.up) for queue in queues) else quiet + 1
            await asyncio.sleep(0.05)

    async def _say_what_is_left(self) -> None:
        overview = await self._store.overview()
        if overview.open:
            logger.warning(
                "%s: %d unfinished tasks are stored, and go on at the next run",
                self._plan.name,
                overview.open,
            )


async def _started(name: str, actor: Any) -> None:
    answer = asyncio.ensure_future(actor.ready.remote())
    try:
        if not (await asyncio.wait([answer], timeout=_SLOW_START))[0]:
            logger.warning("%s has not started yet: it is loading, or waits for its `ray=` resources", name)
        started, why_not = await answer
    except RayError as error:
        started, why_not = False, str(error)
    finally:
        answer.cancel()
    if not started:
        raise ConfigError(f"{name} could not start:\n{why_not}")


def _pickled(agent: Agent[Any, Any]) -> list[bytes]:
    """In pieces: Ray keeps a larger argument in its object store, where a restart may no longer find it."""
    try:
        pickled: bytes = cloudpickle.dumps(agent)  # type: ignore[no-untyped-call]
    except Exception as error:
        raise ConfigError(
            f"{agent.name} cannot be sent to its actor: {error}. It uses a global that cannot be pickled. "
            "Build that in the constructor of a class agent, or define the agent in an importable module."
        ) from error
    if len(pickled) > _LARGEST_CODE:
        raise ConfigError(
            f"{agent.name} and the globals it uses are {len(pickled):,} bytes, over the limit of "
            f"{_LARGEST_CODE:,}. Load large data in the constructor of a class agent, or define the agent "
            "in an importable module."
        )
    return [pickled[start : start + _CODE_PIECE] for start in range(0, len(pickled), _CODE_PIECE)]


def _with_options(actor_class: Any, agent: Agent[Any, Any], name: str) -> Any:
    if unknown := agent.policy.ray.keys() - _RAY_OPTIONS:
        raise ConfigError(
            f"agent {agent.name}: ray= has no {min(unknown)!r}; it takes {', '.join(sorted(_RAY_OPTIONS))}"
        )
    try:
        return actor_class.options(name=name, **{**_ACTOR_DEFAULTS, **agent.policy.ray})
    except (TypeError, ValueError) as error:
        raise ConfigError(f"agent {agent.name}: ray=: {error}") from None


def _require_resources(agents: Sequence[Agent[Any, Any]]) -> None:
    """A local Ray never grows, so an actor that does not fit would wait for ever."""
    free = Counter[str](ray.cluster_resources())
    for agent in agents:
        options = agent.policy.ray
        wanted = {
            "CPU": options.get("num_cpus"),
            "GPU": options.get("num_gpus"),
            "memory": options.get("memory"),
        }
        for resource, amount in {**wanted, **(options.get("resources") or {})}.items():
            needed = amount * (agent.policy.replicas.least or 1) if isinstance(amount, int | float) else 0
            if needed > free[resource] + 1e-9:
                raise ConfigError(
                    f"agent {agent.name} needs {needed:g} of {resource}, and this machine has "
                    f"{free[resource]:g} left. Ask for less in ray=, or give the address of a cluster."
                )
            free[resource] -= needed  # type: ignore[assignment]
