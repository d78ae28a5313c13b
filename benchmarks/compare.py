"""Each workload on Reach Fabric and on its peers, in alternating rounds."""

import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TypeVar
from unittest import mock

from benchmarks import reach_system, restate_system, taskiq_system
from benchmarks.load import Figures, drive, empty

T = TypeVar("T")

TRIAL_SECONDS = 1.5
PEERS = "taskiq", "Restate"


@dataclass(frozen=True)
class Workload:
    name: str
    call: str
    callers: int
    peer: str
    """The peers run with no keys and no tracing, so several workloads are held against one of their runs."""
    target: float
    traced: bool = False
    over_http: bool = False

    @property
    def peers(self) -> tuple[str, ...]:
        """The target is a ratio to the fastest. taskiq has no HTTP API."""
        return ("Restate",) if self.over_http else PEERS

    @property
    def is_latency(self) -> bool:
        return self.callers == 1

    def figure(self, figures: Figures) -> float:
        return figures.median_ms if self.is_latency else figures.rate

    def ranked(self, runs: Mapping[T, Figures]) -> list[T]:
        """The best first."""
        return sorted(runs, key=lambda run: self.figure(runs[run]), reverse=not self.is_latency)


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("ask", "ask", 256, "ask", 5),
        Workload("keyed ask", "keyed ask", 256, "ask", 5),
        Workload("tree", "tree", 32, "tree", 5),
        Workload("keyed tree", "keyed tree", 32, "tree", 5),
        Workload("latency", "ask", 1, "latency", 0.75),
        Workload("traced ask", "ask", 256, "ask", 2, traced=True),
        Workload("http ask", "ask", 256, "ask", 2, over_http=True),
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
        self._peer: dict[tuple[str, str], list[Figures]] = defaultdict(list)
        self._partitions: dict[str, int] = {}
        self._polls: dict[str, list[float]] = {}

    async def run_round(self) -> None:
        """The machine's speed drifts, so each run of the peer is followed by those held against it."""
        for peer in dict.fromkeys(workload.peer for workload in self._workloads):
            held = [workload for workload in self._workloads if workload.peer == peer]
            await self._run_restate(WORKLOADS[peer])
            if any("taskiq" in workload.peers for workload in held):
                await self._run_taskiq(WORKLOADS[peer])
            for workload in held:
                await self._run_reach(workload)

    async def _run_reach(self, workload: Workload) -> None:
        await empty(self._url)
        system = reach_system.calls_over_http if workload.over_http else reach_system.calls
        with _tracing() if workload.traced else nullcontext():
            async with system(self._url) as calls:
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
        self._peer["taskiq", name].append(next(iter(runs.values())))

    async def _run_restate(self, workload: Workload) -> None:
        """The first round tries each number of partitions, and later ones use the best."""
        name, runs = workload.name, {}
        for partitions in [self._partitions[name]] if name in self._partitions else restate_system.PARTITIONS:
            async with restate_system.calls(partitions) as calls:
                runs[partitions] = await drive(calls[workload.call], workload.callers, self._seconds)
        self._partitions[name] = workload.ranked(runs)[0]
        self._peer["Restate", name].append(runs[self._partitions[name]])

    async def _taskiq_by_poll(
        self, workload: Workload, polls: Sequence[float], seconds: float
    ) -> dict[float, Figures]:
        """The best first."""
        await empty(self._url)
        async with taskiq_system.calls(self._url) as call:
            runs = {poll: await drive(call(workload.name, poll), workload.callers, seconds) for poll in polls}
        return {poll: runs[poll] for poll in workload.ranked(runs)}

    def report(self) -> bool:
        """Print the medians over the rounds. Returns whether every target was met."""
        print(f"\n{'workload':16}{'reach':>10}{'taskiq':>10}{'Restate':>10}{'ratio':>8}  {'rounds':18}target")
        all_met = True
        for workload in self._workloads:
            ours = self._ours[workload.name]
            peers = [self._peer[peer, workload.peer] if peer in workload.peers else [] for peer in PEERS]
            rounds = zip(*filter(None, peers), strict=True)
            fastest = [(min if workload.is_latency else max)(map(workload.figure, runs)) for runs in rounds]
            ratios = [workload.figure(run) / best for run, best in zip(ours, fastest, strict=True)]
            ratio = statistics.median(ratios)
            met = ratio <= workload.target if workload.is_latency else ratio >= workload.target
            all_met &= met
            unit, form = ("ms", "10.2f") if workload.is_latency else ("/s", "10,.0f")
            medians = "".join(
                format(statistics.median(map(workload.figure, runs)), form) if runs else " " * 10
                for runs in (ours, *peers)
            )
            bound = (
                f"{'<=' if workload.is_latency else '>='} {workload.target:g} {'met' if met else 'MISSED'}"
            )
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{workload.name + ' ' + unit:16}{medians}{ratio:8.2f}  {spread:18}{bound}")
            if workload.is_latency:
                tails = "".join(
                    f"{statistics.median(f.p99_ms for f in runs):10.2f}" for runs in (ours, *peers)
                )
                print(f"{'  p99 ms':16}{tails}")
        print("taskiq's polling intervals, in seconds:", self._polls)
        print("Restate's partitions:", self._partitions)
        return all_met
