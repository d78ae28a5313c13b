"""A handle on a task that only its owner may use."""

from collections.abc import AsyncIterator
from typing import TypeVar

from reach_fabric.fabric.client.asked import Asked
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import TaskGone
from reach_fabric.protocols.events import Event, Status, TaskTree

R = TypeVar("R")


async def require_owner(session: Session, task_id: str, owner: str) -> None:
    """Another's task looks like one that never was."""
    if await session.store.owner(task_id) != owner:
        raise TaskGone(task_id)


class OwnedTask(Task[R]):
    def __init__(self, session: Session, task_id: str, result: Codec[R], owner: str) -> None:
        super().__init__(session, task_id, result)
        self._owner, self._is_checked = owner, False

    async def _checked(self) -> Task[R]:
        if not self._is_checked:
            await require_owner(self._session, self.id, self._owner)
            self._is_checked = True
        return Task(self._session, self.id, self._codec)

    async def _outcome(self) -> Envelope:
        return await (await self._checked())._outcome()

    async def events(self, after: int | None = None, *, tree: bool = False) -> AsyncIterator[Event]:
        async for event in (await self._checked()).events(after, tree=tree):
            yield event

    async def status(self) -> Status:
        return await (await self._checked()).status()

    async def trace_url(self) -> str | None:
        return await (await self._checked()).trace_url()

    async def tree(self) -> TaskTree:
        return await (await self._checked()).tree()

    async def question(self) -> Asked | None:
        return await (await self._checked()).question()

    async def answer(self, answer: object, *, cursor: int | None = None) -> None:
        await (await self._checked()).answer(answer, cursor=cursor)

    async def cancel(self) -> bool:
        return await (await self._checked()).cancel()

    async def replay(self) -> bool:
        return await (await self._checked()).replay()

    async def discard(self) -> bool:
        return await (await self._checked()).discard()
