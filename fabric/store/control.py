"""The operations that deploy and steer an app, as against those that move its tasks."""

from collections.abc import AsyncIterator, Sequence

from reach_fabric.fabric.store.records import Entry
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.limits import Replicas


class Control:
    def __init__(self, store: Store) -> None:
        self._store, self._call = store, store.call

    async def deploy(
        self, settings: Settings, entries: Sequence[Entry], dropped: Sequence[str] | None = None
    ) -> None:
        await self._call("deploy", settings.for_script(), entries, dropped is not None and dropped)
        await self._store.announce()

    async def remove(self, address: str) -> bool:
        return bool(await self._call("remove", address))

    async def pause(self, address: str, paused: bool) -> None:
        await self._call("pause", address, paused)

    async def scale(self, address: str, replicas: Replicas | None) -> None:
        await self._call("scale", address, replicas or False)

    async def attend(self, resting: Sequence[str], failing: Sequence[str]) -> None:
        await self._call("attend", resting, failing)

    async def has_ready(self, addresses: Sequence[str]) -> bool:
        return bool(await self._call("has_ready", addresses))

    async def tool(self, address: str) -> str | None:
        return await self._call("tool", address) or None

    async def states(self, address: str) -> AsyncIterator[tuple[str, str]]:
        """Each key with its state."""
        cursor = None
        while cursor != "0":
            cursor, page = await self._call("states", address, cursor or "0")
            for pair in zip(page[::2], page[1::2], strict=True):
                yield pair

    async def open_tasks(self, address: str) -> AsyncIterator[tuple[str, str, str]]:
        """The id, key and payload of each. It reads every task in the store."""
        cursor = None
        while cursor != "0":
            cursor, page = await self._call("open_tasks", address, cursor or "0")
            for task in page:
                yield task
