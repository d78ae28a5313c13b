"""What very many waiting tasks cost: the memory of their host, and the rate of other work on it."""

import asyncio
import statistics

import psutil

from benchmarks.load import Payload, drive, payload, scratch
from benchmarks.results import Effort, judged, note, verdict
from reach_fabric import App, Context, Fabric

WAITING, MOST_MB = 100_000, 1000
LEAST_RATE_KEPT = 0.8
_SUBMITTED_AT_ONCE = 2000

app = App("waiting", config={})


@app.agent
async def worker(ctx: Context, payload: Payload) -> Payload:
    """One agent serves both loads, so the asks share their host with the waiting handlers."""
    if payload.get("wait"):
        await ctx.sleep(3600)
    return payload


async def _rate(fabric: Fabric, seconds: float) -> float:
    return (await drive(lambda _, sent: fabric.ask(worker, sent), 256, seconds)).rate


async def _fill(fabric: Fabric, first: int, count: int) -> int:
    """Returns the host's resident memory, in MB, once they all wait."""
    for start in range(first, count, _SUBMITTED_AT_ONCE):
        numbers = range(start, min(start + _SUBMITTED_AT_ONCE, count))
        await asyncio.gather(*(fabric.tell(worker, {**payload(number), "wait": True}) for number in numbers))
    while (overview := await fabric.overview()).timers < count:
        await asyncio.sleep(0.2)
    return psutil.Process(overview.queues[0].hosts[0].pid).memory_info().rss / 1e6


async def measure(effort: Effort) -> None:
    """Two copies of the app, each with its own Redis, take turns: one with no task waiting, one with all."""
    count, seconds = effort.of(WAITING), effort.seconds / 2
    with scratch() as folder:
        async with (
            app.run(None, "local", folder / "free") as free,
            app.run(None, "local", folder / "full") as full,
        ):
            half, whole = await _fill(full, 0, count // 2), await _fill(full, count // 2, count)
            rates = [(await _rate(free, seconds), await _rate(full, seconds)) for _ in range(effort.rounds)]
    table, ratios = f"{count:,} waiting tasks", [loaded / unloaded for unloaded, loaded in rates]
    unloaded, loaded = map(statistics.median, zip(*rates, strict=True))
    cells = {"None waiting": unloaded, "Half": "", "All": loaded, **judged(ratios, LEAST_RATE_KEPT)}
    note(table, "Asks of the same agent, per second", cells)
    note(table, "Its host's MB", {"Half": half, "All": whole, **verdict(whole, MOST_MB, at_most=True)})
