"""Every feature through every interface, on one running app."""

import random
from dataclasses import dataclass

from benchmarks import agents
from benchmarks.documents import documents
from benchmarks.interfaces import Interface, interfaces
from benchmarks.load import Payload, cpu_seconds, drive, free_port, scratch
from benchmarks.results import Effort, guarded, note
from reach_fabric import Fabric

RATES, COSTS = "Features, per second", "Features, µs of CPU for each"


@dataclass(frozen=True)
class Feature:
    agent: str
    callers: int
    size: int = 1
    """How many steps, tokens and so on a task has. Figures count these."""
    length: int = 1000
    """Of the payload, in bytes."""
    keys: int = 0
    """How many there are to draw from."""
    counts: float = 1
    """For how many a task counts, beside its size."""


FEATURES = {
    "Ask, 100 B": Feature("echo", 256, length=100),
    "Ask, 1 KB": Feature("echo", 256),
    "Ask, one hot key": Feature("echo", 256, keys=1),
    "Ask, a million keys": Feature("echo", 256, keys=1_000_000),
    "State of 1 KB, 1,000 keys": Feature("remember", 256, keys=1000),
    "Steps, 20 a task": Feature("steps", 64, 20),
    "Tokens, 2,000 a task": Feature("tokens", 8, 2000),
    "Timers, 20 a task": Feature("timers", 64, 20),
    "Topic messages to 3 agents": Feature("publish", 16, 20),
    "Subtasks, fan-out of 10,000": Feature("fan", 1, 10_000),
    "Subtasks, depth of 50": Feature("descend", 32, 50),
    # Last, since they make Redis rewrite its log.
    "Ask, 100 KB": Feature("echo", 16, length=100_000),
    "Ask, 10 MB": Feature("echo", 1, length=10_000_000),
}


async def run(fabric: Fabric, interface: Interface, feature: Feature, seconds: float) -> tuple[float, float]:
    """How many a second, and the µs of CPU for each, which include archiving them."""
    tokens = "".join(map(agents.token, range(feature.size)))

    async def ask(_: int, payload: Payload) -> Payload:
        key = f"key-{random.randrange(feature.keys)}" if feature.keys else None
        return await interface.ask(feature.agent, payload, key)

    async def read(_: int, payload: Payload) -> Payload | None:
        *emitted, result = await interface.stream(feature.agent, payload)
        return result if "".join(emitted) == tokens else None

    call, callers = read if feature.agent == "tokens" else ask, min(feature.callers, interface.most_callers)
    figures = await drive(call, callers, seconds, documents(feature.length, feature.size), warm_up=0)
    used = cpu_seconds().total()
    await fabric.history.flush()
    cpu, each = figures.cpu + cpu_seconds().total() - used, feature.size * feature.counts
    return figures.rate * each, cpu * 1e6 / (figures.calls * each)


async def measure(effort: Effort) -> None:
    port = free_port()
    with scratch() as folder:
        async with (
            agents.make_app(gateway={"port": port}).run(None, "local", folder) as fabric,
            interfaces(fabric, port, folder) as ways,
        ):
            for way, interface in ways.items():
                async with guarded(f"Warming up, {way}", 30):
                    await run(fabric, interface, FEATURES["Ask, 1 KB"], effort.brief / 2)
            for name, feature in FEATURES.items():
                for way, interface in ways.items():
                    if effort.rows in f"{name}, {way}" and (interface.stream or feature.agent != "tokens"):
                        async with guarded(f"{name}, {way}", 30 + effort.seconds):
                            rate, cpu_us = await run(fabric, interface, feature, effort.brief)
                            note(RATES, name, {way: rate})
                            note(COSTS, name, {way: cpu_us})
