"""Waiting for a task on a client's behalf, and putting what came of it into a tool's result."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import pydantic_core
from mcp import types

from reach_fabric.fabric.client.explain import why_waiting
from reach_fabric.fabric.client.task import Task
from reach_fabric.protocols.errors import TaskFailed
from reach_fabric.protocols.events import Event

Report = Callable[[float, float | None, str], Awaitable[None]]
"""Takes the progress, its total and a message."""

_WHOLE, _STEP = 100, 0.01
_NOTED = ("progress", "retry", "handoff")


@dataclass
class Standing:
    task_id: str
    state: Literal["done", "pending", "failed", "cancelled"]
    result: Any = None
    failure: TaskFailed | None = None
    waiting: list[str] = field(default_factory=list)
    is_repeat: bool = False

    def as_result(self, *, fits: bool = True) -> types.CallToolResult:
        structured: dict[str, Any] = {"task_id": self.task_id, "state": self.state}
        if self.failure:
            structured |= {"reason": self.failure.reason, "error": str(self.failure)}
            texts = [str(self.failure)]
        elif self.state == "done":
            structured["result" if fits else "unchecked_result"] = self.result
            texts = [
                self.result if isinstance(self.result, str) else pydantic_core.to_json(self.result).decode()
            ]
        else:
            structured["waiting"] = self.waiting
            advice = f'Call task_result with task_id "{self.task_id}" to get its result.'
            texts = [
                " ".join(["The task is still pending.", *(f"It {why}." for why in self.waiting), advice])
            ]
        if self.is_repeat:
            structured["repeat"] = True
            texts.append("An identical earlier call started this task, so nothing was done a second time.")
        content: list[types.ContentBlock] = [types.TextContent(text=text) for text in texts]
        return types.CallToolResult(
            content=content, structured_content=structured, is_error=bool(self.failure)
        )


@asynccontextmanager
async def for_a_while(seconds: float | None, stop: asyncio.Future[Any]) -> AsyncIterator[None]:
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
    async with for_a_while(seconds, stop):
        if report:
            await _relay_progress(task, report)
        return await _ending(task)
    status = await task.status()
    if status.state in ("done", "failed", "cancelled"):
        return await _ending(task)
    return Standing(task.id, "pending", waiting=why_waiting(status))


async def _ending(task: Task[Any]) -> Standing:
    try:
        return Standing(task.id, "done", pydantic_core.to_jsonable_python(await task.result()))
    except TaskFailed as failure:
        return Standing(task.id, "cancelled" if failure.reason == "cancelled" else "failed", failure=failure)


async def _relay_progress(task: Task[Any], report: Report) -> None:
    """The protocol wants progress that only grows, though a note may have no fraction and a retry go back."""
    progress, total = 0.0, None
    async for event in task.events(tree=True):
        if event.kind in _NOTED:
            progress = round(progress + _STEP, 2)
            if event.task_id == task.id and (fraction := _fraction_of(event)) is not None:
                progress, total = max(progress, min(fraction, 1) * _WHOLE), _WHOLE
            text = event.text if event.kind == "progress" else f"{event.kind}: {event.text}"
            message = text if event.task_id == task.id else f"{event.agent}: {text}"
            await report(progress, total and max(total, progress), message)


def _fraction_of(event: Event) -> float | None:
    return event.data.get("fraction") if event.kind == "progress" and isinstance(event.data, dict) else None
