"""Finding and running the processes that a test starts."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from reach_fabric.fabric.store.server import ask_once

REACH = str(Path(sys.executable).with_name("reach"))


async def pids_of(fabric, address):
    return [
        host.pid
        for queue in (await fabric.overview()).queues
        if queue.address == address
        for host in queue.hosts
    ]


async def redis_pid(fabric):
    return int((await ask_once(fabric.redis_url, "INFO", "server")).split(b"process_id:")[1].split()[0])


def kill(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


@asynccontextmanager
async def started(*command, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*map(str, command), **pipes, **options)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def finished(*command, stdin="", **options):
    """The exit code, the output and the error output."""
    async with started(*command, **options) as process:
        out, err = await process.communicate(stdin.encode())
        return process.returncode, out.decode(), err.decode()
