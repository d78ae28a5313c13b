"""Which servers are good enough, and what acceptance waits for."""

import asyncio
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from reach_fabric import App, ConfigError, Fabric, Rejected
from reach_fabric.actors.private_redis import find_server
from reach_fabric.fabric.client.connect import open_session
from reach_fabric.fabric.store.control import Control
from reach_fabric.fabric.store.records import Entry, Spec
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.fabric.store.settings import Settings
from tests.servers import closed_port
from tests.support import until


@contextmanager
def server(folder, *arguments):
    folder.mkdir(exist_ok=True)
    with closed_port() as port:
        pass
    command = [
        find_server(),
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--dir",
        folder,
        "--save",
        "",
        *arguments,
    ]
    with subprocess.Popen(
        [*command, "--repl-diskless-sync-delay", "0"], stdout=subprocess.DEVNULL
    ) as process:
        process.port, process.url = port, f"redis://127.0.0.1:{port}"
        try:
            yield process
        finally:
            process.kill()


async def info_of(process):
    try:
        return await ask_once(process.url, "INFO")
    except Rejected:
        return b""


SYNCED = ["--appendonly", "yes", "--appendfsync", "always"]


@pytest.mark.parametrize(
    ("arguments", "durability", "cause"),
    [
        ([], "strict", "neither synced writes nor a replica"),
        (["--appendonly", "yes", "--appendfsync", "everysec"], "strict", "durability: relaxed"),
        ([*SYNCED, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"], "strict", "evicts"),
        (["--maxmemory", "100mb", "--maxmemory-policy", "volatile-ttl"], "relaxed", "evicts"),
    ],
)
async def test_a_redis_that_could_lose_tasks_is_refused(tmp_path, arguments, durability, cause):
    with server(tmp_path, *arguments) as redis:
        await until(lambda: info_of(redis))
        with pytest.raises(ConfigError, match=cause):
            async with App("test", config={"durability": durability}).run(redis.url):
                pass


async def test_acceptance_waits_for_a_replica(tmp_path):
    with (
        server(tmp_path / "a") as primary,
        server(tmp_path / "b", "--replicaof", "127.0.0.1", str(primary.port)) as replica,
    ):

        async def is_replicated():
            return b"state=online" in await info_of(primary)

        await until(is_replicated)
        async with open_session(primary.url, "test", Settings()) as session:
            await Control(session.store).deploy(Settings(), [Entry("agent", Spec(1))], [])
            os.kill(replica.pid, signal.SIGSTOP)
            submitting = asyncio.ensure_future(Fabric(session).submit("agent", 1))
            assert not (await asyncio.wait([submitting], timeout=0.3))[0]
            os.kill(replica.pid, signal.SIGCONT)
            assert await ask_once(replica.url, "KEYS", f"*task:{(await submitting).id}")
