"""The two ways to a remote server: HTTP, and the standard streams of a program that we start."""

import asyncio
import os
import shlex
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.mcp import McpServer

CONNECT_TIMEOUT = 10
_TOLD_BY_STATUS = frozenset({401, 403, 429, 502, 503, 504})
_KEEP_ALIVE = 1
"""Seconds. A request on a connection that the server is just closing would leave its call in doubt."""
_LAST_WORDS = 0.5
"""Seconds to wait for the rest of what an ended program wrote."""


class HttpStatus(httpx2.RequestError):
    """The library would report these statuses alike, as an internal error."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code}", request=response.request)
        self.status = response.status_code
        after = response.headers.get("retry-after", "").strip()
        self.retry_after = min(int(after), 3600) if after.isdecimal() and len(after) < 10 else None


async def _raise_for_status(response: httpx2.Response) -> None:
    if response.status_code in _TOLD_BY_STATUS:
        raise HttpStatus(response)


@asynccontextmanager
async def over_http(server: McpServer, url: str, largest: int) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(
            headers={name: value.get_secret_value() for name, value in server.headers.items()},
            timeout=httpx2.Timeout(CONNECT_TIMEOUT, read=None, write=server.timeout),
            limits=httpx2.Limits(
                max_connections=None,
                max_keepalive_connections=server.concurrency,
                keepalive_expiry=_KEEP_ALIVE,
            ),
            event_hooks={"response": [_raise_for_status]},
        ) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=largest, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


def command_line(server: McpServer) -> list[str]:
    command = server.command.get_secret_value().strip() if server.command else ""
    is_program = server.args or shutil.which(command)
    return [command, *(arg.get_secret_value() for arg in server.args)] if is_program else shlex.split(command)


@asynccontextmanager
async def over_stdio(
    server: McpServer, on_line: Callable[[str], None], on_end: Callable[[], None]
) -> AsyncIterator[Any]:
    """Of our environment, the library passes on only HOME, LOGNAME, PATH, SHELL, TERM and USER."""
    program, *args = command_line(server)
    env = {name: value.get_secret_value() for name, value in server.env.items()}
    parameters = StdioServerParameters(command=program, args=args, env=env, cwd=server.cwd)
    if server.cwd and not Path(server.cwd).is_dir():
        raise ConfigError(f"its `cwd`, {server.cwd}, is not a folder")
    if "/" not in program and not shutil.which(program, path=env.get("PATH")):
        raise ConfigError(f"the program {program} is not on the PATH")
    reading, writing = os.pipe()
    errors = asyncio.StreamReader()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "w") as sink:
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(errors), source
        )
        relay = asyncio.create_task(_relay(errors, on_line, on_end))
        try:
            async with stdio_client(parameters, sink) as streams:
                # With our end closed, the pipe ends when the program does.
                sink.close()
                yield streams
        finally:
            sink.close()
            try:
                await asyncio.wait([relay], timeout=_LAST_WORDS)
            finally:
                relay.cancel()
                pipe.close()


async def _relay(
    errors: asyncio.StreamReader, on_line: Callable[[str], None], on_end: Callable[[], None]
) -> None:
    while not errors.at_eof():
        # A line too long for the reader is dropped.
        with suppress(ValueError):
            if line := (await errors.readline()).decode(errors="replace").strip():
                on_line(line)
    on_end()
