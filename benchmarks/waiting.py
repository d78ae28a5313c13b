"""What very many waiting tasks cost: the memory of their host, and the rate of other work on it."""

import asyncio
import statistics

import psutil

from benchmarks.load import Payload, drive, empty, payload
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


async def _rate(fabric: Fabric, seconds: float, rounds: int) -> float:
    runs = [await drive(lambda _, sent: fabric.ask(worker, sent), 256, seconds) for _ in range(rounds)]
    return statistics.median(run.rate for run in runs)


async def _fill(fabric: Fabric, first: int, count: int) -> int:
    """Returns the host's resident memory once they all wait."""
    for start in range(first, count, _SUBMITTED_AT_ONCE):
        numbers = range(start, min(start + _SUBMITTED_AT_ONCE, count))
        await asyncio.gather(*(fabric.tell(worker, {**payload(number), "wait": True}) for number in numbers))
    while (overview := await fabric.overview()).timers < count:
        await asyncio.sleep(0.2)
    return psutil.Process(overview.queues[0].hosts[0].pid).memory_info().rss


async def measure(redis_url: str, count: int, seconds: float, rounds: int) -> bool:
    await empty(redis_url)
    async with app.run(redis_url, "local") as fabric:
        before = await _rate(fabric, seconds, rounds)
        half, whole = await _fill(fabric, 0, count // 2), await _fill(fabric, count // 2, count)
        after = await _rate(fabric, seconds, rounds)
    met = whole <= MOST_MEMORY and after / before >= LEAST_RATE_KEPT
    print(
        f"\nhost MB with {count // 2:,} and {count:,} tasks waiting: {half / 1e6:.0f} and {whole / 1e6:.0f}"
    )
    print(
        f"asks/s with none and all waiting: {before:,.0f} and {after:,.0f}, a ratio of {after / before:.2f}"
    )
    print(f"target: at most 1 GB and a ratio of at least {LEAST_RATE_KEPT}: {'met' if met else 'MISSED'}")
    return met
