"""The HTTP client that calls every system alike."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from msgspec import json

Post = Callable[[str, object], Awaitable[Any]]


@asynccontextmanager
async def poster(**headers: str) -> AsyncIterator[Post]:
    """Each caller keeps a connection."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers={"content-type": "application/json", **headers},
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    ) as session:

        async def post(url: str, body: object) -> Any:
            async with session.post(url, data=json.encode(body)) as answer:
                return json.decode(await answer.read())

        yield post
