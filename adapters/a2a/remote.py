"""One of our tasks, carried out by a remote agent.

Each message to it, and what came of that message, is a step. So a rerun sends nothing again, and follows the
remote task that an earlier run began.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from contextvars import Context as Variables
from itertools import count
from typing import Any

from a2a import types
from a2a.types import TaskState
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError, UnsupportedOperationError
from pydantic import BaseModel, ValidationError

from reach_fabric.adapters.a2a.mirror import Mirror
from reach_fabric.adapters.a2a.parts import message_for
from reach_fabric.adapters.a2a.peer import OutOfReach, Peer, Refused
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import claim_of, session_of, trace_headers, visit_id
from reach_fabric.fabric.store.callers import has_dialogue, set_farewell
from reach_fabric.protocols.address import is_for_people
from reach_fabric.protocols.content import Question
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.outcomes import Permanent

CALLER = "caller"

_MOST_TURNS = 100
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 3.0


Stream = AsyncGenerator[types.StreamResponse]


class RemoteFailure(Exception):
    """The remote task failed or was lost, so the next attempt begins another."""


class _Stop(BaseModel):
    """Where the remote task stood when it last needed something of us, or ended."""

    task_id: str
    context_id: str
    state: int
    run: int
    """Ours, in which that was seen."""
    words: str = ""
    result: Any = None
    choices: Any = None
    mark: str | None = None
    objection: str = ""
    """Why it did not take the last answer."""


class _Turn:
    """One message, and the wait for the remote task to stop again."""

    def __init__(self, ctx: Context, peer: Peer, name: str, said: Any, asked: _Stop | None) -> None:
        self._ctx, self._peer, self._name, self._said, self._asked = ctx, peer, name, said, asked
        self._mirror = Mirror(ctx, asked.mark if asked else None)
        self._stream: Stream | None = None
        self._failing_since: float | None = None
        self._headers = trace_headers(ctx)

    async def take(self) -> _Stop:
        ctx = self._ctx
        try:
            begun = await ctx.step(self.send, idempotency_key=self._name, returns=_Stop | str)
            if isinstance(begun, _Stop):
                return begun
            return await ctx.step(self.follow, begun, idempotency_key=self._name)
        finally:
            await self._close()

    async def send(self) -> _Stop | str:
        """Returns the remote task's id, unless it has stopped already."""
        asked = self._asked
        try:
            if asked and not await self._still_asks(asked):
                return asked.task_id
            # Should our task be cancelled now, the remote one must still become known, to be cancelled too.
            opening = asyncio.create_task(self._open(), context=Variables())
            try:
                self._mirror.take(await asyncio.shield(opening))
            except asyncio.CancelledError:
                session_of(self._ctx).spawn(self._close_after(opening))
                raise
        except Refused as refusal:
            if asked and refusal.kind is InvalidParamsError:
                return asked.model_copy(update={"objection": str(refusal)})
            if asked and refusal.kind is TaskNotFoundError:
                return asked.task_id
            raise
        return self._stop() if self._mirror.has_stopped else self._mirror.task_id

    async def _still_asks(self, asked: _Stop) -> bool:
        """An earlier run may have got its answer through, which must not answer the next question too."""
        mirror = self._mirror
        mirror.take(types.StreamResponse(task=await self._peer.get(asked.task_id, self._headers)))
        if (mirror.status.state, mirror.mark) != (asked.state, asked.mark):
            return False
        mirror.status = types.TaskStatus()
        return True

    async def _open(self) -> types.StreamResponse:
        ctx, asked = self._ctx, self._asked
        message_id = derived_id(visit_id(ctx), self._name)
        message = message_for(self._said, message_id=message_id, role=types.Role.ROLE_USER)
        if asked:
            message.task_id, message.context_id = asked.task_id, asked.context_id
        elif ctx.key is not None:
            message.context_id = derived_id(session_of(ctx).store.app, ctx.address, ctx.key)
        stream = await self._peer.send(message, {**self._headers, "idempotency-key": message_id})
        first, self._stream = await anext(stream, None), stream
        task_id = first and (first.task.id or first.status_update.task_id or first.artifact_update.task_id)
        if first is None or not (task_id or first.HasField("message")):
            raise OutOfReach(f"{self._peer.name} answered with neither a task nor a message")
        if task_id and not asked:
            self._cancel_if_we_leave(task_id)
        return first

    async def _close_after(self, opening: asyncio.Task[Any]) -> None:
        await asyncio.gather(opening, return_exceptions=True)
        await self._close()

    async def _close(self) -> None:
        if stream := self._stream:
            self._stream = None
            await stream.aclose()

    def _cancel_if_we_leave(self, task_id: str | None) -> None:
        ctx, errand = self._ctx, {"remote": self._peer.name, "task": task_id} if task_id else None
        set_farewell(session_of(ctx).store, ctx.task_id, ctx.address, errand)

    async def follow(self, task_id: str) -> _Stop:
        mirror, pause, clock = self._mirror, _FIRST_PAUSE, asyncio.get_running_loop().time
        mirror.task_id = task_id
        while not mirror.has_stopped:
            try:
                await self._listen()
            except OutOfReach:
                self._failing_since = self._failing_since or clock()
                if clock() - self._failing_since >= self._peer.settings.reconnect:
                    raise
            except Refused as refusal:
                if refusal.kind is not TaskNotFoundError:
                    raise
                lost = types.Message(parts=[types.Part(text="it no longer knows the task")])
                mirror.status = types.TaskStatus(state=TaskState.TASK_STATE_FAILED, message=lost)
            if not mirror.has_stopped:
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
        return self._stop()

    async def _listen(self) -> None:
        """Until the task stops or the stream ends. With no stream, it looks once."""
        mirror = self._mirror
        stream, self._stream = self._stream or await self._peer.watch(mirror.task_id, self._headers), None
        if stream:
            try:
                async with aclosing(stream):
                    async for response in stream:
                        self._failing_since = None
                        mirror.take(response)
                        if mirror.has_stopped:
                            return
            except Refused as refusal:
                # That is what subscribing to a task that has ended gets.
                if refusal.kind is not UnsupportedOperationError:
                    raise
        mirror.take(types.StreamResponse(task=await self._peer.get(mirror.task_id, self._headers)))
        self._failing_since = None

    def _stop(self) -> _Stop:
        mirror, state = self._mirror, self._mirror.status.state
        stop = _Stop(
            task_id=mirror.task_id, context_id=mirror.context_id, state=state, run=claim_of(self._ctx)[1]
        )
        if state == TaskState.TASK_STATE_COMPLETED:
            stop.result = mirror.result()
        elif state == TaskState.TASK_STATE_INPUT_REQUIRED:
            stop.words, stop.mark, stop.choices = mirror.words, mirror.mark, mirror.details.get("choices")
        else:
            stop.words = self._peer.quote(mirror.words)
            if mirror.has_ended:
                self._cancel_if_we_leave(None)
        return stop


