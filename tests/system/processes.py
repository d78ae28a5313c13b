"""Finding and running the processes that a test starts."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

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


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def hosts_used_by(processes):
    """Both ends of all their sockets."""
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            hosts |= {end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end}
    return {host.removeprefix("::ffff:").replace("::1", "127.0.0.1") for host in hosts}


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
