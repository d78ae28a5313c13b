"""The closed loop that drives every system alike, and checks every answer."""

import asyncio
import itertools
import os
import random
import re
import signal
import socket
import statistics
import string
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from reach_fabric.fabric.store.server import ask_once

FAN_OUT = 8
WARM_UP = 0.5

Payload = dict[str, Any]
Call = Callable[[int, Payload], Awaitable[Any]]
"""Takes the caller's number and a payload."""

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


@contextmanager
def process_group(command: list[str], environment: dict[str, str] | None = None) -> Iterator[None]:
    with subprocess.Popen(command, env=os.environ | (environment or {}), start_new_session=True) as leader:
        try:
            yield
        finally:
            os.killpg(leader.pid, signal.SIGKILL)


async def empty(redis_url: str) -> None:
    """Start a run with no data, and with no log left by the last run for Redis to rewrite."""
    await ask_once(redis_url, "FLUSHALL", "ASYNC")
    await ask_once(redis_url, "BGREWRITEAOF")
    busy = re.compile(rb"(aof_rewrite_in_progress|lazyfree_pending_objects):[1-9]")
    while busy.search(await ask_once(redis_url, "INFO")):
        await asyncio.sleep(0.05)


@dataclass(frozen=True)
class Figures:
    rate: float
    median_ms: float
    p99_ms: float


async def drive(call: Call, callers: int, seconds: float) -> Figures:
    numbers, durations = itertools.count(), []
    start = time.perf_counter() + WARM_UP
    end = start + seconds

    async def caller(own_number: int) -> None:
        while (began := time.perf_counter()) < end:
            sent = payload(next(numbers))
            if await call(own_number, sent) != sent:
                raise AssertionError("a wrong answer came back")
            if start <= (ended := time.perf_counter()) < end:
                durations.append((ended - began) * 1000)

    await asyncio.gather(*map(caller, range(callers)))
    percentiles = statistics.quantiles(durations, n=100)
    return Figures(len(durations) / seconds, percentiles[49], percentiles[98])
