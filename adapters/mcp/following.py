"""Waiting for a task on a client's behalf."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import pydantic_core

from reach_fabric.adapters.mcp.standing import Standing
from reach_fabric.fabric.client.asked import open_question
from reach_fabric.fabric.client.explain import why_waiting
from reach_fabric.fabric.client.task import Task
from reach_fabric.protocols.errors import TaskFailed
from reach_fabric.protocols.events import ENDED, Event

Report = Callable[[float, float | None, str], Awaitable[None]]
"""Takes the progress, its total and a message."""

_QUICK = 0.2
"""Seconds within which most tasks end, and nobody need read their events."""
_WHOLE, _STEP = 100, 0.01
_NOTED = ("progress", "retry", "handoff")


@asynccontextmanager
async def _for_a_while(seconds: float, stop: asyncio.Future[Any]) -> AsyncIterator[None]:
    """Leaves the block, with no error, when the time is up or `stop` is done."""
    timeout, is_inside = asyncio.timeout(seconds), True

    def cut_short(_: object) -> None:
        if is_inside and not timeout.expired():
            timeout.reschedule(0)

    with suppress(TimeoutError):
        async with timeout:
            stop.add_done_callback(cut_short)
            try:
                yield
            finally:
                is_inside = False


async def follow(
    task: Task[Any], seconds: float, stop: asyncio.Future[Any], report: Report | None
) -> Standing:
    """Until it ends or asks its caller, or until the time is up."""
    async with _for_a_while(seconds, stop):
        if not report:
            with suppress(TimeoutError):
                return await _ending(task, _QUICK)
        notes = _Notes(task.id, report) if report else None
        async for event in task.events(tree=bool(report)):
            if notes and event.kind in _NOTED:
                await notes.add(event)
            elif event.kind == "question" and await open_question(task._session, task.id):
                break
            elif event.task_id == task.id and event.kind in ("result", "failure"):
                return await _ending(task)
    status = await task.status()
    if status.state in ENDED:
        return await _ending(task)
    if asked := await open_question(task._session, task.id):
        return Standing(task.id, "input_required", asked=asked)
    return Standing(task.id, "pending", waiting=why_waiting(status))


async def _ending(task: Task[Any], timeout: float | None = None) -> Standing:
    try:
        return Standing(task.id, "done", pydantic_core.to_jsonable_python(await task.result(timeout)))
    except TaskFailed as failure:
        return Standing(task.id, "cancelled" if failure.reason == "cancelled" else "failed", failure=failure)


class _Notes:
    """The protocol wants progress that only grows, though a note may have no fraction and a retry go back."""

    def __init__(self, task_id: str, report: Report) -> None:
        self._task_id, self._report = task_id, report
        self._progress, self._has_total = 0.0, False

    async def add(self, event: Event) -> None:
        is_own, self._progress = event.task_id == self._task_id, round(self._progress + _STEP, 2)
        if is_own and event.kind == "progress" and "fraction" in (event.data or ()):
            self._progress, self._has_total = (
                max(self._progress, min(event.data["fraction"], 1) * _WHOLE),
                True,
            )
        text = event.text if event.kind == "progress" else f"{event.kind}: {event.text}"
        total = max(_WHOLE, self._progress) if self._has_total else None
        await self._report(self._progress, total, text if is_own else f"{event.agent}: {text}")
