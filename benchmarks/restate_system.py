"""Restate's server, its workers on granian over HTTP/2, and calls through its ingress."""

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp

from benchmarks.load import Call, free_port, payload, process_group, scratch
from benchmarks.over_http import Post, poster

PARTITIONS = 1, 4, 24
"""The numbers to try, of which the last is its default. The best one is used."""


def _program() -> str:
    path = os.pathsep.join([str(Path(sys.prefix, "tools", "bin")), os.environ["PATH"]])
    if program := shutil.which("restate-server", path=path):
        return program
    raise FileNotFoundError("Restate is not installed: run `make bench`")


async def _once_up(post: Post, url: str, body: object) -> None:
    async with asyncio.timeout(120):
        while True:
            with suppress(aiohttp.ClientError):
                await post(url, body)
                return
            await asyncio.sleep(0.2)


@asynccontextmanager
async def calls(partitions: int) -> AsyncIterator[dict[str, Call]]:
    ingress, admin, node = (f"127.0.0.1:{free_port()}" for _ in range(3))
    settings = {
        "DISABLE_TELEMETRY": "true",
        "LISTEN_MODE": "tcp",
        "ADVERTISED_HOST": "127.0.0.1",
        "BIND_ADDRESS": node,
        "INGRESS__BIND_ADDRESS": ingress,
        "ADMIN__BIND_ADDRESS": admin,
        "DEFAULT_NUM_PARTITIONS": str(partitions),
        "LOG_FILTER": "error",
    }
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(scratch())
        environment = {f"RESTATE_{name}": value for name, value in settings.items()}
        stack.enter_context(process_group([_program(), "--no-logo", "--base-dir", str(folder)], environment))
        post = await stack.enter_async_context(poster())
        for service in ("echo", "planner"):
            port = free_port()
            command = [
                sys.executable,
                "-m",
                "granian",
                f"benchmarks.restate_services:{service}_app",
                f"--port={port}",
            ]
            command += ["--interface=asginl", "--http=2", "--loop=uvloop", "--no-ws", "--log-level=error"]
            stack.enter_context(process_group([*command, "--http2-max-concurrent-streams=4096"]))
            await _once_up(post, f"http://{admin}/deployments", {"uri": f"http://127.0.0.1:{port}"})
        await _once_up(post, f"http://{ingress}/planner/run", payload(0))
        yield {
            "ask": lambda _, payload: post(f"http://{ingress}/echo/run", payload),
            "tree": lambda _, payload: post(f"http://{ingress}/planner/run", payload),
        }
