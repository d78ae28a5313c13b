"""The closed loop that drives every system alike, and checks every answer.

Peers in a virtual environment of their own import this too, so it imports nothing of Reach Fabric.
"""

import asyncio
import itertools
import os
import random
import signal
import socket
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from redis.asyncio import Redis

FAN_OUT = 8
WARM_UP = 0.5
SHAPES = {"ask": ("ask", 256), "tree": ("tree", 32), "latency": ("ask", 1)}
"""What every system runs: the call, and the number of callers."""

Payload = dict[str, Any]
Call = Callable[[int, Payload], Awaitable[Any]]
"""Takes the caller's number and a payload."""

_numbers = itertools.count()
_TEXTS = ["".join(random.Random(seed).choices(string.ascii_letters + " " * 10, k=950)) for seed in range(64)]


def payload(number: int) -> Payload:
    """About 1 KB of JSON, different for every call."""
    return {"id": number, "text": _TEXTS[number % len(_TEXTS)], "tags": ["news", "draft"], "score": 0.75}


def parts(whole: Payload) -> list[Payload]:
    return [{**whole, "part": part} for part in range(FAN_OUT)]


def merge(whole: Payload, answers: list[Payload]) -> Payload:
    if answers != parts(whole):
        raise AssertionError("a planner got wrong answers")
    return whole


def free_port() -> int:
    """Below those that the system hands out, which Ray might take before this one is bound."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


async def until_listening(port: int) -> None:
    async with asyncio.timeout(60):
        while True:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return
            await asyncio.sleep(0.1)


@contextmanager
def scratch() -> Iterator[Path]:
    """Not under /tmp, which may be in memory, where a disk sync costs nothing."""
    with tempfile.TemporaryDirectory(prefix="reach-bench-", dir=os.getenv("BENCH_DIR", "/var/tmp")) as folder:
        yield Path(folder)


@contextmanager
def process_group(command: list[str], environment: dict[str, str] | None = None) -> Iterator[None]:
    with subprocess.Popen(command, env=os.environ | (environment or {}), start_new_session=True) as leader:
        try:
            yield
        finally:
            os.killpg(leader.pid, signal.SIGKILL)


@contextmanager
def sink(module: str) -> Iterator[str]:
    """Runs a server that prints its port, and gives its address."""
    with subprocess.Popen([sys.executable, "-m", f"benchmarks.{module}"], stdout=subprocess.PIPE) as server:
        try:
            yield f"127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


async def empty(redis_url: str) -> None:
    """Start a run with no data, and with no log left by the last run for Redis to rewrite."""
    async with Redis.from_url(redis_url) as redis:

        async def until_calm() -> None:
            while any(map((await redis.info()).get, ("aof_rewrite_in_progress", "lazyfree_pending_objects"))):
                await asyncio.sleep(0.05)

        await redis.flushall(asynchronous=True)
        await until_calm()
        await redis.bgrewriteaof()
        await until_calm()


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def cpu_seconds() -> Counter[int]:
    """Of this process and all below it, by process id. An ended one counts under its parent."""
    used: Counter[int] = Counter()
    for process in family():
        with suppress(psutil.NoSuchProcess):
            used[process.pid] = sum(process.cpu_times()[:4])
    return used


@dataclass(frozen=True)
class Figures:
    rate: float
    median_ms: float
    p99_ms: float
    calls: int
    cpu: float
    """In seconds, over all processes."""


async def drive(
    call: Call,
    callers: int,
    seconds: float,
    make: Callable[[int], Payload] = payload,
    warm_up: float = WARM_UP,
) -> Figures:
    """Every caller makes at least one call, and the clock runs until the last has its answer."""

    async def caller(own_number: int, end: float) -> list[float]:
        durations: list[float] = []
        while not durations or time.perf_counter() < end:
            sent, began = make(next(_numbers)), time.perf_counter()
            answer = await call(own_number, sent)
            durations.append((time.perf_counter() - began) * 1000)
            if answer != sent:
                raise AssertionError("a wrong answer came back")
        return durations

    async def run(length: float) -> list[float]:
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(caller(n, time.perf_counter() + length)) for n in range(callers)]
        return [duration for loop in loops for duration in loop.result()]

    if warm_up:
        await run(warm_up)
    used, start = cpu_seconds().total(), time.perf_counter()
    durations = await run(seconds)
    rate = len(durations) / (time.perf_counter() - start)
    cpu, p99 = cpu_seconds().total() - used, sorted(durations)[len(durations) * 99 // 100]
    return Figures(rate, statistics.median(durations), p99, len(durations), cpu)
