"""What very many waiting tasks cost: the memory of their host, and the rate of other work on it."""

import asyncio
import statistics
from pathlib import Path

import psutil

from benchmarks.load import Payload, drive, payload
from reach_fabric import App, Context, Fabric

MOST_MEMORY = 10**9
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
    """Returns the host's resident memory once they all wait."""
    for start in range(first, count, _SUBMITTED_AT_ONCE):
        numbers = range(start, min(start + _SUBMITTED_AT_ONCE, count))
        await asyncio.gather(*(fabric.tell(worker, {**payload(number), "wait": True}) for number in numbers))
    while (overview := await fabric.overview()).timers < count:
        await asyncio.sleep(0.2)
    return psutil.Process(overview.queues[0].hosts[0].pid).memory_info().rss


async def measure(folder: Path, count: int, seconds: float, rounds: int) -> bool:
    """Two copies of the app, each with its own Redis, take turns: one with no task waiting, one with all."""
    async with (
        app.run(None, "local", folder / "free") as free,
        app.run(None, "local", folder / "full") as full,
    ):
        half, whole = await _fill(full, 0, count // 2), await _fill(full, count // 2, count)
        rates = [(await _rate(free, seconds), await _rate(full, seconds)) for _ in range(rounds)]
    ratio = statistics.median(loaded / unloaded for unloaded, loaded in rates)
    unloaded, loaded = map(statistics.median, zip(*rates, strict=True))
    met = whole <= MOST_MEMORY and ratio >= LEAST_RATE_KEPT
    print(
        f"\nhost MB with {count // 2:,} and {count:,} tasks waiting: {half / 1e6:.0f} and {whole / 1e6:.0f}"
    )
    print(f"asks/s with none and all waiting: {unloaded:,.0f} and {loaded:,.0f}; ratio {ratio:.2f}")
    print(f"target: at most 1 GB and a ratio of at least {LEAST_RATE_KEPT}: {'met' if met else 'MISSED'}")
    return met
