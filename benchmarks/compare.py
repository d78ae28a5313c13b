"""Each workload on both systems, in alternating rounds on one Redis server."""

import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from unittest import mock

from benchmarks import reach_system, taskiq_system
from benchmarks.load import Figures, drive, empty

TRIAL_SECONDS = 1.5


@dataclass(frozen=True)
class Workload:
    name: str
    call: str
    callers: int
    peer: str
    """taskiq has no keys and is not traced, so several workloads are held against one of its runs."""
    target: float
    traced: bool = False

    @property
    def is_latency(self) -> bool:
        return self.callers == 1

    def figure(self, figures: Figures) -> float:
        return figures.median_ms if self.is_latency else figures.rate


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("ask", "ask", 256, "ask", 5),
        Workload("keyed ask", "keyed ask", 256, "ask", 5),
        Workload("tree", "tree", 32, "tree", 5),
        Workload("keyed tree", "keyed tree", 32, "tree", 5),
        Workload("latency", "ask", 1, "latency", 0.75),
        Workload("traced ask", "ask", 256, "ask", 2, traced=True),
    ]
}


@contextmanager
def _tracing() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-m", "benchmarks.otlp_sink"], stdout=subprocess.PIPE) as sink:
        try:
            endpoint = f"http://127.0.0.1:{int(sink.stdout.readline())}"
            with mock.patch.dict(os.environ, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint):
                yield
        finally:
            sink.kill()


class Comparison:
    def __init__(self, redis_url: str, workloads: list[Workload], seconds: float) -> None:
        self._url, self._workloads, self._seconds = redis_url, workloads, seconds
        self._ours: dict[str, list[Figures]] = defaultdict(list)
        self._peer: dict[str, list[Figures]] = defaultdict(list)
        self._polls: dict[str, list[float]] = {}

    async def run_round(self) -> None:
        """The machine's speed drifts, so each run of the peer is followed by those held against it."""
        for peer in dict.fromkeys(workload.peer for workload in self._workloads):
            await self._run_taskiq(WORKLOADS[peer])
            for workload in self._workloads:
                if workload.peer == peer:
                    await self._run_reach(workload)

    async def _run_reach(self, workload: Workload) -> None:
        await empty(self._url)
        with _tracing() if workload.traced else nullcontext():
            async with reach_system.calls(self._url) as calls:
                self._ours[workload.name].append(
                    await drive(calls[workload.call], workload.callers, self._seconds)
                )

    async def _run_taskiq(self, workload: Workload) -> None:
        """Its best polling interval varies, so a round counts the better of the best two in a trial."""
        name = workload.name
        if name not in self._polls:
            trials = await self._taskiq_by_poll(
                workload, taskiq_system.POLLS[workload.callers], TRIAL_SECONDS
            )
            self._polls[name] = list(trials)[:2]
        runs = await self._taskiq_by_poll(workload, self._polls[name], self._seconds)
        self._peer[name].append(next(iter(runs.values())))

    async def _taskiq_by_poll(
        self, workload: Workload, polls: Sequence[float], seconds: float
    ) -> dict[float, Figures]:
        """The best first."""
        await empty(self._url)
        async with taskiq_system.calls(self._url) as call:
            runs = {poll: await drive(call(workload.name, poll), workload.callers, seconds) for poll in polls}
        ranked = sorted(runs, key=lambda poll: workload.figure(runs[poll]), reverse=not workload.is_latency)
        return {poll: runs[poll] for poll in ranked}

    def report(self) -> bool:
        """Print the medians over the rounds. Returns whether every target was met."""
        print(f"\n{'workload':16}{'reach':>10}{'taskiq':>10}{'ratio':>8}  {'rounds':18}target")
        all_met = True
        for workload in self._workloads:
            ours, peer = self._ours[workload.name], self._peer[workload.peer]
            ratios = [workload.figure(a) / workload.figure(b) for a, b in zip(ours, peer, strict=True)]
            ratio = statistics.median(ratios)
            met = ratio <= workload.target if workload.is_latency else ratio >= workload.target
            all_met &= met
            unit, form = ("ms", "10.2f") if workload.is_latency else ("/s", "10,.0f")
            medians = "".join(
                format(statistics.median(map(workload.figure, runs)), form) for runs in (ours, peer)
            )
            bound = (
                f"{'<=' if workload.is_latency else '>='} {workload.target:g} {'met' if met else 'MISSED'}"
            )
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{workload.name + ' ' + unit:16}{medians}{ratio:8.2f}  {spread:18}{bound}")
            if workload.is_latency:
                tails = "".join(f"{statistics.median(f.p99_ms for f in runs):10.2f}" for runs in (ours, peer))
                print(f"{'  p99 ms':16}{tails}")
        print("taskiq's polling intervals, in seconds:", self._polls)
        return all_met
