"""Keeps a remote server's secrets out of whatever it, or the library, says."""

import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any, Self

from pydantic import SecretStr

from reach_fabric.protocols.channel import ChannelSettings, redact
from reach_fabric.protocols.mcp import McpServer

_SHORTEST = 6
"""A shorter value is a setting such as `1` or `debug`, and would be found in every other word."""
_PUBLIC = frozenset({"HOME", "LOGNAME", "OLDPWD", "PATH", "PWD", "SHELL", "TERM", "USER", "_"})
_LIBRARY_LOGS = ("httpx2", "mcp.client.streamable_http", "mcp.client.stdio")


class Secrets(ChannelSettings):
    texts: list[SecretStr]

    def hide(self, text: str) -> str:
        return redact(text, self)


def secrets_of(server: McpServer) -> Secrets:
    """Call it where the config was read: of a command line, the secrets are what the environment gave."""
    line = " ".join(part.get_secret_value() for part in (server.command, *server.args) if part)
    texts = [value for name, value in os.environ.items() if name not in _PUBLIC and value in line]
    texts += [value.get_secret_value() for value in server.env.values()]
    for header in server.headers.values():
        texts += [header.get_secret_value(), header.get_secret_value().split()[-1]]
    texts += [server.url.get_secret_value()] if server.url else []
    return Secrets(texts=[SecretStr(text) for text in texts if len(text) >= _SHORTEST])


@contextmanager
def hidden_from_library_logs(secrets: Secrets) -> Iterator[None]:
    """They log each request's URL, and quote what they cannot parse."""

    def hide(record: logging.LogRecord) -> bool:
        record.msg, record.args = secrets.hide(record.getMessage()), None
        if record.exc_info:
            record.exc_text, record.exc_info = logging.Formatter().formatException(record.exc_info), None
        record.exc_text = record.exc_text and secrets.hide(record.exc_text)
        return True

    logs = [logging.getLogger(name) for name in _LIBRARY_LOGS]
    for log in logs:
        log.addFilter(hide)
    try:
        yield
    finally:
        for log in logs:
            log.removeFilter(hide)


@asynccontextmanager
async def hidden_from_library_spans(
    transport: AbstractAsyncContextManager[Any], secrets: Secrets
) -> AsyncIterator[Any]:
    """They quote the server's errors, which may echo a key."""
    async with transport as (reading, writing):
        yield _HiddenErrors(reading, secrets), writing


class _HiddenErrors:
    """A transport's stream of incoming messages."""

    def __init__(self, stream: Any, secrets: Secrets) -> None:
        self._stream, self._secrets = stream, secrets

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for item in self._stream:
            if error := getattr(getattr(item, "message", None), "error", None):
                error.message = self._secrets.hide(error.message)
            yield item
