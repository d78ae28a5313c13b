"""Where one Redis primary tops out: `python -m benchmarks.ceiling`.

One process posts, takes and commits tasks with no handler and no validation, so that Redis is what limits it.
"""

import asyncio
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import uvloop

from benchmarks.load import WARM_UP, scratch
from benchmarks.reach_system import app
from reach_fabric.actors.private_redis import private_redis
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.records import Claim
from reach_fabric.fabric.telemetry.tracing import Tracing
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.health import Heartbeat
from reach_fabric.protocols.identity import random_id
from reach_fabric.protocols.outcomes import Outcome

SECONDS, IN_FLIGHT, SIZES = 6, 1024, (100, 1000, 10_000, 100_000)


async def measure(folder: Path, size: int) -> None:
    body, ended, refusals = json.dumps("x" * size), [0], []

    def post() -> None:
        session.store.post(Envelope("dispatch", random_id(), "echo", body), True, checked)

    def on_claim(claim: Claim) -> None:
        task = claim.envelope
        session.store.commit(task.id, task.run, Outcome("done", Envelope("result", body=task.body)), checked)

    def on_ended(_: Envelope) -> None:
        ended[0] += 1
        post()

    def checked(verdict: object) -> None:
        if isinstance(verdict, dict):
            refusals.append(verdict)

    async with private_redis(folder) as redis:
        host = SimpleNamespace(on_claim=on_claim, on_ended=on_ended)
        session, plan = Session(redis.url, app.name, Tracing(read_environment=False), host), app.plan()
        await session.open(plan.settings)
        await plan.register(session)
        await session.store.join(Heartbeat("echo", "bare", "here", os.getpid(), IN_FLIGHT), IN_FLIGHT)
        for _ in range(min(IN_FLIGHT, 10**7 // size)):
            post()
        await asyncio.sleep(WARM_UP)
        server = psutil.Process(redis.process.pid)
        server.cpu_percent()
        before, began = ended[0], time.perf_counter()
        await asyncio.sleep(SECONDS)
        rate, busy = (ended[0] - before) / (time.perf_counter() - began), server.cpu_percent()
        kept = await session.store.overview()
        await session.close()
    assert not refusals, refusals[0]
    each = kept.memory_used / kept.finished
    print(f"{size:>7,} B: {rate:>7,.0f} tasks/s, Redis {busy:.0f}% busy, {each:,.0f} B kept for each")


if __name__ == "__main__":
    for size in SIZES:
        with scratch() as folder:
            uvloop.run(measure(folder, size))
