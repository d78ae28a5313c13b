"""Asks, trees and latency on Reach Fabric and on its peers, in alternating rounds."""

import asyncio
import itertools
import json
import os
import statistics
import sys
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchmarks import reach_system, restate_system, taskiq_system
from benchmarks.load import SHAPES, Call, Figures, drive, empty, scratch, sink
from benchmarks.page import OURS, PEERS_TABLE
from benchmarks.results import Effort, guarded, judged, note
from reach_fabric.actors.private_redis import private_redis

_PEERS_PYTHON = os.getenv("BENCH_PEERS", str(Path(sys.prefix, "peers"))) + "/bin/python"
UNRANKED = {"Celery": _PEERS_PYTHON, "AutoGen": _PEERS_PYTHON, "Ray": sys.executable}
"""The peers that no target names, and the Python that has each."""


@dataclass(frozen=True)
class Workload:
    name: str
    shape: str
    """The peers run with no keys and no tracing, so several workloads are held against one of their runs."""
    target: float
    keyed: bool = False
    setup: str = "plain"

    @property
    def peers(self) -> tuple[str, ...]:
        """The target is a ratio to the fastest. taskiq has no HTTP API."""
        return ("Restate",) if self.setup == "http" else ("taskiq", "Restate")


WORKLOADS = [
    Workload("ask, per second", "ask", 5),
    Workload("ask with keys", "ask", 5, keyed=True),
    Workload("ask with every task traced", "ask", 2, setup="traced"),
    Workload("ask over HTTP", "ask", 2, setup="http"),
    Workload("latency, median ms", "latency", 0.75),
    Workload("tree, per second", "tree", 5),
    Workload("tree with keys", "tree", 5, keyed=True),
]


def _figure(shape: str, figures: Figures) -> float:
    return figures.median_ms if shape == "latency" else figures.rate


def _slowness(shape: str, figures: Figures) -> float:
    return figures.median_ms if shape == "latency" else -figures.rate


