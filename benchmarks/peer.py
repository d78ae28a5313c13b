"""Drives one peer, in whichever Python has it: `python -m benchmarks.peer NAME REDIS_URL SECONDS`.

It prints a line of JSON for each run. A peer may do better with fewer in flight, so it gets that chance too.
"""

import asyncio
import importlib
import json
import signal
import sys
from dataclasses import asdict

import uvloop

from benchmarks.load import SHAPES, drive


async def main(peer: str, redis_url: str, seconds: str) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with importlib.import_module(f"benchmarks.{peer}_system").calls(redis_url) as calls:
        await drive(calls["tree"], 1, 0)
        for shape, (name, callers) in SHAPES.items():
            for count in {callers, max(callers // 8, 1)}:
                figures = await drive(calls[name], count, float(seconds), warm_up=0.3)
                print(json.dumps([shape, asdict(figures)]), flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
