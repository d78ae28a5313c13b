"""Asks over HTTP, with and without streams whose readers have stopped reading."""

import asyncio
import socket
import statistics
from contextlib import ExitStack
from itertools import pairwise

import psutil

from benchmarks import reach_system
from benchmarks.load import drive
from benchmarks.results import Effort, judged, note, verdict

READERS, EVENTS, EVENT_SIZE = 50, 4000, 10_000
LEAST_RATIO, MOST_MIB_A_READER = 0.8, 4


def _stalled(served: reach_system.Served, task_id: str) -> socket.socket:
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    reader.connect(("127.0.0.1", served.port))
    headers = f"host: bench\r\nauthorization: Bearer {served.token}"
    reader.sendall(f"GET /v1/tasks/{task_id}/events HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    if not reader.recv(100).startswith(b"HTTP/1.1 200"):
        raise AssertionError("a stream was refused")
    return reader


def _listener(port: int) -> psutil.Process:
    (pid,) = {c.pid for c in psutil.net_connections("tcp4") if c.status == "LISTEN" and c.laddr.port == port}
    return psutil.Process(pid)


async def _until_idle(process: psutil.Process) -> None:
    """Streams run at full speed until the kernel's buffers are full."""
    while await asyncio.to_thread(process.cpu_percent, 0.3) > 5:
        pass


async def measure(effort: Effort) -> None:
    seconds = effort.seconds / 2
    async with reach_system.served(None) as served:
        task = await served.fabric.submit("flood", [EVENTS, EVENT_SIZE])
        await task.result()
        gateway, alone, beside, memory = _listener(served.port), [], [], []
        alone.append(await drive(served.ask, 256, seconds))
        memory.append(gateway.memory_info().rss)
        for _ in range(effort.rounds):
            with ExitStack() as readers:
                for _ in range(READERS):
                    readers.enter_context(_stalled(served, task.id))
                await _until_idle(gateway)
                beside.append(await drive(served.ask, 256, seconds))
                memory.append(gateway.memory_info().rss)
            alone.append(await drive(served.ask, 256, seconds))
    table = f"Beside {READERS} readers stalled in {EVENTS * EVENT_SIZE / 1e6:g} MB of events"
    rates = [statistics.median(run.rate for run in runs) for runs in (alone, beside)]
    # Against the runs on both sides, since the rate drifts as Redis fills and the archiver starts.
    ratios = [2 * run.rate / (a.rate + b.rate) for run, (a, b) in zip(beside, pairwise(alone), strict=True)]
    note(
        table,
        "Asks over HTTP, per second",
        {"Alone": rates[0], "Beside them": rates[1], **judged(ratios, LEAST_RATIO)},
    )
    held = (max(memory) - memory[0]) / READERS / 2**20
    note(
        table,
        "The gateway's MiB a reader",
        {"Beside them": held, **verdict(held, MOST_MIB_A_READER, at_most=True)},
    )
