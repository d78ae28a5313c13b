"""A campaign to everyone's inbox, killed twice: `python -m benchmarks.campaign [SIZE...]`.

It runs on real Ray and the default Redis, under the default rules. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import os
import signal
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import psutil
import uvloop
from redis import RedisError
from redis.asyncio import Redis

from benchmarks.load import scratch
from reach_fabric import App, Counts, Fabric, Message, ReachError

MESSAGE = Message("Our spring range is here, and members get a fifth off until Sunday.", title="Spring sale")
KILLED = "system:campaigns", "system:router", "channel:inbox"
KILLED_AT = 1 / 3, 2 / 3
MOST_SECONDS_A_MILLION, LEAST_RATIO, MOST_GROWTH, SLOWEST_CRITICAL = 600, 0.8, 1.25, 1.0
MIB = 2**20


@dataclass
class Figures:
    size: int
    counts: Counts = field(default_factory=Counts)
    inboxes: Counter[int] = field(default_factory=Counter)
    """How many hold each number of messages."""
    seconds: float = 0
    freezing: float = 0
    outages: list[tuple[float, float]] = field(default_factory=list)
    criticals: list[tuple[float, float]] = field(default_factory=list)
    cpu: Counter[str] = field(default_factory=Counter)
    memory: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    redis_before: int = 0
    redis_peak: int = 0
    redis_limit: int = 0

    @property
    def is_exact(self) -> bool:
        return self.inboxes == {1: self.size} and self.counts == Counts(members=self.size, sent=self.size)

    @property
    def rate(self) -> float:
        """Without the restarts, which would flatter the larger run."""
        return self.size / (self.seconds - sum(end - start for start, end in self.outages))

    def critical_seconds(self, *, in_outage: bool) -> list[float]:
        return [
            end - start
            for start, end in self.criticals
            if any(start < back and end > down for down, back in self.outages) == in_outage
        ]


class Trial:
    def __init__(self, fabric: Fabric, redis: Redis, figures: Figures, kills_redis: bool) -> None:
        self._fabric, self._redis, self._figures, self._kills_redis = fabric, redis, figures, kills_redis
        self._names: dict[int, str] = {os.getpid(): "the caller"}
        self._cpu: dict[int, float] = {}

    async def run(self) -> None:
        fabric, figures = self._fabric, self._figures
        figures.redis_before = (await self._redis.info("memory"))["used_memory"]
        await self._sample()
        figures.cpu.clear()
        began = time.perf_counter()
        task = await fabric.campaigns.start("member", MESSAGE)
        chores = [asyncio.create_task(chore) for chore in (self._keep_sampling(), self._keep_alarming())]
        try:
            for fraction in KILLED_AT:
                await self._reach(task.id, fraction * figures.size)
                await self._kill(task.id)
            figures.counts = await task.result()
            figures.seconds = time.perf_counter() - began
        finally:
            for chore in chores:
                if not chore.cancel():
                    chore.result()
        await self._sample()
        await self._count_inboxes()

    async def _reach(self, campaign_id: str, sent: float) -> int:
        while True:
            with suppress(ReachError):
                campaign = await self._fabric.campaigns.get(campaign_id)
                if campaign.counts.sent >= sent or not campaign.is_open:
                    return campaign.counts.sent
                if campaign.state == "freezing":
                    self._figures.freezing = (datetime.now(UTC) - campaign.created).total_seconds()
            await asyncio.sleep(0.1)

    async def _kill(self, campaign_id: str) -> None:
        await self._sample()
        alive = {*KILLED, "Redis"} if self._kills_redis else {*KILLED}
        hosts = await self._hosts()
        pids = [pid for pid, name in hosts.items() if name in alive]
        assert len(pids) == len(alive), f"only {[hosts[pid] for pid in pids]} are running"
        down = time.perf_counter()
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        while True:
            await asyncio.sleep(0.1)
            with suppress(ReachError, RedisError):
                if alive <= {name for pid, name in (await self._hosts()).items() if pid not in pids}:
                    break
        await self._reach(campaign_id, await self._reach(campaign_id, 0) + 1)
        self._figures.outages.append((down, time.perf_counter()))

    async def _hosts(self) -> dict[int, str]:
        queues = (await self._fabric.overview()).queues
        hosts = {host.pid: queue.address for queue in queues for host in queue.hosts}
        return hosts | {(await self._redis.info("server"))["process_id"]: "Redis"}

    async def _keep_sampling(self) -> None:
        while True:
            await asyncio.sleep(2)
            with suppress(ReachError, RedisError):
                await self._sample()

    async def _sample(self) -> None:
        figures, memory = self._figures, await self._redis.info("memory")
        figures.redis_peak, figures.redis_limit = (
            max(figures.redis_peak, memory["used_memory"]),
            memory["maxmemory"],
        )
        self._names |= await self._hosts()
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                if self._names.get(process.ppid()) == "Redis":
                    continue
                is_service = process.cmdline()[:1] == ["ray::ServiceActor"]
                name = self._names.get(process.pid, "services" if is_service else "Ray")
                # Redis's children rewrite its log.
                seconds = sum(process.cpu_times()[: 4 if name == "Redis" else 2])
                figures.cpu[name] += seconds - self._cpu.get(process.pid, 0)
                self._cpu[process.pid] = seconds
                if name in (*KILLED, "services"):
                    figures.memory[name].append(process.memory_info().rss)

    async def _keep_alarming(self) -> None:
        while True:
            start = time.perf_counter()
            with suppress(ReachError):
                await self._fabric.ask("person:on-call", f"Alarm {start}", priority="critical")
            self._figures.criticals.append((start, time.perf_counter()))
            await asyncio.sleep(0.25)

    async def _count_inboxes(self) -> None:
        """Straight from Redis, with none of the campaign's own bookkeeping."""
        prefix = self._fabric._session.store.link.prefix
        for first in range(0, self._figures.size, 5000):
            pipeline = self._redis.pipeline(transaction=False)
            for number in range(first, min(first + 5000, self._figures.size)):
                pipeline.hlen(f"{prefix}in-app:user-{number}")
            self._figures.inboxes.update(await pipeline.execute())


