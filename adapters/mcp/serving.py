"""What a call of one of our tools does. A call only waits: its task is stored, and outlives it."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic_core
from mcp import MCPError, types
from pydantic import ValidationError

from reach_fabric.adapters.mcp.catalog import (
    ANSWER_TASK,
    ASK_PERSON,
    CANCEL_TASK,
    OWN_TOOLS,
    TASK_RESULT,
    AnswerTask,
    AskPerson,
    CancelTask,
    Catalog,
    TaskResult,
)
from reach_fabric.adapters.mcp.following import Report, follow
from reach_fabric.adapters.mcp.standing import Standing, tool_result
from reach_fabric.fabric.client.asked import answer_question
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.sender import Request
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.calls import Calls
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.content import Question
from reach_fabric.protocols.errors import ReachError, Rejected, Unconfirmed
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.wording import clip, explain, suggest

KEY, IDEMPOTENCY_KEY = "reach-fabric/key", "reach-fabric/idempotency-key"
"""In a call's `_meta`, which the client's program writes and its model does not."""
REPEAT_WITHIN = 1.0
"""Seconds between a call's cancellation and its task's, in which a repeat or our own end saves the task."""
_HOLD_SLACK = 30
_LARGE = 2**15

T = TypeVar("T")


@dataclass(frozen=True)
class Guest:
    """A client, as far as its calls depend on who it is."""

    name: str
    fabric: Fabric
    key: str
    """For agents that keep state."""
    wait: float
    may_send_to: Callable[[str], bool]
    may_ask_people: bool


@dataclass(frozen=True)
class Call:
    guest: Guest
    name: str
    arguments: Mapping[str, Any]
    meta: Mapping[str, Any]
    report: Report | None
    stop: asyncio.Future[bool | None]
    """Ends the wait early. True says that the client has cancelled the call."""


class Desk:
    def __init__(self, session: Session) -> None:
        self.catalog, self._calls = Catalog(session), Calls(session.store)
        self._cancellations: set[asyncio.Task[None]] = set()
        self._is_closed = False

    def close(self) -> None:
        """Calls that end because we do cancel nothing."""
        self._is_closed = True
        for cancellation in self._cancellations:
            cancellation.cancel()

    async def tools(self, guest: Guest) -> list[types.Tool]:
        agents = (await self.catalog.agents(fresh=True)).values()
        own = [tool for name, tool in OWN_TOOLS.items() if name != ASK_PERSON or guest.may_ask_people]
        return [tool.listed for tool in agents if guest.may_send_to(tool.address)] + own

    async def serve(self, call: Call) -> types.CallToolResult:
        try:
            if call.name == TASK_RESULT:
                asked = TaskResult.model_validate(call.arguments)
                return (await self._collect(call, asked.task_id, asked.wait)).as_result()
            if call.name == ANSWER_TASK:
                return (await self._answer(call, AnswerTask.model_validate(call.arguments))).as_result()
            if call.name == CANCEL_TASK:
                return await self._cancel(call, CancelTask.model_validate(call.arguments).task_id)
            if call.name == ASK_PERSON and call.guest.may_ask_people:
                return await self._ask_person(call, AskPerson.model_validate(call.arguments))
            return await self._ask_agent(call)
        except ValidationError as error:
            why = f"bad arguments for {call.name}: {explain(error)}"
        except Unconfirmed:
            why = "the store did not answer. Repeat this very call, which will not be done twice."
        except ReachError as error:
            why = str(error)
        return tool_result(why, is_error=True)

    async def _ask_agent(self, call: Call) -> types.CallToolResult:
        guest, name = call.guest, call.name
        tool = (await self.catalog.agents()).get(name) or (await self.catalog.agents(fresh=True)).get(name)
        if tool is None or not guest.may_send_to(tool.address):
            nearest = suggest(name, [tool.name for tool in await self.tools(guest)])
            raise MCPError(types.INVALID_PARAMS, f"no tool is called {clip(name, 100)!r}. {nearest}")
        options = {
            "key": call.meta.get(KEY, guest.key if tool.keyed else None),
            "idempotency_key": call.meta.get(IDEMPOTENCY_KEY),
        }
        request = guest.fabric._request(
            tool.address, await _checked(tool.parameters.payload, call.arguments), options
        )
        standing = await self._run(call, request, is_question=False)
        standing.fits = standing.state != "done" or await _checked(tool.fits, standing.result)
        return standing.as_result()

    async def _ask_person(self, call: Call, asked: AskPerson) -> types.CallToolResult:
        if not call.guest.may_send_to(address := PERSON + asked.person.removeprefix(PERSON)):
            raise Rejected(f"this client may not ask {clip(address, 100)}")
        question: Question[Any] = Question(
            asked.question,
            title=asked.title,
            choices=asked.choices,
            schema=asked.answer_schema,
            expires=asked.expires,
        )
        options = {"idempotency_key": call.meta.get(IDEMPOTENCY_KEY, asked.request_id)}
        request = call.guest.fabric._request(address, question, options)
        return (await self._run(call, request, is_question=True)).as_result()

    async def _run(self, call: Call, request: Request, *, is_question: bool) -> Standing:
        guest, envelope = call.guest, request.envelope
        parts = guest.name, envelope.to, envelope.key, request.idempotency_key
        fingerprint, new_id = derived_id(*parts, content=request.canonical()), envelope.id
        standing, is_cut_off = None, False
        try:
            # Posting under an earlier task's id stores nothing.
            envelope.id = await self._calls.open(fingerprint, new_id, guest.wait + _HOLD_SLACK, is_question)
            task = await guest.fabric._submit(request)
            standing = await follow(task, guest.wait, call.stop, call.report)
            standing.is_repeat = task.id != new_id
            is_cut_off = call.stop.done() and bool(call.stop.result())
            return standing
        except asyncio.CancelledError:
            is_cut_off = True
            raise
        finally:
            handed = standing is not None and standing.has_ended and not is_cut_off
            self._calls.close(envelope.id, handed=handed)
            # Whoever names a request means to come back for it.
            if is_cut_off and not (is_question or request.idempotency_key or self._is_closed):
                self._cancellations.add(later := asyncio.create_task(self._cancel_soon(guest, envelope.id)))
                later.add_done_callback(self._cancellations.discard)

    async def _cancel_soon(self, guest: Guest, task_id: str) -> None:
        await asyncio.sleep(REPEAT_WITHIN)
        with suppress(ReachError):
            if await self._calls.is_abandoned(task_id):
                await guest.fabric.task(task_id).cancel()

    async def _collect(self, call: Call, task_id: str, wait: float | None) -> Standing:
        seconds = call.guest.wait if wait is None else min(wait, call.guest.wait)
        standing = await follow(call.guest.fabric.task(task_id), seconds, call.stop, call.report)
        if standing.has_ended:
            self._calls.close(task_id, handed=True)
        return standing

    async def _answer(self, call: Call, given: AnswerTask) -> Standing:
        fabric = call.guest.fabric
        # Another's task is not found.
        await fabric.task(given.task_id).status()
        await answer_question(fabric._session, given.task_id, given.answer, given.question_id)
        return await self._collect(call, given.task_id, None)

    async def _cancel(self, call: Call, task_id: str) -> types.CallToolResult:
        if not await call.guest.fabric.task(task_id).cancel():
            standing = await self._collect(call, task_id, 0)
            if standing.state != "cancelled":
                return standing.as_result("The task had already ended, so nothing was cancelled.")
        return tool_result("The task is cancelled.", structured={"task_id": task_id, "state": "cancelled"})


async def _checked(check: Callable[[Any], T], value: Any) -> T:
    """Checking a large value against a JSON Schema takes seconds, for which no other caller should wait."""
    is_large = len(pydantic_core.to_json(value)) > _LARGE
    return await asyncio.to_thread(check, value) if is_large else check(value)
