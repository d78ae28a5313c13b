"""`reach drill`: its progress and its report."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from reach_fabric.app import App
from reach_fabric.cli.common import INTERRUPTED
from reach_fabric.cli.loading import load_app
from reach_fabric.cli.output import err, out, print_json
from reach_fabric.drill import workload
from reach_fabric.drill.audit import Finding, Findings
from reach_fabric.drill.ground import own_environment
from reach_fabric.drill.load import Load, load_for, read_samples
from reach_fabric.drill.memory import SHORTEST_JUDGED, Memory
from reach_fabric.drill.run import Orders, Recovery, Report, Seconds, drill
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.wording import clip, inert

_SHOWN_EXAMPLES, _SHOWN_SAMPLES = 3, 8
_VERDICTS = {True: "levels off", False: "GROWS", None: f"too short to tell (under {SHORTEST_JUDGED} s)"}


async def run_drill(
    reference: str | None,
    given: Sequence[str],
    file: Path | None,
    orders: Orders,
    verbose: bool,
    as_json: bool,
) -> int:
    with own_environment(), redirect_stdout(sys.stderr):
        app, load = _subject(reference, given, file)
    err.print(f"Drilling {app.name} with seed {orders.seed}, on a private Redis and Ray...", style="dim")
    try:
        with _cancelled_by_signals():
            report = await _with_progress(app, load, orders, verbose)
    except asyncio.CancelledError:
        return INTERRUPTED
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    return 0 if report.passed else 1


def _subject(reference: str | None, given: Sequence[str], file: Path | None) -> tuple[App, Load]:
    if reference is None:
        if given or file:
            raise ConfigError("samples are for your own app: name it, as in `reach drill module:app`")
        return workload.app, workload.load
    app = load_app(reference)
    load = load_for(app.agents, read_samples(app.agents, given, file))
    err.print(
        "Your handlers really run, some more than once, with their own side effects and costs. "
        "Only channels are captured.",
        style="yellow",
    )
    return app, load


@contextmanager
def _cancelled_by_signals() -> Iterator[None]:
    """Only once, so that a second Ctrl-C does not cut the cleaning up short."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

    def cancel() -> None:
        if task and not task.cancelling():
            task.cancel()

    for number in numbers:
        loop.add_signal_handler(number, cancel)
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


async def _with_progress(app: App, load: Load, orders: Orders, verbose: bool) -> Report:
    console = Console(file=sys.stderr, highlight=False)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    tasks_bar, faults_bar = (
        bars.add_task("tasks", total=orders.tasks),
        bars.add_task("faults", total=orders.faults),
    )
    tenths_told = 0

    def show(sent: int, faults: int) -> None:
        nonlocal tenths_told
        sent = min(sent, orders.tasks)
        bars.update(tasks_bar, completed=sent)
        bars.update(faults_bar, completed=faults)
        if bars.disable and sent * 10 // orders.tasks > tenths_told:
            tenths_told = sent * 10 // orders.tasks
            console.print(f"{sent:,} of {orders.tasks:,} tasks, {faults} of {orders.faults} faults")

    with bars, Path(os.devnull).open("w") as nowhere:
        logs = sys.stderr if verbose else nowhere
        with redirect_stdout(logs), redirect_stderr(logs):
            return await drill(app, load, orders, show)


def _print_report(report: Report) -> None:
    size = f"{report.audit.tasks:,} tasks and {report.faults} faults"
    out.print(f"\n{size} in {report.seconds:.0f} s, seed {report.seed}\n", style="bold")
    _print_findings(report.audit)
    if report.recovery:
        _print_recovery(report.recovery)
    _print_memory(report.memory)
    if report.gave_up and not report.passed:
        out.print(f"\nGave up: {inert(report.gave_up)}. For slow handlers, raise --patience.", style="yellow")
    if report.passed:
        out.print("\nPassed: none lost, none committed twice, none out of order.", style="bold green")
    else:
        out.print("\nFAILED", style="bold red")


def _print_findings(found: Findings) -> None:
    def line(name: str, count: int, note: str = "") -> None:
        out.print(f"{name:14}{count:>9,}  {note}".rstrip())

    def finding(name: str, finding: Finding) -> None:
        line(name, finding.count)
        for example in finding.examples[:_SHOWN_EXAMPLES]:
            out.print(
                inert(f"  {example.task} at {example.address}: {clip(example.detail, 200)}"), style="dim"
            )

    finding("lost", found.lost)
    finding("repeated", found.repeated)
    finding("out of order", found.out_of_order)
    out.print()
    finding("failed", found.failed)
    if found.cancelled:
        line("cancelled", found.cancelled)
    if found.unfinished:
        line("unfinished", found.unfinished, "they still wait for a timer or a message, or began at the end")
    line("reruns", found.reruns, f"handlers run at least once; {found.raised:,} runs raised")
    line("resends", found.resends, f"so do sends, of which there were {found.sends:,}")
    line("late outcomes", found.late_outcomes, "from actors that had lost their lease, for the fence to stop")


def _table(*headings: str) -> Table:
    table = Table(headings[0], box=None, pad_edge=False)
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    return table


def _print_recovery(recovery: dict[str, Recovery]) -> None:
    def times(seconds: Seconds | None) -> str:
        return f"{seconds.median:.1f} / {seconds.worst:.1f} s" if seconds else "-"

    table = _table("Time to recover, median / worst", "faults", "work caught up", "actors back")
    for kind, row in recovery.items():
        table.add_row(kind, str(row.faults), times(row.work_caught_up), times(row.actors_back))
    out.print()
    out.print(table)


def _mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def _print_memory(memory: Memory) -> None:
    table, last = _table("Memory", "tasks", "Redis", "actors"), len(memory.samples) - 1
    places = {round(last * turn / (_SHOWN_SAMPLES - 1)) for turn in range(_SHOWN_SAMPLES)}
    for sample in (sample for place, sample in enumerate(memory.samples) if place in places):
        table.add_row(f"{sample.seconds:.0f} s", f"{sample.tasks:,}", _mib(sample.redis), _mib(sample.actors))
    out.print()
    out.print(table)
    left = memory.redis_after_trimming
    trimmed = f"; {_mib(left)} once all finished trees are trimmed" if left else ""
    out.print(f"Redis: {_VERDICTS[memory.redis_levels_off]}{trimmed}")
    out.print(f"Actors: {_VERDICTS[memory.actors_level_off]}")
