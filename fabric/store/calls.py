"""Which task a caller with no idempotency key means when it repeats a request. See calls.lua."""

import asyncio
import math

from reach_fabric.fabric.store.store import Store


class Calls:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def open(self, fingerprint: str, task_id: str, seconds: float, is_question: bool) -> str:
        """The id under which to post the request: an earlier task's, or else `task_id`."""
        hold = math.ceil(seconds * 1000)
        opened = asyncio.ensure_future(self._store.call("open_call", fingerprint, task_id, hold, is_question))
        try:
            return str(await asyncio.shield(opened))
        except asyncio.CancelledError:
            opened.add_done_callback(self._let_go)
            raise

    def _let_go(self, opened: "asyncio.Future[str]") -> None:
        if not opened.cancelled() and not opened.exception():
            self.close(opened.result(), handed=False)

    def close(self, task_id: str, *, handed: bool) -> None:
        self._store.link.send(("close_call", task_id, handed))

    async def is_abandoned(self, task_id: str) -> bool:
        return bool(await self._store.call("is_abandoned", task_id))
