"""Runs each group of benchmarks in a process of its own. Exits with 1 if a row fails or misses its target."""

import argparse
import json
import os
import pkgutil
import platform
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import uvloop

from benchmarks import page
from benchmarks.load import scratch
from benchmarks.results import FAILED, MISSED, NOTES, Effort, tables_in
from reach_fabric.actors.private_redis import find_server

# What each group runs, and the seconds after which it counts as hung. `module:function` notes its figures in
# tables. A bare module is a program, whose output is kept as it is, and whose arguments are sizes.
GROUPS: dict[str, tuple[Any, ...]] = {
    "peers": ("compare:measure", 480),
    "notify": ("notify:measure", 150),
    "features": ("features:measure", 300),
    "growth": ("growth:measure_shapes", 120),
    "backlog": ("growth:measure_backlog", 120),
    "keys": ("growth:measure_keys", 240),
    "waiting": ("waiting:measure", 150),
    "readers": ("slow_readers:measure", 90),
    "a2a": ("a2a:measure", 90),
    "mcp": ("mcp:measure", 90),
    "channels": ("channels:measure", 180),
    "idle": ("idle:measure", 150),
    "import": ("directory", 180, 1_000_000, 100_000),
    "reports": ("reports", 240, 10_000_000),
    "campaign": ("campaign", 900, 100_000, 1_000_000),
    "history": ("history", 240, 200_000),
    "ceiling": ("ceiling", 90),
    "learning": ("learning", 900),
}
ONLY_BY_NAME = "history", "ceiling", "learning"
"""They time a part and not the product, or do not depend on the machine."""
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def _machine() -> str:
    redis = subprocess.check_output([find_server(), "--version"], text=True).split("v=")[1].split()[0]
    cores, memory = os.cpu_count(), psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} on {platform.machine()}"
    return f"{cores} cores, {memory:.0f} GiB, {system}, Python {platform.python_version()}, Redis {redis}"


def _run(name: str, effort: Effort) -> dict[str, Any]:
    (what, patience, *sizes), began = GROUPS[name], time.monotonic()
    is_program = ":" not in what
    command = [f"benchmarks.{what}", *(str(effort.of(size)) for size in sizes)]
    if not is_program:
        command = ["benchmarks", name, "--here", *(f"--{key}={value}" for key, value in vars(effort).items())]
    # With the user's own settings, the benchmark could run against their Redis, Ray or collector.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("REACH_", "RAY_ADDRESS", "OTEL_"))}
    with scratch() as folder, (folder / "output").open("w+") as output:
        (notes := folder / "notes").touch()
        child = psutil.Popen(
            [sys.executable, "-u", "-m", *command],
            env=inherited | _NO_TELEMETRY | {NOTES: str(notes), "BENCH_DIR": str(folder)},
            stdout=output if is_program else None,
        )
        try:
            status = child.wait(patience * max(1, effort.scale, effort.seconds * effort.rounds / 7.5))
            fault = f"it ended with status {status}" if status else ""
        except psutil.TimeoutExpired:
            fault = "it hung"
        finally:
            for process in (child, *child.children(recursive=True)) if child.is_running() else ():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            child.wait()
        tables, text = tables_in(notes), (folder / "output").read_text().strip()
    if fault:
        tables.setdefault("Faults", {})[name] = {"Fault": f"{FAILED}: {fault}"}
    seconds = round(time.monotonic() - began)
    print(*filter(None, (text, fault, f"{name} took {seconds} s")), sep="\n", flush=True)
    return {"machine": _machine(), "effort": vars(effort), "seconds": seconds, "tables": tables, "text": text}


def main() -> bool:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    usual = [name for name in GROUPS if name not in ONLY_BY_NAME]
    parser.add_argument("groups", nargs="*", default=usual, help=f"any of: {', '.join(GROUPS)}")
    parser.add_argument("--skip", nargs="+", default=[], metavar="GROUP")
    parser.add_argument("--seconds", type=float, default=2.5, help="of a run that has a target")
    parser.add_argument("--rounds", type=int, default=3, help="of the runs that have a target")
    parser.add_argument("--scale", type=float, default=1, help="of the keys, tasks and people stored")
    parser.add_argument("--rows", default="", metavar="TEXT", help="only such features and channels")
    parser.add_argument("--results", type=Path, default=page.RESULTS, metavar="FILE")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := {*given.groups, *given.skip} - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    effort = Effort(given.seconds, given.rounds, given.scale, given.rows)
    if given.here:
        uvloop.run(pkgutil.resolve_name(f"benchmarks.{GROUPS[given.groups[0]][0]}")(effort))
        return True

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    found = {}
    for name in (name for name in given.groups if name not in given.skip):
        print(f"\n{name}", flush=True)
        found[name] = _run(name, effort)
        merged = (json.loads(given.results.read_text()) if given.results.exists() else {}) | found
        given.results.write_text(json.dumps({key: merged[key] for key in GROUPS if key in merged}, indent=1))
    print(f"\n{(tables := page.markdown(found))}\nThe results are in {given.results}")
    return MISSED not in tables and FAILED not in tables


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
