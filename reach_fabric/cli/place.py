"""Finding the app that a command is about."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from reach_fabric.actors.private_redis import has_data, is_in_use, private_redis
from reach_fabric.fabric.client.connect import connect, data_folder, find_redis_url, given_redis_url
from reach_fabric.fabric.client.fabric import Fabric


@dataclass(frozen=True)
class Place:
    redis_url: str | None
    data_dir: Path | None
    app: str | None

    @asynccontextmanager
    async def open(self, *, even_if_stopped: bool = False) -> AsyncIterator[Fabric]:
        """With `even_if_stopped`, the private Redis of an app that is not running is started for a moment."""
        folder = data_folder(self.data_dir)
        async with AsyncExitStack() as stack:
            if (
                even_if_stopped
                and not given_redis_url(self.redis_url)
                and has_data(folder)
                and not is_in_use(folder)
            ):
                await stack.enter_async_context(private_redis(folder))
            yield await stack.enter_async_context(
                connect(find_redis_url(self.redis_url, folder), app=self.app)
            )
