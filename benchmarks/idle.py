"""How long the package, the command and an app of 20 agents take to start, and what idling costs."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections import Counter

from benchmarks.agents import echo
from benchmarks.load import cpu_seconds, family, free_port, payload, scratch
from benchmarks.ray_system import bare_ray
from benchmarks.results import Effort, guarded, note, verdict
from reach_fabric import App

TABLE, AGENTS, MOST_PERCENT = "Starting and idling", 20, 2
SETTLING = 4
PROGRAMS = {
    "`from reach_fabric import App`": ["-c", "from reach_fabric import App"],
    "`reach --help`": ["-c", "from reach_fabric.cli.main import main; main()", "--help"],
}


def _seconds_of(arguments: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


async def _idle(seconds: float) -> tuple[Counter[int], float]:
    """Each process's percent of a core, and the MB of all, in which shared pages count once."""
    await asyncio.sleep(SETTLING)
    before = cpu_seconds()
    await asyncio.sleep(seconds)
    shares = Counter({pid: used * 100 / seconds for pid, used in (cpu_seconds() - before).items()})
    memory = [process.memory_full_info() for process in family() if process.status() != "zombie"]
    return shares, sum(getattr(one, "pss", one.uss) for one in memory) / 1e6


async def measure(effort: Effort) -> None:
    for name, arguments in PROGRAMS.items():
        note(
            TABLE,
            f"{name}, seconds",
            {"Reach Fabric": statistics.median(_seconds_of(arguments) for _ in range(3))},
        )
    app, seconds = App("bench", config={"gateway": {"port": free_port()}}), effort.seconds * 4
    agents = [app.agent(echo, name=f"agent-{number}") for number in range(AGENTS)]
    started = f"{AGENTS} agents, seconds until all have answered"
    async with guarded("idle", 120 + 2 * seconds):
        with scratch() as folder:
            began = time.perf_counter()
            async with app.run(None, "local", folder) as fabric:
                await asyncio.gather(*(fabric.ask(agent, payload(0)) for agent in agents))
                note(TABLE, started, {"Reach Fabric": time.perf_counter() - began})
                ours, our_memory = await _idle(seconds)
                actors = sum(
                    process.name().startswith("ray::") and "Actor" in " ".join(process.cmdline())
                    for process in family()
                )
        began = time.perf_counter()
        async with bare_ray(actors) as echoes:
            await asyncio.gather(*(actor.run.remote(payload(0)) for actor in echoes))
            note(TABLE, started, {"Bare Ray": time.perf_counter() - began})
            bare, bare_memory = await _idle(seconds)
        beyond = ours.total() - bare.total()
        note(TABLE, "Actors", {"Reach Fabric": actors, "Bare Ray": len(echoes)})
        note(TABLE, "Idle, MB", {"Reach Fabric": our_memory, "Bare Ray": bare_memory})
        note(TABLE, "Idle, % of a core", {"Reach Fabric": ours.total(), "Bare Ray": bare.total()})
        note(
            TABLE,
            "Idle, % beyond Ray's",
            {"Reach Fabric": beyond, **verdict(beyond, MOST_PERCENT, at_most=True)},
        )