async def _answer(ctx: Context, peer: Peer, stop: _Stop, name: str) -> Any:
    who, words = peer.settings.ask, stop.words.strip() or f"{peer.name} needs more input."
    if stop.objection:
        words = f"{stop.objection}\n\n{words}"
    if who is None and not (await has_dialogue(session_of(ctx).store, ctx.task_id)):
        raise Permanent(
            f"{peer.name} needs input: {peer.quote(words)} (Set a2a.{peer.name}.ask to who answers: "
            f"`{CALLER}`, a person or an agent.)"
        )
    if who not in (None, CALLER) and not is_for_people(who):
        return await ctx.ask(who, words, key=ctx.key, idempotency_key=name)
    question: Question[Any] = Question(words)
    with suppress(ValidationError):
        question = Question(words, choices=stop.choices)
    if who is None or who == CALLER:
        answer = await ctx.ask_caller(question, idempotency_key=name)
    else:
        answer = await ctx.ask(who, question, idempotency_key=name)
    return answer.choice or answer.text


async def _one_remote_task(ctx: Context, peer: Peer, payload: Any, number: int) -> _Stop:
    said, asked = payload, None
    for turn in range(_MOST_TURNS):
        name = f"{number}.{turn}"
        asked = await _Turn(ctx, peer, name, said, asked).take()
        if asked.state != TaskState.TASK_STATE_INPUT_REQUIRED:
            return asked
        said = await _answer(ctx, peer, asked, name)
    raise Permanent(f"{peer.name} has asked for input {_MOST_TURNS} times")


async def converse(ctx: Context, peer: Peer, payload: Any) -> Any:
    peer.transport.largest_payload = ctx.limits.payload
    for number in count():
        stop = await _one_remote_task(ctx, peer, payload, number)
        if stop.state == TaskState.TASK_STATE_COMPLETED:
            return stop.result
        # A failure that an earlier run saw is why this one runs.
        if stop.run == claim_of(ctx)[1]:
            break
    state = TaskState.Name(stop.state).removeprefix("TASK_STATE_").lower().replace("_", "-")
    message = (
        f"its task {peer.quote(stop.task_id)} at {peer.name} is {state}{stop.words and ': '}{stop.words}"
    )
    raise RemoteFailure(message) if stop.state == TaskState.TASK_STATE_FAILED else Permanent(message)