class Comparison:
    def __init__(self, redis_url: str, effort: Effort) -> None:
        self._url, self._effort = redis_url, effort
        self._runs: dict[tuple[str, str], dict[int, Figures]] = defaultdict(dict)
        """By system and shape, or for ours by workload, and then by round."""
        self._polls: dict[str, float] = {}
        self._partitions: dict[str, int] = {}

    async def tune(self) -> None:
        """Each peer with a setting that matters tries its values, and keeps the best for each shape."""
        trials: dict[tuple[str, str], dict[float, float]] = defaultdict(dict)

        async def attempt(peer: str, shape: str, value: float, call: Call) -> None:
            figures = await drive(call, SHAPES[shape][1], self._effort.brief, warm_up=0.2)
            trials[peer, shape][value] = _slowness(shape, figures)

        async with guarded("Tuning taskiq", 120), taskiq_system.calls(self._url) as call:
            for shape, (name, callers) in SHAPES.items():
                for poll in taskiq_system.POLLS[callers]:
                    await attempt("taskiq", shape, poll, call(name, poll))
        for partitions in restate_system.PARTITIONS:
            async with guarded("Tuning Restate", 60), restate_system.calls(partitions) as calls:
                for shape, (name, _) in SHAPES.items():
                    await attempt("Restate", shape, partitions, calls[name])
        for (peer, shape), slowness in trials.items():
            best = min(slowness, key=slowness.__getitem__)
            (self._polls if peer == "taskiq" else self._partitions)[shape] = best
            setting = "taskiq's polling interval, seconds" if peer == "taskiq" else "Restate's partitions"
            note("The peers' best settings", setting, {shape: best})

    async def run_round(self, number: int) -> None:
        """The machine's speed drifts, so each run of the peers is followed by those held against it."""
        for shapes in (["ask"], ["latency", "tree"]):
            patience = 60 + 6 * self._effort.seconds
            async with guarded(f"Restate, {shapes[-1]}", patience):
                await self._run_restate(shapes, number)
            async with guarded(f"taskiq, {shapes[-1]}", patience):
                await self._run_taskiq(shapes, number)
            held = (workload for workload in WORKLOADS if workload.shape in shapes)
            for setup, workloads in itertools.groupby(held, lambda workload: workload.setup):
                async with guarded(f"{OURS}, {setup} {shapes[-1]}", patience):
                    await self._run_reach(setup, list(workloads), number)
        self._note()

    async def _drive(self, call: Call, shape: str) -> Figures:
        return await drive(call, SHAPES[shape][1], self._effort.seconds)

    async def _run_reach(self, setup: str, workloads: list[Workload], number: int) -> None:
        await empty(self._url)
        with ExitStack() as stack:
            if setup == "traced":
                endpoint = f"http://{stack.enter_context(sink('otlp_sink'))}"
                stack.enter_context(mock.patch.dict(os.environ, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint))
            system = reach_system.calls_over_http if setup == "http" else reach_system.calls
            async with system(self._url) as calls:
                for workload in workloads:
                    call = calls["keyed " * workload.keyed + SHAPES[workload.shape][0]]
                    self._runs[OURS, workload.name][number] = await self._drive(call, workload.shape)

    async def _run_taskiq(self, shapes: list[str], number: int) -> None:
        await empty(self._url)
        async with taskiq_system.calls(self._url) as call:
            for shape in shapes:
                polling = call(SHAPES[shape][0], self._polls[shape])
                self._runs["taskiq", shape][number] = await self._drive(polling, shape)

    async def _run_restate(self, shapes: list[str], number: int) -> None:
        for partitions, alike in itertools.groupby(shapes, self._partitions.__getitem__):
            async with restate_system.calls(partitions) as calls:
                for shape in alike:
                    self._runs["Restate", shape][number] = await self._drive(calls[SHAPES[shape][0]], shape)

    async def run_unranked(self, peer: str) -> None:
        await empty(self._url)
        arguments = "-m", "benchmarks.peer", peer.lower(), self._url, str(self._effort.seconds / 2)
        process = await asyncio.create_subprocess_exec(
            UNRANKED[peer], *arguments, stdout=asyncio.subprocess.PIPE
        )
        try:
            async for line in process.stdout:
                if line.startswith(b"["):
                    shape, figures = json.loads(line)
                    runs = [Figures(**figures), *self._runs[peer, shape].values()]
                    self._runs[peer, shape][0] = min(runs, key=lambda run: _slowness(shape, run))
            if await process.wait():
                raise RuntimeError(f"it ended with status {process.returncode}")
        finally:
            if process.returncode is None:
                process.terminate()
            self._note()

    def _note(self) -> None:
        for workload in WORKLOADS:
            shape, ours = workload.shape, self._runs[OURS, workload.name]
            unranked = UNRANKED if workload.setup == "plain" and not workload.keyed else ()
            systems = {OURS: ours} | {peer: self._runs[peer, shape] for peer in (*workload.peers, *unranked)}
            systems = {system: runs.values() for system, runs in systems.items() if runs}
            cells = {s: statistics.median(_figure(shape, run) for run in runs) for s, runs in systems.items()}
            ratios = []
            for number, run in ours.items():
                theirs = [self._runs[peer, shape].get(number) for peer in workload.peers]
                if all(theirs):
                    best = min(theirs, key=lambda run: _slowness(shape, run))
                    ratios.append(_figure(shape, run) / _figure(shape, best))
            verdict = judged(ratios, workload.target, at_most=shape == "latency") if ratios else {}
            note(PEERS_TABLE, workload.name, {**cells, **verdict})
            if shape == "latency":
                tails = {s: statistics.median(run.p99_ms for run in runs) for s, runs in systems.items()}
                note(PEERS_TABLE, "latency, 99th percentile ms", tails)


async def measure(effort: Effort) -> None:
    with scratch() as folder:
        async with private_redis(folder) as redis:
            comparison = Comparison(redis.url, effort)
            await comparison.tune()
            for number in range(effort.rounds):
                print(f" round {number + 1} of {effort.rounds}")
                await comparison.run_round(number)
            for peer in UNRANKED:
                async with guarded(peer, 45 + 5 * effort.seconds):
                    await comparison.run_unranked(peer)
