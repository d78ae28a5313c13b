"""What ten times as much does to the rate: of a feature in one task, of a backlog, and of stored keys."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import psutil

from benchmarks import agents
from benchmarks.documents import documents
from benchmarks.features import Feature, run
from benchmarks.interfaces import in_python
from benchmarks.load import cpu_seconds, scratch
from benchmarks.results import Cells, Effort, guarded, note, verdict
from reach_fabric import App, Fabric

LEAST_RATE_KEPT, CALLERS = 0.8, 256
STORED = "Ten times as much stored"
SHAPES = {
    "Steps, 100 and 1,000": [Feature("steps", 4, size) for size in (100, 1000)],
    "Tokens, 10,000 and 100,000": [Feature("tokens", 1, size) for size in (10_000, 100_000)],
    "Timers, 1,000 and 10,000": [Feature("timers", 1, size) for size in (1000, 10_000)],
    "Topic messages, 100 and 1,000": [Feature("publish", 1, size) for size in (100, 1000)],
    "Fan-out, 1,000 and 10,000": [Feature("fan", 1, size) for size in (1000, 10_000)],
    "Depth, 15 and 150": [Feature("descend", 16, size) for size in (15, 150)],
    "Callers of one key, 256 and 2,560": [Feature("echo", callers, keys=1) for callers in (256, 2560)],
    "MB of payload, 1 and 10": [Feature("echo", 1, length=10**6 * n, counts=n) for n in (1, 10)],
    "MB of state, 0.1 and 1": [
        Feature("remember", 4, length=10**5 * n, keys=4, counts=n / 10) for n in (1, 10)
    ],
}


def _compared(rates: list[float], cpu_us: list[float]) -> Cells:
    return {
        "Per second": rates[0],
        "At ten times": rates[1],
        "CPU µs each": cpu_us[0],
        "CPU at ten times": cpu_us[1],
        "Ratio": rates[1] / rates[0],
    }


async def measure_shapes(effort: Effort) -> None:
    with scratch() as folder:
        async with agents.make_app().run(None, "local", folder) as fabric:
            await run(fabric, in_python(fabric), Feature("echo", 256), effort.brief)
            for name, features in SHAPES.items():
                if effort.rows in name:
                    async with guarded(name, 30 + effort.seconds):
                        runs = [
                            await run(fabric, in_python(fabric), feature, effort.brief)
                            for feature in features
                        ]
                        note("Ten times the size", name, _compared(*zip(*runs, strict=True)))


async def _each(numbers: range, work: Callable[[int], Awaitable[object]]) -> None:
    left = iter(numbers)

    async def caller() -> None:
        for number in left:
            await work(number)

    await asyncio.gather(*(caller() for _ in range(CALLERS)))


async def _timed(count: int, work: Awaitable[object], fabric: Fabric) -> tuple[float, float, float]:
    """The rate, the µs of CPU for each with its archiving, and the MB that the agent's host then has."""
    await fabric.history.flush()
    used, began = cpu_seconds().total(), time.perf_counter()
    await work
    rate = count / (time.perf_counter() - began)
    await fabric.history.flush()
    cpu = cpu_seconds().total() - used
    [host] = (await fabric.overview()).queues[0].hosts
    return rate, cpu * 1e6 / count, psutil.Process(host.pid).memory_info().rss / 1e6


def _note_stored(row: str, runs: list[tuple[float, float, float]]) -> None:
    rates, cpu_us, memory = zip(*runs, strict=True)
    hosts = {"Host's MB": f"{memory[0]:.0f} and {memory[1]:.0f}"}
    note(STORED, row, {**_compared(rates, cpu_us), **hosts, **verdict(rates[1] / rates[0], LEAST_RATE_KEPT)})


async def measure_backlog(effort: Effort) -> None:
    """A paused agent's mailbox fills, and the time is that of working it off."""
    app, make, runs = App("bench", config={}), documents(1000), []
    echo, counts = app.agent(agents.echo), (effort.of(10_000), effort.of(100_000))

    async def work_off() -> None:
        await fabric.resume(echo)
        while (await fabric.overview()).open:
            await asyncio.sleep(0.02)

    with scratch() as folder:
        async with app.run(None, "local", folder) as fabric:
            await fabric.ask(echo, make(0))
            for count in counts:
                await fabric.pause(echo)
                await _each(range(count), lambda number: fabric.tell(echo, make(number)))
                runs.append(await _timed(count, work_off(), fabric))
            if await fabric.review():
                raise AssertionError("a task of the backlog failed")
    _note_stored(f"Backlog, {counts[0]:,} and {counts[1]:,}", runs)


async def measure_keys(effort: Effort) -> None:
    """Every ask leaves a state under a new key. The first tenth is held against the rest."""
    app, make, count = App("bench", config={}), documents(100), effort.of(1_000_000)
    remember = app.agent(agents.remember, state=agents.Memory)

    async def ask(number: int) -> None:
        if await fabric.ask(remember, make(number), key=f"customer-{number}") != make(number):
            raise AssertionError("a wrong answer came back")

    with scratch() as folder:
        async with app.run(None, "local", folder) as fabric:
            await ask(count)
            spans = range(count // 10), range(count // 10, count)
            runs = [await _timed(len(span), _each(span, ask), fabric) for span in spans]
            if await fabric.state(remember, "customer-0") != agents.Memory(turns=1, last=make(0)):
                raise AssertionError("a state was lost")
    _note_stored(f"Keys with state, {count // 10:,} and {count:,}", runs)
