"""A handle on one stored task."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Generic, TypeVar

from reach_fabric.fabric.client.asked import Asked, answer_question, open_question
from reach_fabric.fabric.client.views import event_of, result_of, status_of
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.telemetry.environment import trace_ui
from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Rejected, TaskGone
from reach_fabric.protocols.events import Event, Status, TaskTree
from reach_fabric.protocols.identity import is_sampled

R = TypeVar("R")


class Task(Generic[R]):
    def __init__(self, session: Session, task_id: str, result: Codec[R]) -> None:
        self.id = task_id
        self._session, self._codec = session, result

    def __repr__(self) -> str:
        return f"<Task {self.id}>"

    async def result(self, timeout: float | None = None) -> R:
        """Wait for the end, through any outage. A timeout raises `TimeoutError`; the task goes on."""
        async with asyncio.timeout(timeout):
            return result_of(await self._outcome(), self._codec)

    async def _outcome(self) -> Envelope:
        session = self._session
        future = session.loop.create_future()
        session.outcomes.add(self.id, future)
        try:
            session.watch(self.id)
            outcome: Envelope = await session.store.check(await future)
        finally:
            session.outcomes.discard(self.id, future)
        return outcome

    async def events(self, after: int | None = None, *, tree: bool = False) -> AsyncIterator[Event]:
        """Every event so far and to come, the last being this task's `result` or `failure`.

        `after` is an earlier event's cursor. With `tree`, the events of all its subtasks come too.
        """
        if not (after is None or (isinstance(after, int) and 0 <= after < 2**53)):
            raise Rejected(f"after must be an event's cursor, not {after!r}")
        session, cursor, source = self._session, after or 0, self.id
        while True:
            # Listen first and read second, so that no event falls between the two.
            stirred, listening_to = session.loop.create_future(), source
            session.stirs.add(listening_to, stirred)
            try:
                page = await session.store.read_events(self.id, cursor, tree)
                if page:
                    cursor, source = page.cursor, page.source
                    for place, envelope in page.events:
                        yield event_of(place, envelope)
                    if page.then == "ended":
                        return
                if not page or (page.then == "wait" and source == listening_to):
                    await self._wait_for_events(stirred)
            finally:
                session.stirs.discard(listening_to, stirred)

    async def _wait_for_events(self, stirred: asyncio.Future[Any]) -> None:
        await self._session.store.check(await stirred)

    async def status(self) -> Status:
        return status_of(*await self._session.store.describe(self.id))

    async def trace_url(self) -> str | None:
        """Its trace in Jaeger. None if the UI's address is not known, or if its tree is not sampled."""
        ui = trace_ui(self._session.settings.trace_ui)
        if ui is None:
            return None
        record, waits = await self._session.store.describe(self.id)
        sampled = is_sampled(record.trace) if record.trace and not record.linked else record.sampled
        return None if sampled is False else f"{ui}/trace/{status_of(record, waits).trace_id}"

    async def tree(self) -> TaskTree:
        """This task and all below it, with their retries and handoffs. A detached task is a leaf."""
        return await self._tree_of(self.id)

    async def _tree_of(self, task_id: str) -> TaskTree:
        store = self._session.store
        record, waits = await store.describe(task_id)
        milestones = [event_of(*logged) for logged in await store.milestones(task_id, record.events)]
        tree = TaskTree(status_of(record, waits), milestones)
        if task_id == self.id or not record.linked:
            child_ids = await store.children(task_id, record.children)
            tree.children.extend(filter(None, await asyncio.gather(*map(self._subtree_of, child_ids))))
        return tree

    async def _subtree_of(self, task_id: str) -> TaskTree | None:
        # A detached task is trimmed by its own clock.
        with suppress(TaskGone):
            return await self._tree_of(task_id)
        return None

    async def question(self) -> Asked | None:
        """What a handler in its tree is asking with `ctx.ask_caller`, if one is."""
        return await open_question(self._session, self.id)

    async def answer(self, answer: object, *, cursor: int | None = None) -> None:
        """Answer that question, or with a `cursor` only the one that has it. Raises `Rejected`."""
        await answer_question(self._session, self.id, answer, cursor)

    async def cancel(self) -> bool:
        """End it and the subtasks bound to it, queued or running. False if it had already ended."""
        return await self._session.store.cancel(self.id)

    async def replay(self) -> bool:
        """Run a failure under review again, keeping its finished work. False if it is not under review."""
        return await self._session.store.replay(self.id)

    async def discard(self) -> bool:
        """End a failure's review, so that it can be trimmed. False if it is not under review."""
        return await self._session.store.discard(self.id)
