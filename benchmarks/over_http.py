"""The HTTP client that calls every system alike."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from msgspec import json

Post = Callable[[str, object], Awaitable[Any]]


def session(**headers: str) -> aiohttp.ClientSession:
    """Each caller keeps a connection."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers={"content-type": "application/json", **headers},
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    )


@asynccontextmanager
async def poster(**headers: str) -> AsyncIterator[Post]:
    async with session(**headers) as client:

        async def post(url: str, body: object) -> Any:
            async with client.post(url, data=json.encode(body)) as answer:
                return json.decode(await answer.read())

        yield post
