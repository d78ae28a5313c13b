"""A `Task` in its parent's hands: waiting for it is durable, fenced and takes no slot."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, TypeVar

from reach_fabric.fabric.client.task import Task
from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.events import Event

if TYPE_CHECKING:
    from reach_fabric.fabric.host.attempt import Attempt

R = TypeVar("R")


class Subtask(Task[R]):
    def __init__(self, attempt: "Attempt", task_id: str, result: Codec[R]) -> None:
        super().__init__(attempt.session, task_id, result)
        self._attempt = attempt

    async def _outcome(self) -> Envelope:
        return await self._attempt.open_journal().outcome(self.id)

    def events(self, after: int | None = None, *, tree: bool = False) -> AsyncIterator[Event]:
        self._attempt.open_journal().follow(self.id)
        return super().events(after, tree=tree)

    async def _wait_for_events(self, stirred: asyncio.Future[Any]) -> None:
        await self._session.store.check(await self._attempt.wait(stirred))

    async def cancel(self) -> bool:
        return await self._session.store.cancel(
            self.id, self._attempt.envelope.id, self._attempt.envelope.run
        )
