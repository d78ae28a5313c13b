"""The tools that we serve: one for each agent, one to ask a person, and three for longer tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

from mcp import types
from pydantic import Field

from reach_fabric.adapters.mcp.standing import output_schema
from reach_fabric.fabric.client.tools import (
    Description,
    Parameters,
    descriptions,
    validator_of,
)
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.tools import deployed_tools
from reach_fabric.protocols.address import is_for_people
from reach_fabric.protocols.codec import Terse
from reach_fabric.protocols.content import Answer
from reach_fabric.protocols.errors import Rejected

ASK_PERSON, TASK_RESULT, ANSWER_TASK, CANCEL_TASK = "ask_person", "task_result", "answer_task", "cancel_task"
_FRESH_FOR = 1
_DAY = 86400

Words = Annotated[str, Field(min_length=1)]


class AskPerson(Terse):
    """Ask a person a question by chat, mail or SMS, and get their answer. They may take hours: if the state
    is "pending", the question stays open, so call task_result with the task_id. The same question is not
    put to them twice."""

    person: Words = Field(description="Their id in the directory.")
    question: Words
    title: str | None = None
    choices: tuple[str, ...] = Field(default=(), description="What they may choose from, if not any text.")
    answer_schema: dict[str, Any] | None = Field(
        default=None, description="A JSON Schema, in place of choices."
    )
    expires: float = Field(default=_DAY, gt=0, le=7 * _DAY, description="Seconds for which it stays open.")
    request_id: Words | None = Field(
        default=None,
        description="Names this asking for a day. Give a new one to ask anew in the very same words.",
    )


class TaskResult(Terse):
    """Wait for a task that an earlier call left pending, and get its result. If it is still pending, call
    again or come back later: it goes on meanwhile."""

    task_id: Words
    wait: float | None = Field(default=None, ge=0, description="The most seconds to wait. 0 only looks.")


class AnswerTask(Terse):
    """Answer the question of a task whose state is "input_required", and wait for its result. If the answer
    is your user's to give, ask them first."""

    task_id: Words
    question_id: int = Field(ge=1)
    answer: Any = Field(description="Text, one of the choices, or a value that fits the question's schema.")


class CancelTask(Terse):
    """Stop a pending task and all its subtasks, and withdraw their questions."""

    task_id: Words


def _own_tool(name: str, arguments: type[Terse], result: dict[str, Any], **hints: Any) -> types.Tool:
    schema = arguments.model_json_schema()
    return types.Tool(
        name=name,
        description=" ".join(schema.pop("description").split()),
        input_schema=schema,
        output_schema=output_schema(result),
        annotations=types.ToolAnnotations(**hints),
    )


# Asking is not idempotent for good: minutes after an answer was handed over, the same words ask anew.
OWN_TOOLS = {
    tool.name: tool
    for tool in (
        _own_tool(ASK_PERSON, AskPerson, Answer.model_json_schema(), destructive_hint=False),
        _own_tool(TASK_RESULT, TaskResult, {}, read_only_hint=True, open_world_hint=False),
        _own_tool(ANSWER_TASK, AnswerTask, {}),
        _own_tool(CANCEL_TASK, CancelTask, {}, idempotent_hint=True, open_world_hint=False),
    )
}


class AgentTool:
    def __init__(self, described: Description) -> None:
        self.address, self.keyed, self.parameters = described.address, described.keyed, Parameters(described)
        self._result = described.result or {}
        self.listed = types.Tool(
            name=f"{described.name}_agent" if described.name in OWN_TOOLS else described.name,
            description=described.description or None,
            input_schema=described.parameters,
            output_schema=output_schema(self._result),
        )

    def fits(self, result: Any) -> bool:
        return not self._result or bool(self._validator.is_valid(result))

    @cached_property
    def _validator(self) -> Any:
        return validator_of(self._result)


class Catalog:
    """An agent that is down stays listed: clients keep their lists, and its tasks wait for it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._stored: list[str] = []
        self._tools: dict[str, AgentTool] = {}
        self._read_at = float("-inf")

    async def agents(self, *, fresh: bool = False) -> dict[str, AgentTool]:
        """The same object for as long as nothing has changed."""
        now = self._session.loop.time()
        if fresh or now - self._read_at > _FRESH_FOR:
            stored, self._read_at = sorted(await deployed_tools(self._session.store)), now
            if stored != self._stored:
                tools = [AgentTool(one) for one in descriptions(stored) if not is_for_people(one.address)]
                self._stored, self._tools = stored, {tool.listed.name: tool for tool in tools}
        return self._tools

    async def changes(self) -> AsyncIterator[None]:
        known = None
        while True:
            # The link to Redis reports its own outages.
            with suppress(Rejected):
                latest = await self.agents()
                if known is not None and latest is not known:
                    yield
                known = latest
            await asyncio.sleep(2 * _FRESH_FOR)
