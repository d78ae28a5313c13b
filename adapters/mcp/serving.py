"""What a call of one of our tools does. A call only waits: its task is stored, and outlives it."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcp import MCPError, types
from pydantic import ValidationError

from reach_fabric.adapters.mcp.catalog import (
    ASK_PERSON,
    CANCEL_TASK,
    OWN_TOOLS,
    TASK_RESULT,
    AskPerson,
    CancelTask,
    Catalog,
    TaskResult,
)
from reach_fabric.adapters.mcp.following import Report, Standing, follow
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

    async def call(
        self,
        guest: Guest,
        name: str,
        arguments: Mapping[str, Any],
        meta: Mapping[str, Any],
        report: Report | None,
    ) -> types.CallToolResult:
        try:
            if name == TASK_RESULT:
                return await self._result(guest, TaskResult.model_validate(arguments), report)
            if name == CANCEL_TASK:
                return await self._cancel(guest, CancelTask.model_validate(arguments))
            if name == ASK_PERSON and guest.may_ask_people:
                return await self._ask_person(guest, AskPerson.model_validate(arguments), meta, report)
            return await self._ask_agent(guest, name, arguments, meta, report)
        except ValidationError as error:
            why = f"bad arguments for {name}: {explain(error)}"
        except Unconfirmed:
            why = "the store did not answer. Repeat this very call, which will not be done twice."
        except ReachError as error:
            why = str(error)
        return types.CallToolResult(content=[types.TextContent(text=why)], is_error=True)

    async def _ask_agent(
        self,
        guest: Guest,
        name: str,
        arguments: Mapping[str, Any],
        meta: Mapping[str, Any],
        report: Report | None,
    ) -> types.CallToolResult:
        tool = (await self.catalog.agents()).get(name) or (await self.catalog.agents(fresh=True)).get(name)
        if tool is None or not guest.may_send_to(tool.address):
            known = [tool.name for tool in await self.tools(guest)]
            raise MCPError(
                types.INVALID_PARAMS, f"no tool is called {clip(name, 100)!r}. {suggest(name, known)}"
            )
        options = {"key": meta.get(KEY, guest.key if tool.keyed else None)}
        options["idempotency_key"] = meta.get(IDEMPOTENCY_KEY)
        request = guest.fabric._request(tool.address, tool.parameters.payload(arguments), options)
        standing, repeat = await self._run(guest, request, report, is_question=False)
        return standing.as_result(repeat=repeat, fits=standing.state != "done" or tool.fits(standing.result))

    async def _ask_person(
        self, guest: Guest, asked: AskPerson, meta: Mapping[str, Any], report: Report | None
    ) -> types.CallToolResult:
        question: Question[Any] = Question(
            asked.question,
            title=asked.title,
            choices=asked.choices,
            schema=asked.answer_schema,
            expires=asked.expires,
        )
        if not guest.may_send_to(address := PERSON + asked.person.removeprefix(PERSON)):
            raise Rejected(f"this client may not ask {clip(address, 100)}")
        options = {"idempotency_key": meta.get(IDEMPOTENCY_KEY, asked.request_id)}
        request = guest.fabric._request(address, question, options)
        standing, repeat = await self._run(guest, request, report, is_question=True)
        return standing.as_result(repeat=repeat)

    async def _run(
        self, guest: Guest, request: Request, report: Report | None, *, is_question: bool
    ) -> tuple[Standing, bool]:
        """Also says whether the task is an earlier call's."""
        envelope = request.envelope
        parts = guest.name, envelope.to, envelope.key, request.idempotency_key
        fingerprint, new_id, handed = derived_id(*parts, content=request.canonical()), envelope.id, False
        opening = asyncio.ensure_future(
            self._calls.open(fingerprint, new_id, guest.wait + _HOLD_SLACK, is_question)
        )
        try:
            # Posting under an earlier task's id stores nothing.
            envelope.id = await asyncio.shield(opening)
            task = await guest.fabric._submit(request)
            standing = await follow(task, guest.wait, report)
            handed = standing.state != "pending"
            return standing, task.id != new_id
        except asyncio.CancelledError:
            # Whoever names a request means to come back for it.
            if not (is_question or request.idempotency_key or self._is_closed):
                self._cancellations.add(later := asyncio.create_task(self._cancel_soon(guest, envelope.id)))
                later.add_done_callback(self._cancellations.discard)
            raise
        finally:
            if opening.done():
                self._close(opening, handed)
            else:
                opening.add_done_callback(self._close)

    def _close(self, opening: "asyncio.Future[str]", handed: bool = False) -> None:
        if not opening.cancelled() and not opening.exception():
            self._calls.close(opening.result(), handed=handed)

    async def _cancel_soon(self, guest: Guest, task_id: str) -> None:
        await asyncio.sleep(REPEAT_WITHIN)
        with suppress(ReachError):
            if await self._calls.is_abandoned(task_id):
                await guest.fabric.task(task_id).cancel()

    async def _result(self, guest: Guest, asked: TaskResult, report: Report | None) -> types.CallToolResult:
        seconds = guest.wait if asked.wait is None else min(asked.wait, guest.wait)
        standing = await follow(guest.fabric.task(asked.task_id), seconds, report)
        if standing.state != "pending":
            self._calls.close(asked.task_id, handed=True)
        return standing.as_result()

    async def _cancel(self, guest: Guest, asked: CancelTask) -> types.CallToolResult:
        if not await guest.fabric.task(asked.task_id).cancel():
            ended = await self._result(guest, TaskResult(task_id=asked.task_id), None)
            if ended.structured_content["state"] != "cancelled":
                ended.content.insert(0, types.TextContent(text="It had already ended, as follows."))
                return ended
        structured = {"task_id": asked.task_id, "state": "cancelled"}
        content: list[types.ContentBlock] = [types.TextContent(text="The task is cancelled.")]
        return types.CallToolResult(content=content, structured_content=structured)
