"""`reach demo`: runs the example in `reach_fabric.demo` and shows what happens."""

import asyncio
import os
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress

from reach_fabric import demo
from reach_fabric.cli.output import err, out, print_json
from reach_fabric.cli.trace import print_link, print_tree
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import Event
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.wording import clip, inert

_MOST_FILES = Limits().tasks // 4
_KNOTTIEST, _MOST_TYPED = 5, 3
_SCRIPTED = "not meant for reading"


class _Narrator:
    def __init__(self, paths: list[str], bar: Progress) -> None:
        self._bar, self._job = bar, bar.add_task("reviewing", total=len(paths))
        self._base, self._total = os.path.commonpath([str(Path(path).parent) for path in paths]), len(paths)
        self._files: dict[str, str] = {}
        self._ended = self._asked = 0
        self.killed: int | None = None

    def short(self, path: str) -> str:
        return inert(os.path.relpath(path, self._base))

    def on_event(self, event: Event) -> None:
        if event.kind == "progress" and event.data:
            self._files[event.task_id] = self.short(event.data["path"])
        file = self._files.get(event.task_id)
        if event.kind in ("result", "failure") and file:
            self._ended += 1
            self._bar.advance(self._job)
            if not out.is_terminal and self._ended % max(self._total // 5, 1) == 0:
                out.print(f"{self._ended} of {self._total} files reviewed")
        elif event.kind in ("retry", "handoff"):
            verb = "retried, since" if event.kind == "retry" else "handed"
            out.print(f"{file or 'a file just claimed'}: {verb} {inert(event.text)}", style="yellow")
        elif event.kind == "progress" and event.agent == demo.planner.name:
            out.print(f"planner: {event.text}")

    def on_kill(self, pid: int) -> None:
        self.killed = pid
        out.print(f"kill -9 {pid}: a reviewer dies", style="bold red")

    async def describe(self, path: str) -> str:
        """The person's answer: typed for the first few files if there is a terminal, else scripted."""
        self._bar.stop()
        self._asked += 1
        question = f"No agent can read {self.short(path)}. What is it?"
        if self._asked <= _MOST_TYPED and sys.stdin is not None and sys.stdin.isatty() and out.is_terminal:
            # What the console's actor prints takes a moment to show, and would cut into the prompt.
            await asyncio.sleep(0.5)
            out.print(f"{question} (Enter alone fails it) ", style="bold", end="")
            return await _typed_line()
        out.print(f"{question} Scripted answer: {_SCRIPTED}", style="bold")
        return _SCRIPTED


async def _typed_line() -> str:
    """With no thread, which would hold up Ctrl-C."""
    loop, is_ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, is_ready.set)
    try:
        await is_ready.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return clip(sys.stdin.readline().strip(), 1000)


def _print_report(findings: list[demo.Finding], narrator: _Narrator) -> None:
    kinds = Counter(finding.read_as for finding in findings)
    functions = [(function, finding.path) for finding in findings for function in finding.functions]
    out.print("\nReport", style="bold")
    out.print(
        f"{kinds['python']} Python files, {kinds['text']} read as text, "
        f"{kinds['described']} described by you, {kinds['unreadable']} unreadable"
    )
    out.print(
        f"{sum(finding.lines for finding in findings):,} lines and {len(functions):,} functions, "
        f"{sum(function.documented for function, _ in functions):,} of them documented"
    )
    for finding in [finding for finding in findings if finding.description][:_MOST_TYPED]:
        out.print(f"  {narrator.short(finding.path)}: {inert(finding.description)}")
    for function, path in sorted(functions, key=lambda found: -found[0].branches)[:_KNOTTIEST]:
        out.print(
            f"  {function.branches:3} branches  {function.name}  {narrator.short(path)}:{function.line}"
        )


async def run_demo(folder: Path | None, as_json: bool) -> int:
    paths = demo.files_in(folder.absolute()) if folder else demo.sample_files()
    if not 0 < len(paths) <= _MOST_FILES:
        raise Rejected(f"{folder} holds {len(paths):,} files; the demo takes 1 to {_MOST_FILES:,}")
    # It kills a process by its id, so everything must be its own and on this machine.
    os.environ.pop("REACH_REDIS_URL", None)
    with ExitStack() as stack:
        if as_json:
            stack.enter_context(redirect_stdout(sys.stderr))
        err.print("Starting a private Redis, a local Ray and the agents...", style="dim")
        data_dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="reach-demo-"))
        async with demo.app.run(ray_address="local", data_dir=data_dir) as fabric:
            columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
            with Progress(*columns, console=out, disable=not out.is_terminal) as bar:
                narrator = _Narrator(paths, bar)
                task = await demo.review_with_a_kill(
                    fabric, paths, narrator.on_event, narrator.on_kill, narrator.describe
                )
            findings = await task.result()
            tree = await task.tree()
            for notice in tree.children[len(paths) :]:
                await fabric.task(notice.status.id).result()
            tree, trace_url = await task.tree(), await task.trace_url()

    times_reported = Counter(finding.path for finding in findings)
    once = sum(times_reported[path] == 1 for path in paths)
    if as_json:
        count = {"files": len(paths), "findings": len(findings), "exactly_once": once}
        trace = {"trace": tree, "trace_url": trace_url}
        print_json({**count, "killed": narrator.killed, "report": findings, **trace})
    else:
        _print_report(findings, narrator)
        out.print(f"\n{once} of {len(paths)} files are in the report exactly once.", style="bold")
        out.print("\nTrace", style="bold")
        print_tree(tree)
        print_link(out, trace_url)
    return 0 if once == len(paths) == len(findings) else 1
