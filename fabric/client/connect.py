"""Reaching an app that runs elsewhere."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.server import deployed_apps, shown
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.fabric.telemetry.tracing import Tracing
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import suggest

URL_FILE = "redis.url"
"""Where a private Redis leaves its address in the data folder while it runs."""


def data_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or os.environ.get("REACH_DATA_DIR") or ".reach").expanduser().absolute()


def given_redis_url(given: str | None) -> str | None:
    return given or os.environ.get("REACH_REDIS_URL") or None


def find_redis_url(given: str | None, data_dir: str | os.PathLike[str] | None = None) -> str:
    if url := given_redis_url(given):
        return url
    folder = data_folder(data_dir)
    try:
        return (folder / URL_FILE).read_text("utf-8")
    except FileNotFoundError:
        raise Rejected(
            f"no app is running on {folder}. Start one with `reach run module:app`, or give a Redis URL."
        ) from None


@asynccontextmanager
async def open_session(
    url: str, app: str, settings: Settings | None = None, *, read_environment: bool = True
) -> AsyncIterator[Session]:
    tracing = Tracing(read_environment=read_environment)
    try:
        session = Session(url, app, tracing)
        await session.open(settings)
        try:
            yield session
        finally:
            await session.close()
    finally:
        await asyncio.to_thread(tracing.close)


@asynccontextmanager
async def connect(redis_url: str | None = None, *, app: str | None = None) -> AsyncIterator[Fabric]:
    """A `Fabric` for a running app. It imports no Ray.

    The URL defaults to `REACH_REDIS_URL`, then to the private Redis of the data folder. `app` may be
    left out when only one is deployed there.
    """
    url = find_redis_url(redis_url)
    deployed = await deployed_apps(url)
    if not deployed:
        raise Rejected(f"no app is deployed on Redis at {shown(url)}")
    if app is None and len(deployed) > 1:
        raise Rejected(f"Redis at {shown(url)} holds several apps. Name one of: {', '.join(deployed)}")
    if app is not None and app not in deployed:
        raise Rejected(
            f"no app called {app!r} is deployed on Redis at {shown(url)}. {suggest(app, deployed)}"
        )
    async with open_session(url, app or deployed[0]) as session:
        yield Fabric(session)
