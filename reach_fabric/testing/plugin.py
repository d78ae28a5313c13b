"""The pytest plugin. It is loaded into every test run, so it imports nothing of the engine."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from importlib.util import find_spec
from typing import Any

import pytest

if find_spec("pytest_asyncio"):
    from pytest_asyncio import fixture as async_fixture
else:
    async_fixture = pytest.fixture  # type: ignore[assignment]


@async_fixture
async def reach() -> AsyncIterator[Callable[..., Awaitable[Any]]]:
    """`fabric = await reach(app, replace=...)` runs `app.test` until the test ends."""
    async with AsyncExitStack() as stack:

        async def start(app: Any, **options: Any) -> Any:
            return await stack.enter_async_context(app.test(**options))

        yield start