async def measure(size: int, folder: Path, *, kills_redis: bool = False) -> Figures:
    # It is noon for all of them, so that quiet hours hold nothing.
    zone, rows = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}", folder / "people.csv"
    with rows.open("w") as file:
        file.write("id,tags,timezone\non-call,,\n")
        file.writelines(f"user-{number},member,{zone}\n" for number in range(size))
    app, figures = App("campaign", config={"channels": {"inbox": {"type": "inbox"}}}), Figures(size)
    async with app.run(data_dir=folder / "data") as fabric, Redis.from_url(fabric.redis_url) as redis:
        await fabric.people.import_file(rows)
        await Trial(fabric, redis, figures, kills_redis).run()
    return figures


def show(figures: Figures) -> None:
    size, calm = figures.size, figures.critical_seconds(in_outage=False)
    restarts = " and ".join(f"{end - start:.1f}" for start, end in figures.outages)
    shares = ", ".join(f"{name} {seconds / size * 1e6:.0f}" for name, seconds in figures.cpu.most_common())
    peaks = ", ".join(f"{name} {max(sizes) / MIB:.0f}" for name, sizes in figures.memory.items())
    print(
        f"\n{size:,} people: {figures.counts}; inboxes by their number of messages: {dict(figures.inboxes)}"
    )
    print(f"  {figures.seconds:.0f} s, with {figures.freezing:.1f} to freeze and {restarts} to restart")
    print(f"  {figures.rate:,.0f} a second between the restarts")
    print(f"  CPU, µs a member: {sum(figures.cpu.values()) / size * 1e6:.0f} ({shares})")
    print(f"  actors' peak memory, MiB: {peaks}")
    print(
        f"  Redis: {figures.redis_before / MIB:,.0f} MiB before, at most {figures.redis_peak / MIB:,.0f} of "
        f"{figures.redis_limit / MIB:,.0f}; "
        f"{(figures.redis_peak - figures.redis_before) / size:,.0f} bytes a member"
    )
    print(
        f"  {len(calm)} critical messages: median {statistics.median(calm):.2f} s, "
        f"slowest {max(calm):.2f} s; "
        f"across a restart {max(figures.critical_seconds(in_outage=True), default=0):.1f} s"
    )


def judge(small: Figures, large: Figures) -> bool:
    seconds, ratio = large.seconds * 1_000_000 / large.size, large.rate / small.rate
    growth = max(max(sizes) / max(small.memory[name]) for name, sizes in large.memory.items())
    slowest = max(large.critical_seconds(in_outage=False))
    targets = {
        "each reached once": small.is_exact and large.is_exact,
        f"{seconds:.0f} s a million, under {MOST_SECONDS_A_MILLION}": seconds < MOST_SECONDS_A_MILLION,
        f"{ratio:.2f} of the smallest run's rate, at least {LEAST_RATIO}": ratio >= LEAST_RATIO,
        f"{growth:.2f} of its actor memory, at most {MOST_GROWTH}": growth <= MOST_GROWTH,
        f"critical in {slowest:.2f} s, under {SLOWEST_CRITICAL:g}": slowest < SLOWEST_CRITICAL,
    }
    print("", *(f"{'met' if is_met else 'MISSED':8}{name}" for name, is_met in targets.items()), sep="\n")
    return all(targets.values())


async def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--kill-redis", action="store_true", help="kill it together with the actors")
    arguments, runs = parser.parse_args(), []
    for name in ("REACH_REDIS_URL", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    for size in sorted(arguments.sizes):
        with scratch() as folder:
            runs.append(await measure(size, folder, kills_redis=arguments.kill_redis))
        show(runs[-1])
    return judge(runs[0], runs[-1])


if __name__ == "__main__":
    sys.exit(0 if uvloop.run(main()) else 1)
