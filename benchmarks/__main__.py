"""Runs the benchmarks. Exits with 1 if a target is missed."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks import notify, slow_readers, waiting
from benchmarks.compare import WORKLOADS, Comparison
from reach_fabric.actors.private_redis import private_redis
from reach_fabric.fabric.store.server import ask_once


async def main() -> bool:
    names = [*WORKLOADS, "notify", "slow readers", "waiting"]
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=names, help=f"any of: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--waiting", type=int, default=100_000, help="how many tasks wait")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(unknown)}")

    os.environ.pop("REACH_REDIS_URL", None)
    # Not under /tmp, which may be in memory, where a disk sync costs nothing.
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as folder:
        async with private_redis(Path(folder).absolute()) as redis:
            version = (
                (await ask_once(redis.url, "INFO", "server")).split(b"redis_version:")[1].split()[0].decode()
            )
            print(f"{os.cpu_count()} cores, Python {platform.python_version()}, Redis {version}")
            met = True
            if workloads := [WORKLOADS[name] for name in arguments.workloads if name in WORKLOADS]:
                comparison = Comparison(redis.url, workloads, arguments.seconds)
                for number in range(arguments.rounds):
                    print(f"round {number + 1} of {arguments.rounds}", flush=True)
                    await comparison.run_round()
                met = comparison.report()
            if "notify" in arguments.workloads:
                met &= await notify.measure(redis.url, Path(folder), arguments.seconds, arguments.rounds)
            if "slow readers" in arguments.workloads:
                met &= await slow_readers.measure(redis.url, arguments.seconds, arguments.rounds)
            if "waiting" in arguments.workloads:
                met &= await waiting.measure(
                    Path(folder), arguments.waiting, arguments.seconds, arguments.rounds
                )
            return met


if __name__ == "__main__":
    sys.exit(0 if uvloop.run(main()) else 1)
